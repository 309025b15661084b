"""Tables of arms by envs."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import seedbed
from figure_helpers import scored, serve, write_curves
from helpers import cli, write_scores


def rows_of(*sources, **options):
    seedbed.table(*sources, out="t.md", **options)
    return Path("t.md").read_text().splitlines()[2:]


def test_the_frame_and_the_csv_hold_scipys_intervals():
    frame = seedbed.table(write_scores("s.csv", a=[1, 2, 6], b=[0, 1]), out="t.csv")
    low, high = stats.t.interval(0.95, 2, 3, stats.sem([1, 2, 6]))
    assert frame.iloc[0].tolist()[:2] == ["Toy-v0", "a"]
    assert frame.iloc[0].tolist()[3:] == pytest.approx([0, 3, low, high, 3])
    pd.testing.assert_frame_equal(frame, pd.read_csv("t.csv"), check_dtype=False)
    assert "95% t interval" in frame.attrs["caption"]


def test_a_table_has_the_users_names_and_order_and_its_missing_cells():
    spread = np.array([-1, 0, 1])
    a = {"E": 100 + 10 * spread, "F": -0.5 + spread / 100}
    write_scores("s.csv", a=a, b={"E": 120 + 10 * spread}, c={"E": [7, 9], "F": spread / 100 - 0.6})
    rows = rows_of(
        "s.csv", arms=["b", "a", "c"], envs=["F", "E"], rename={"a": "Ours", "E": "Maze"}
    )
    assert rows[:5] == [
        "| Arm | F | Maze |",
        "|---|--:|--:|",
        "| b | \N{EN DASH} | **120 ± 25** |",
        "| Ours | **-0.500 ± 0.025** | 100 ± 25 |",
        "| c | -0.600 ± 0.025 | 8 ± 13† |",
    ]
    assert "highest mean in a column" in rows[-1] and "except for c on Maze (n = 2)" in rows[-1]
    turned = rows_of("s.csv", rows="envs", digits=1, lower_is_better=True)
    assert turned[2] == "| E | 100.0 ± 24.8 | 120.0 ± 24.8 | **8.0 ± 12.7†** |"


def test_ties_are_those_of_welchs_test():
    rng = np.random.default_rng(0)
    arms = {f"arm{k}": rng.normal(-0.2 * k, 1, 10) for k in range(10)}
    best = max(arms.values(), key=np.mean)
    expected = [stats.ttest_ind(best, x, equal_var=False).pvalue > 0.05 for x in arms.values()]
    rows = rows_of(write_scores("s.csv", **arms), bold="ties")
    assert ["**" in row for row in rows[2:12]] == expected and 1 < sum(expected) < 10
    assert "**" not in "".join(rows_of("s.csv", bold="none"))


def test_each_metric_has_its_direction_and_its_definition(monkeypatch):
    write_curves("a.csv", ["slow", "fast"])
    rows = rows_of("a.csv", metric=["train_return", "until=8:episode_return"], digits=0)
    assert rows[0] == "| Arm | Toy-v0: train_return ↑ | Toy-v0: until=8:episode_return ↓ |"
    in_time = "at_most=50:until=8:episode_return"  # the share of runs that are quick enough
    assert rows_of("a.csv", metric=["train_return", in_time])[0].endswith(f"{in_time} ↑ |")
    assert "train_return is the training return over the last tenth" in rows[-1]

    cheap, dear = scored("cheap", [1, 1]), scored("dear", [2, 2])
    for arm, cost in ((cheap, 3), (dear, 4)):
        for run in arm.records:
            run.scores["eval_cost"] = cost
    serve(monkeypatch, [cheap, dear, scored("free", [0, None])])
    assert rows_of("served", metric=["eval_return", "eval_cost"], digits=0)[2:5] == [
        "| cheap | 1 ± 0 | **3 ± 0** |",
        "| dear | **2 ± 0** | 4 ± 0 |",
        "| free | 0† | \N{EN DASH} |",
    ]
    with pytest.raises(seedbed.UsageError, match="Did you mean 'eval_cost'"):
        seedbed.table("served", metric="eval_cots")


@pytest.mark.parametrize(
    ("words", "is_said"),
    [
        ("--metric crashes", True),
        ("--metric crashes --lower-is-better", False),
        ("--metric crashes --bold none", False),
        ("--metric eval_return", False),
    ],
)
def test_a_guess_of_which_way_is_better_is_said(monkeypatch, capsys, words, is_said):
    arms = [scored("a", [1, 2]), scored("b", [3, 4])]
    for run in (run for arm in arms for run in arm.records):
        run.scores["crashes"] = 1
    serve(monkeypatch, arms)
    status, out, _ = cli(capsys, "table", "served", *words.split())
    assert status == 0 and ("takes a higher crashes as better" in out) == is_said


def test_the_command_prints_the_table_and_keeps_a_file_that_is_not_its_own(capsys):
    write_scores("s.csv", a=[1, 3], b=[5, 7])
    status, out, _ = cli(capsys, "table", "s.csv", "--lower-is-better", "--rename", "a=x=1")
    assert status == 0 and "x=1  *2 ± 13*" in out and list(Path().iterdir()) == [Path("s.csv")]
    Path("paper.tex").write_text("mine")
    for words in ("--out s.csv", "--out t.tex --caption paper.tex", "--out t.txt", "--rows arm"):
        assert cli(capsys, "table", "s.csv", *words.split())[0] == 2
    assert Path("paper.tex").read_text() == "mine" and not Path("t.tex").exists()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.slow
def test_tables_and_captions_compile_and_keep_text_as_text():
    nasty = r"[a] 5% & \input{x} #1 ~^ <$> -- λ"
    write_curves("a.csv", [nasty, "b"], ["E_1", "F"])
    metrics = ["auc", "log:my_loss"]
    seedbed.table("a.csv", metric=metrics, out="float.tex")
    maths = {"rename": {"b": r"$\beta_1$"}, "math": True, "arms": ["b"]}
    seedbed.table("a.csv", rows="envs", out="bare.tex", caption="caption.tex", **maths)
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{float}"
        r"\begin{table}\caption{Ours. \protect\input{caption.tex}}\input{bare}\end{table}"
        r"\end{document}"
    )
    run = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-no-shell-escape", "paper"]
    assert subprocess.run(run, capture_output=True).returncode == 0, Path("paper.log").read_text()
    assert r"$\beta_1$" in Path("bare.tex").read_text()
    assert r"\multicolumn{2}{c}{E\_1}" in Path("float.tex").read_text()
    assert "$-$0.6" in Path("float.tex").read_text()
