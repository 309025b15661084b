"""What shortens a command's start and exit, and that none of it loses anything."""

import gc
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import seedbed
from helpers import QUICK, QUICK_FLAGS, cli
from seedbed.experiments.launch import shards
from seedbed.experiments.launch.brief_jobs import are_brief
from seedbed.experiments.planning.plan import plan_job
from seedbed.experiments.training import folder_figures

TINY = {"steps": 512}


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "n_shards", "expected"),
    [
        ("ppo", "CartPole-v1", TINY, 2, True),
        ("mappo", "simple_spread_v4", TINY, 2, True),
        ("ppo", "CartPole-v1", {}, 2, False),
        ("ppo", "CartPole-v1", {"steps": 200_000}, 2, False),
        ("ppo", "CartPole-v1", TINY, 32, False),
        ("ppo", "CartPole-v1", TINY | {"policy_layers": (1024, 1024)}, 2, False),
        ("ppo", "CartPole-v1", TINY | {"minibatch_size": 1, "n_epochs": 20}, 2, False),
        ("ppo", "CartPole-v1", TINY | {"n_eval_episodes": 10_000}, 2, False),
        ("ppo", "FrozenLake-v1", TINY, 2, False),
        ("ppo", "MinAtar/Breakout-v1", TINY, 2, False),
        (replace(seedbed.PPO, name="mine"), "CartPole-v1", TINY, 2, False),
    ],
)
def test_only_little_work_in_seedbeds_own_code_is_brief(
    algorithm, env, settings, n_shards, expected
):
    job = plan_job(algorithm, env, seeds=range(4), settings=settings)
    assert are_brief([job], n_shards) == expected


def test_a_brief_job_starts_no_worker_and_keeps_its_shards_for_resuming(capsys, monkeypatch):
    monkeypatch.setattr(shards, "usable_cores", lambda: 2)
    words = ["train", "ppo", "CartPole-v1", "--seeds", 4, *QUICK_FLAGS, "--out", "run"]
    status, _, err = cli(capsys, *words)
    assert status == 0 and "in 1 worker" in err
    batches = [run["batch"] for run in seedbed.load("run").runs]
    assert batches[0] == batches[1] != batches[2] == batches[3]
    assert gc.isenabled() and not gc.get_freeze_count()  # this is not seedbed's own process


@pytest.mark.slow
def test_a_brief_command_writes_the_bytes_that_workers_do():
    code = (
        "import atexit, sys\n"
        "atexit.register(lambda: print('drew here:', 'matplotlib' in sys.modules))\n"
        "from seedbed.experiments.launch import cgroups\n"
        "from seedbed.experiments.cli import main\n"
        "import os; os.sched_getaffinity = lambda _: {0, 1}; cgroups.cpu_limit = lambda: None\n"
        "sys.exit(main())"
    )
    words = ["train", "ppo", "CartPole-v1", "--seeds", "4", "--device", "cpu", *QUICK_FLAGS]
    for out, more in (("brief", []), ("workers", ["--workers", "2"])):
        command = [sys.executable, "-c", code, *words, *more, "--out", out]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert f"in {2 if more else 1} worker" in done.stderr
        assert done.stdout.endswith(f"drew here: {bool(more)}\n")

    def files(folder):
        return sorted(file.relative_to(folder) for file in Path(folder).rglob("*"))

    assert files("brief") == files("workers")
    for name in ("metrics.csv", "curve.png", "curve.csv", "checkpoints/run-3.pt"):
        assert Path("brief", name).read_bytes() == Path("workers", name).read_bytes()


@pytest.mark.slow
def test_a_fault_in_the_drawing_process_is_reported_by_the_launcher(capfd):
    seedbed.train("ppo", "CartPole-v1", seeds=1, out="run", quiet=True, **QUICK)
    Path("run/curve.csv").write_text("the user's own")
    with (
        folder_figures.drawing_aside() as draw,
        pytest.raises(seedbed.UsageError, match="curve.csv exists"),
    ):
        draw(Path("run"), ["episode_return"])
    assert "Traceback" not in capfd.readouterr().err


LOGGING_ENV = """
import atexit, gymnasium
log = open("left_open.txt", "w")
log.write("in the buffer")
atexit.register(lambda: print("the handler has run"))
def make():
    return gymnasium.make("CartPole-v1")
"""


@pytest.mark.slow
def test_at_exit_a_users_open_file_is_flushed_and_their_handler_runs():
    Path("mine.py").write_text(LOGGING_ENV)
    words = ["train", "ppo", "mine.py:make", "--seeds", "1", *QUICK_FLAGS]
    done = subprocess.run([sys.executable, "-m", "seedbed", *words], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("the handler has run\n")
    assert Path("left_open.txt").read_text() == "in the buffer"
