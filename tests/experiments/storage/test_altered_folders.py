"""Rows are matched to columns by name, and rows or checkpoints that are amiss are said."""

import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import seedbed
from code_helpers import own_imports, run_study, train, write  # noqa: F401
from helpers import cli
from seedbed.experiments.training import folder_figures

METRICS, TIMES = Path("run/metrics.csv"), Path("run/times.csv")
OPTIONS = {"seeds": 2, "steps": 64, "lr_schedule": "constant"}
EXTEND = ("resume", "run", "--steps", 96, "--workers", 1, "--quiet")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    train("ppo", "CartPole-v1", root / "run", **OPTIONS)
    train("ppo", "CartPole-v1", root / "long", **OPTIONS | {"steps": 96})
    train("ppo", "CartPole-v1", root / "other", **OPTIONS, learning_rate=0.1)
    return root


@pytest.fixture(autouse=True)
def copied(stored, monkeypatch):
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    monkeypatch.setattr(folder_figures, "_FIGURES", {})  # they would take most of the time


def resave(file, change=lambda table: table, **options):
    table = pd.read_csv(file)
    change(table).to_csv(file, **{"index": False} | options)


def as_first_released():
    summary = json.loads(Path("run/summary.json").read_text())
    del summary["written"]
    Path("run/summary.json").write_text(json.dumps(summary))


def contents():
    return {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}


SAVES = {
    "index": lambda file: resave(file, index=True),
    "index twice": lambda file: [resave(file, index=True) for _ in range(2)],
    "columns reversed": lambda file: resave(file, lambda table: table.iloc[:, ::-1]),
    "rows reversed": lambda file: resave(file, lambda table: table[::-1]),
    "floats": lambda file: resave(file, lambda table: table.astype(float)),
    "windows": lambda file: resave(file, lineterminator="\r\n", encoding="utf-8-sig"),
    "quoted": lambda file: resave(file, quoting=csv.QUOTE_ALL),
    "no last line end": lambda file: file.write_text(file.read_text().rstrip()),
}


@pytest.mark.parametrize("how", SAVES)
def test_files_that_were_saved_again_resume_to_the_same_bytes(how, capsys):
    before = seedbed.load("run").metrics
    for file in (METRICS, TIMES):
        SAVES[how](file)
    pd.testing.assert_frame_equal(seedbed.load("run").metrics, before, check_like=True)
    assert cli(capsys, *EXTEND)[::2] == (0, "")
    assert METRICS.read_bytes() == Path("long/metrics.csv").read_bytes()
    assert seedbed.load("run").metrics.query("step <= 64")["seconds"].tolist() == [
        *before["seconds"]
    ]


def test_columns_that_were_added_or_removed_keep_their_values(capsys):
    resave(METRICS, lambda table: table.drop(columns="entropy").assign(**{"a, b": 1 / 3}))
    resave(TIMES, lambda table: table.assign(hours=2))
    status, _, err = cli(capsys, *EXTEND)
    assert status == 0 and "earlier rows of metrics.csv have no entropy" in err
    found, calm = seedbed.load("run").metrics, seedbed.load("long").metrics
    is_old = calm["step"] <= 64
    calm = calm.assign(entropy=calm["entropy"].mask(is_old), **{"a, b": is_old.map({True: 1 / 3})})
    pd.testing.assert_frame_equal(
        *(x.drop(columns="seconds") for x in (found, calm)), check_exact=True
    )
    assert pd.read_csv(TIMES)["hours"].sum() == 2 * is_old.sum()


def test_a_name_that_leaves_or_joins_the_logs_shifts_no_column(capsys):
    for seeds, logs in enumerate((["first", "second"], ["second", "third"]), 1):
        write(
            "idea.py",
            "import dataclasses, seedbed\ndef term(ratio):\n    zero = 0 * ratio.detach()\n"
            "    return {'first': zero + 111, 'second': zero + 222, 'third': zero + 333}\n"
            f"IDEA = dataclasses.replace(seedbed.PPO, name='idea', terms=[term], logs={logs})",
        )
        run_study(capsys, algorithms=["idea.py:IDEA"], envs=["CartPole-v1"], seeds=seeds)
    for name, mean, count in (("first", 111, 1), ("second", 222, 2), ("third", 333, 1)):
        assert cli(capsys, "plot", "runs/s", "--metric", name)[0] == 0
        drawn = pd.read_csv("plot.csv")
        assert set(drawn["mean"]) == {mean} and set(drawn["n"]) == {count}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(",", ";"), "no column 'run'"),
        (lambda text: text.replace("entropy", "value_loss"), "two columns are named 'value_loss'"),
        (lambda text: text.replace(",entropy", ""), "line 2 has 26 cells and the header has 25"),
        (lambda text: text.replace("entropy", ""), "column 9 needs a name"),
        (lambda text: text.replace("\n0,0,32,", "\n0,0,many,"), "line 3 has 'many' for step"),
        (lambda text: text.replace("\n1,1,", "\n1,5,"), "gives run 1 the seed 5"),
    ],
)
def test_rows_that_cannot_be_matched_are_refused_and_kept(change, message, capsys):
    METRICS.write_text(change(METRICS.read_text()))
    before = contents()
    for words in (EXTEND, ("resume", "run"), ("plot", "run")):
        status, _, err = cli(capsys, *words)
        assert status == 2 and message in err
    assert contents() == before


@pytest.mark.parametrize("released", [False, True])
def test_lost_rows_are_said_from_then_on(released, capsys):
    for file in (METRICS,) if released else (METRICS, TIMES):
        resave(file, lambda table: table.drop([4, 6]))
    if released:
        as_first_released()
    said = "metrics.csv has lost 2 rows of seed 1."
    assert len(seedbed.load("run").metrics) == 6 and said in capsys.readouterr().err
    assert said in cli(capsys, "resume", "run")[2] and said in cli(capsys, *EXTEND)[2]
    assert said in Path("run/run.json").read_text()
    assert said in cli(capsys, "compare", "run", "long")[1]


@pytest.mark.parametrize(
    ("source", "released"),
    [
        ("run/checkpoints/run-1.pt", False),
        ("other/checkpoints/run-0.pt", False),
        ("run/checkpoints/run-1.pt", True),
    ],
)
def test_a_checkpoint_of_another_run_is_said(source, released, capsys):
    if released:
        as_first_released()
    assert cli(capsys, "eval", "run")[::2] == (0, "")
    shutil.copy(source, "run/checkpoints/run-0.pt")
    said, before = "run-0.pt is not what run 0 (seed 0) saved", contents()
    status, _, err = cli(capsys, *EXTEND)
    assert status == 2 and said in err and contents() == before
    assert said in cli(capsys, "eval", "run")[2]
    seedbed.load("run").policy(seed=0)
    assert said in capsys.readouterr().err
    with pytest.raises(seedbed.UsageError, match="is not what run 0"):
        train("ppo", "CartPole-v1", "next", start_from="run")


def test_an_earlier_checkpoint_does_not_pass_for_the_last(capsys):
    cli(capsys, *EXTEND)
    shutil.copy("run/checkpoints/run-0.previous.pt", "run/checkpoints/run-0.pt")
    assert "saved at step 64, and run 0 (seed 0) ended at step 96" in cli(capsys, "eval", "run")[2]
