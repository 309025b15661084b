"""Real processes that fail, are killed or are told to stop."""

import errno
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import seedbed
from helpers import QUICK, QUICK_FLAGS, Bandit, cli
from seedbed.experiments.launch import on_this_machine, shards
from seedbed.experiments.launch.machines import Machine
from seedbed.experiments.launch.memory import WORKER_BYTES, bytes_per_run
from seedbed.experiments.planning.plan import plan_job
from seedbed.experiments.training.run_writer import covered_seconds

FAULTY = """
import os, gymnasium
class Faulty(gymnasium.Wrapper):
    def __init__(self, how, launcher):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.how, self.launcher = how, launcher
    def step(self, action):
        if os.getpid() == self.launcher:  # it plays at random first, to see what is reported
            return super().step(action)
        return 1 / 0 if self.how == "raise" else os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(
    ("how", "parts"),
    [("raise", ["ZeroDivisionError", "faulty.py", "env 0 of seed"]), ("kill", ["SIGKILL"])],
)
@pytest.mark.slow
def test_a_failed_worker_is_explained_and_leaves_no_process_or_folder(how, parts, capsys):
    Path("faulty.py").write_text(FAULTY)
    kwargs = ("--env-kwargs", f"how={how}", f"launcher={os.getpid()}")
    words = ["train", "ppo", "faulty.py:Faulty", *kwargs, *QUICK_FLAGS]
    status, _, err = cli(capsys, *words, "--seeds", 2, "--workers", 2, "--out", "run")
    assert status == 1 and all(part in err for part in parts)
    assert not psutil.Process().children() and not Path("run").exists()


@pytest.mark.parametrize(
    ("number", "workers"), [(signal.SIGINT, 2), (signal.SIGTERM, 1), (signal.SIGKILL, 2)]
)
@pytest.mark.slow
def test_a_stopped_job_leaves_a_folder_that_opens(number, workers):
    words = (
        f"train ppo CartPole-v1 --seeds 2 --steps 1b --n-logs 100k --workers {workers} --out run"
    )
    process = subprocess.Popen([sys.executable, "-m", "seedbed", *words.split()])
    try:
        while len(list(Path("run/tensorboard").glob("*"))) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        children = psutil.Process(process.pid).children()
        os.kill(process.pid, number)
        assert process.wait(60) == (-number if number == signal.SIGKILL else 130)
    finally:
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=5)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)

    result = seedbed.load("run")
    assert [run["status"] for run in result.runs] == ["interrupted"] * 2 and len(result.metrics)
    if number != signal.SIGKILL:
        assert result.runs[1]["steps"] > 0
        assert result.policy(seed=1).predict([0, 0, 0, 0])[0] in (0, 1)


def test_shards_are_even_hold_each_run_once_and_fit_in_memory(monkeypatch):
    job = plan_job("ppo", "CartPole-v1", seeds=range(70), settings={})
    cut, workers = shards.cut_shards([job], shards.local_capacity(Machine(2, "cpu")), "cpu")
    assert ([len(shard.runs) for shard in cut], workers) == ([17, 18, 17, 18], 2)
    assert [run for shard in cut for run in shard.runs] == job.runs

    room = WORKER_BYTES + 10 * bytes_per_run(job.runs[0].settings, job.env, job.algorithm)
    monkeypatch.setattr(shards, "available_bytes", lambda _: room)
    cut, workers = shards.cut_shards([job], shards.local_capacity(Machine(2, "cpu")), "cpu")
    assert ([len(shard.runs) for shard in cut], workers) == ([10] * 7, 1)


@pytest.mark.parametrize(
    ("n_steps", "device", "batch", "sizes"),
    [
        (64, "cpu", None, [1] * 6),  # 32 envs x 64 steps x 5 agents x 127 numbers are 1.3 million
        (16, "cpu", None, [3, 3]),
        (64, "cuda", None, [6]),
        (64, "cpu", "earlier", [6]),  # another size could round differently
    ],
)
def test_new_shards_on_a_cpu_fit_its_cache(n_steps, device, batch, sizes):
    job = plan_job("ippo", "smax/2s3z", seeds=range(6), settings={"n_steps": n_steps})
    job = replace(job, runs=[replace(run, batch=batch) for run in job.runs])
    cut, _ = shards.cut_shards([job], shards.Capacity(1, 2**40, 1), device)
    assert [len(shard.runs) for shard in cut] == sizes


def test_overlapping_training_time_counts_once():
    assert covered_seconds([(5, 6), (0, 2), (1, 3), (1.5, 2)]) == 4


def test_a_shard_uses_one_thread_and_gives_the_others_back():
    def make():
        return Bandit(lambda *_: torch.get_num_threads())

    torch.set_num_threads(2)
    assert seedbed.train("ppo", make, seeds=1, **QUICK).scores == [1]
    assert torch.get_num_threads() == 2


def test_a_dead_workers_pipe_raises_nothing_on_windows_either():
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    worker = object.__new__(on_this_machine._Worker)
    worker.process = SimpleNamespace(stdin=SimpleNamespace(write=refuse, close=refuse))
    worker.send("a shard")
    worker.close()
