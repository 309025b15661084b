"""Other tools' files. Stable-Baselines3's come from real runs."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common import results_plotter
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import load_results
from torch.utils.tensorboard import SummaryWriter

from helpers import cli
from seedbed import UsageError
from seedbed.experiments.readers.foreign import spreadsheet
from seedbed.experiments.readers.foreign.run_names import split_names
from seedbed.experiments.readers.sources import notes_of, read_sources


@pytest.fixture(scope="module")
def sb3_logs(tmp_path_factory):
    root = tmp_path_factory.mktemp("logs") / "sb3"
    for seed in range(2):
        folder = str(root / f"seed{seed}")
        env = make_vec_env("CartPole-v1", 2, seed=9 * seed, monitor_dir=folder)
        model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=seed)
        model.set_logger(configure(folder, ["csv", "tensorboard"]))
        evaluation = EvalCallback(make_vec_env("CartPole-v1"), eval_freq=160, log_path=folder)
        model.learn(640, evaluation)
        model.logger.close()
        env.close()
    return root


def read(path, **options):
    return read_sources([path], **options)


def curve(record, metric="episode_return"):
    return [array.tolist() for array in record.series(metric)]


def test_monitor_files_are_one_run_and_agree_with_sb3s_own_reader(sb3_logs):
    [arm] = read(sb3_logs)
    assert (arm.label, arm.env, len(arm.records)) == ("sb3", "CartPole-v1", 2)
    folder = sb3_logs / "seed1"
    steps, returns = results_plotter.ts2xy(load_results(str(folder)), "timesteps")
    assert curve(arm.records[1]) == [steps.tolist(), returns.tolist()]
    with np.load(folder / "evaluations.npz") as arrays:
        assert arm.records[1].scores["eval_return"] == arrays["results"][-1].mean()


@pytest.mark.parametrize("kind", ["progress", "tensorboard"])
def test_progress_and_tensorboard_give_what_sb3_logged(sb3_logs, kind):
    logged = pd.read_csv(sb3_logs / "seed0" / "progress.csv")
    record = read(sb3_logs, only=kind)[0].records[0]
    for ours, theirs, sign in (
        ("episode_return", "rollout/ep_rew_mean", 1),
        ("eval_return", "eval/mean_reward", 1),
        ("entropy", "train/entropy_loss", -1),
    ):
        rows = logged.dropna(subset=theirs)
        steps, values = curve(record, ours)
        assert steps == rows["time/total_timesteps"].tolist()
        assert values == pytest.approx(list(sign * rows[theirs]))


@pytest.mark.parametrize("name", ["0.monitor.csv", "progress.csv", "evaluations.npz", "events*"])
def test_a_single_file_can_be_plotted(sb3_logs, name, capsys):
    [file] = (sb3_logs / "seed0").glob(name)
    status, out, _ = cli(capsys, "plot", file)
    assert status == 0 and "1 run of seed0" in out and len(pd.read_csv("plot.csv")) > 1


@pytest.mark.parametrize("name", ["0.monitor.csv", "progress.csv", "events*"])
def test_a_file_cut_off_anywhere_gives_the_start_of_its_curve(sb3_logs, name):
    [file] = (sb3_logs / "seed0").glob(name)
    content, whole = file.read_bytes(), curve(read(file)[0].records[0])
    for end in range(len(content) - 40, len(content)):
        Path(file.name).write_bytes(content[:end])
        steps, values = curve(read(file.name)[0].records[0])
        assert len(steps) >= len(whole[0]) - 3 and values[:-1] == whole[1][: len(values) - 1]


def test_a_continued_monitor_file_keeps_its_order():
    header = '#{"t_start": 100.0, "env_id": "None"}\nr,l,t\r\n'
    Path("monitor.csv").write_text(header + "1,10,5\r\n2,10,9\r\n3,10,1\r\n4,10,2\r\n")
    [record] = read("monitor.csv")[0].records
    assert curve(record) == [[10, 20, 30, 40], [1, 2, 3, 4]]
    assert record.table["seconds"].tolist() == [5, 9, 10, 11]


def test_a_run_that_stopped_halfway_is_counted_as_failed(sb3_logs):
    shutil.copytree(sb3_logs, "logs")
    Path("logs/seed2").mkdir()
    Path("logs/seed2/0.monitor.csv").write_text('#{"env_id": "CartPole-v1"}\nr,l,t\n9,300,1\n')
    [arm] = read("logs")
    assert (len(arm.records), arm.count("finished"), arm.count("interrupted")) == (3, 2, 1)


def test_the_same_runs_in_two_folders_are_not_counted_twice(sb3_logs):
    for name, pattern in (("monitors", "*.monitor.csv"), ("tb", "events*")):
        Path("logs", name).mkdir(parents=True)
        for file in (sb3_logs / "seed0").glob(pattern):
            shutil.copy(file, Path("logs", name))
    with pytest.raises(UsageError, match="--format"):
        read("logs")
    assert len(read("logs", only="tensorboard")[0].records) == 1


def test_cleanrl_logs_keep_every_point_and_are_grouped_by_their_names():
    for env, name, seed in [("Hopper-v4", "ppo", 1), ("Hopper-v4", "ppo", 2), ("Ant-v4", "rpo", 1)]:
        with SummaryWriter(f"runs/{env}__{name}__{seed}__170000000{seed}") as writer:
            writer.add_text("hyperparameters", "|param|value|")
            for step in range(1, 10_500 if name == "rpo" else 10):
                writer.add_scalar("charts/episodic_return", step, step, new_style=seed == 2)
            writer.add_scalar("charts/episodic_return", 3, 1)  # two envs ended on one step
            writer.add_scalar("losses/value_loss", 0.5, 1)
            for episode, score in enumerate((10, 20, 60)):
                writer.add_scalar("eval/episodic_return", score, episode)
    rpo, ppo = read("runs")
    assert (ppo.label, ppo.env, len(ppo.records), rpo.env) == ("ppo", "Hopper-v4", 2, "Ant-v4")
    assert curve(ppo.records[0])[1] == curve(ppo.records[1])[1] == [2, *range(2, 10)]
    assert len(curve(rpo.records[0])[0]) == 10_499
    assert curve(ppo.records[0], "value_loss")[1] == [1]
    assert ppo.records[0].scores == {"eval_return": 30}


def wandb_chart(x, runs, rows, spread=0):
    header = [x]
    for run in runs:
        for metric in ("_step", "charts/episodic_return"):
            header += [f"{run} - {metric}{end}" for end in ("", "__MIN", "__MAX")]
    with Path("wandb_export.csv").open("w") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(header)
        for number, (step, *values) in enumerate(rows):
            cells = [[""] * 6 if v is None else [number] * 3 + [v, v - spread, v] for v in values]
            writer.writerow([step, *sum(cells, [])])  # noqa: RUF017
    return read("wandb_export.csv")


def test_wandb_chart_exports():
    rows = [(100, 1, None, 7), (200, 2, 5, 8)]
    first, second = wandb_chart("global_step", ["my - ppo_1", "my - ppo_2", "a2c_1"], rows)
    assert (first.label, second.label) == ("my - ppo", "a2c")
    assert [curve(record) for record in first.records] == [[[100, 200], [1, 2]], [[200], [5]]]

    [arm] = wandb_chart("Step", ["vivid-sun-1", "calm-sea-2", "wild-fog-7"], rows)
    assert len(arm.records) == 3 and "not env steps" in notes_of([arm])[0]
    grouped = wandb_chart("global_step", ["Group: a", "Group: b", "Group: c"], rows, spread=1)
    assert "not single runs" in notes_of(grouped)[0]


def test_wandb_history():
    Path("run.csv").write_text(
        ",_step,charts/episodic_return,_runtime,global_step\n0,0,5,1.5,800\n1,1,,2,\n2,2,7,3,1600\n"
    )
    [record] = read("run.csv")[0].records
    assert curve(record) == [[800, 1600], [5, 7]] and record.table["seconds"].tolist() == [1.5, 3]


PLAIN = [
    ["seed", "step", "return"],
    ["0", "1000", "12.5"],
    ["0", "2000", "-1234.567"],
    ["1", "1000", "0.001"],
    ["1", "2000", "100"],
]
EXPECTED = [[[1000, 2000], [12.5, -1234.567]], [[1000, 2000], [0.001, 100]]]


def resave(rows=PLAIN, delimiter=",", change=str, ending="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([change(cell) for cell in row] for row in rows)
    return text.getvalue()


def grouped(cell):
    return f"{float(cell):,}".removesuffix(".0") if cell[-1].isdigit() else cell


def german(cell):
    return grouped(cell).translate(str.maketrans(",.", ".,"))


def comma(cell):
    return cell.replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        resave(delimiter=";"),
        resave(delimiter=";", change=comma),
        resave(delimiter="\t", change=comma),
        resave(change=comma),
        resave(change=grouped),
        resave(delimiter=";", change=german),
        resave(delimiter=";", change=lambda cell: grouped(cell).replace(",", "\u202f")),
        resave(change=lambda cell: cell.replace("-", "\u2212")),
        resave(change=str.upper, ending="\r\n", quoting=csv.QUOTE_ALL),
        resave(change=lambda cell: f" {cell.title()} ", ending="\r"),
        resave([["Results", "", ""], ["", "", ""], [], *PLAIN[:3], ["", "", ""], *PLAIN[3:], []]),
        resave([["", *row[::-1], "", ""] for row in PLAIN]),
        resave([[*row, "comment" if row is PLAIN[0] else "fine, I think"] for row in PLAIN]),
        resave([*PLAIN[:3], PLAIN[0], *PLAIN[3:]]),
        resave([PLAIN[k] for k in (0, 2, 4, 1, 3)]),
        resave(
            [
                ["arm", *PLAIN[0]],
                *zip(["ppo", "PPO ", "ppo.", "ppo"], *zip(*PLAIN[1:], strict=True), strict=True),
            ]
        ),
        resave().replace("\n0,", "\n0.0,", 1),
        "sep=;\n" + resave(delimiter=";", change=comma),
        resave().rstrip(),
        resave() + "1,3000",
        resave() + "1,3000,-",
        resave() + '1,3000,"4',
        resave(ending="\r\n").encode("utf-8-sig"),
        resave(delimiter="\t").encode("utf-16"),
        ("Läufe\n" + resave()).encode("cp1252"),
        "step,seed 0,seed 1\n1000,12.5,0.001\n2000,-1234.567,100\n",
    ],
)
def test_a_resaved_csv_gives_the_same_result(content):
    Path("data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    [arm] = read("data.csv")
    assert [curve(record) for record in arm.records] == EXPECTED


def test_a_resaved_monitor_file_gives_the_same_result(sb3_logs):
    file = sb3_logs / "seed0" / "0.monitor.csv"
    rows = list(csv.reader(file.read_text().splitlines()))
    Path("monitor.csv").write_text(resave(rows, ";", comma), encoding="utf-8-sig")
    [theirs], [ours] = read(file), read("monitor.csv")
    assert ours.env == "CartPole-v1"
    pd.testing.assert_frame_equal(ours.records[0].table, theirs.records[0].table)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("a,b\n1,2\n", "no header"),
        ("step,return\n", "no rows"),
        ("step,return\n1,2\n2,oops\n3,4\n", "line 3: 'oops'"),
        ("step,return\n1,2\n2,3\nTotal,5\n", "line 4: 'Total'"),
        ("step,return\n1,high\n2,low\n", "holds text"),
        ('step,return\n1,"1,234"\n2,5\n', "decimals or thousands"),
        ("step;return\n1;1.234\n2;5\n", "decimals or thousands"),
        ("step,return\n1,2\n2,3,5\n", "line 3: there are more cells"),
        ("step,return\n1,2,5,6\n2,3\n", "line 2: there are more cells"),
        ("step,return\n1,2\n\n2,3,5,6\n", "line 4: there are more cells"),
        ('step,return\n1,"2\n2,3\n', "quote"),
        ("step,return,return\n1,2,3\n", "two columns named"),
        ("step,return\n0.5,2\n", "whole number"),
        ("seed,step,return\n0,1,2\n,2,3\n", "line 3: the column 'seed' is empty"),
        ("step,return\n1,2\n2,3\n1,4\n2,5\n", "line 4: the steps start again"),
        ("seed,return\n0,1\n0,2\n", "not separate samples"),
        ("episode,return\n0,1\n1,2\n", "needs a column named step"),
        ("run,seed,step,return\n0,0,1,1\n1,0,1,2\n", "as in a sweep"),
        ("r,l,t\n1,2,\n1,2,3\n", "line 2: the episode lacks"),
        ("PK\x03\x04", "workbook"),
        ("\x00\x01\x02", "not text"),
    ],
)
def test_an_unclear_csv_gets_a_message_that_names_the_cause(content, message):
    Path("data.csv").write_text(content)
    with pytest.raises(UsageError, match=message):
        read("data.csv")


def test_a_folder_of_csv_files_is_grouped_by_their_names():
    Path("logs").mkdir()
    for name in ("ppo_seed0", "ppo_seed1", "lr_3_seed0", "lr_4_seed0"):
        Path(f"logs/{name}.csv").write_text("Timesteps,Mean Reward\n1,2\n")
    assert {arm.label: len(arm.records) for arm in read("logs")} == {"ppo": 2, "lr_3": 1, "lr_4": 1}
    assert [len(arm.records) for arm in read("logs", labels=["all"])] == [4]


def test_a_file_past_the_limit_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(spreadsheet.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="limit for such a file is 1,024 MB"):
        read("huge.csv")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_an_npz_file_is_never_unpickled():
    np.savez("evaluations.npz", timesteps=[1], results=np.array([[Trap()]]))
    with pytest.raises(UsageError, match="more than arrays of numbers"):
        read("evaluations.npz")
    assert not Path("sprung").exists()


def test_a_benchmarl_file_is_not_taken_for_scores():
    Path("run.json.txt").write_text('{"env": {"absolute_metrics": {"return": [99]}}}\n')
    with pytest.raises(UsageError, match="no header"):
        read("run.json.txt")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["PPO_1", "PPO_2", "A2C_1"], ["PPO", "PPO", "A2C"]),
        (["0.9/seed0", "0.9/seed1", "0.99/seed0"], ["0.9", "0.9", "0.99"]),
        (["seed0/lr_1e-3", "seed1/lr_1e-4"], ["lr_1e-3", "lr_1e-4"]),
        (["lr-1e-3", "lr-1e-4", "batch-64", "batch-256"], None),
        (["a/2026-01-02_10-11-12", "a/2026-01-02_10-15-00"], ["a", "a"]),
        (
            ["ppo/Ant-v4_1", "ppo/Ant-v4_2", "ppo/Hopper-v4_1"],
            ["ppo on Ant-v4"] * 2 + ["ppo on Hopper-v4"],
        ),
    ],
)
def test_a_settings_value_in_a_name_is_not_taken_for_a_counter(names, expected):
    guesses = split_names([name.split("/") for name in names])
    assert [arm + f" on {env}" * bool(env) for arm, env in guesses] == (expected or names)


@pytest.mark.parametrize("kinds", [("ppo", "dqn"), (0.001, 0.01)])
def test_rows_of_different_kinds_are_not_averaged(kinds):
    rows = [(step, 0, kind, step * (1 + k)) for step in (1, 2) for k, kind in enumerate(kinds)]
    Path("data.csv").write_text(resave([("step", "seed", "model", "return"), *rows]))
    with pytest.raises(UsageError, match="column 'model'"):
        read("data.csv")


def test_a_run_whose_returns_turn_nan_has_diverged():
    rows = [(seed, t, "nan" if seed and t > 3 else 1) for seed in (0, 1) for t in range(1, 11)]
    Path("data.csv").write_text(resave([PLAIN[0], *rows]))
    assert [record.status for record in read("data.csv")[0].records] == ["finished", "diverged"]
    np.savez("evaluations.npz", timesteps=[1, 2], results=[[1.0], [np.nan]])
    assert read("evaluations.npz")[0].count("diverged") == 1


def test_a_restarted_tensorboard_run_supersedes_its_earlier_steps():
    for suffix, value, steps in ((".a", 1, (1, 2, 3)), (".b", 9, (2, 3, 4))):
        with SummaryWriter("run", filename_suffix=suffix) as writer:
            for step in steps:
                writer.add_scalar("rollout/ep_rew_mean", value, step)
        next(Path("run").glob(f"events*{suffix}")).rename(f"run/x{suffix}.tfevents")
    assert curve(read("run")[0].records[0]) == [[1, 2, 3, 4], [1, 9, 9, 9]]


def test_no_run_counts_twice():
    Path("data.csv").write_text(resave())
    with pytest.raises(UsageError, match="named twice"):
        read_sources(["data.csv", "./data.csv"], labels=["a", "a"])
    with pytest.raises(UsageError, match="repeats the seed"):
        split_names([["Ant-v4__ppo__1__1700000000"], ["Ant-v4__ppo__1__1700000009"]])


def test_a_figure_saved_among_the_logs_is_not_read_as_one(capsys):
    Path("logs").mkdir()
    Path("logs/data.csv").write_text("step\treturn\n1.000\t5\n2.000\t6\n")
    assert cli(capsys, "plot", "logs", "--out", "logs/curves.png")[0] == 0
    [arm] = read("logs")
    assert curve(arm.records[0]) == [[1000, 2000], [5, 6]]
