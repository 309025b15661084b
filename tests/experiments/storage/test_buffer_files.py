"""A run with a replay buffer stops, is killed, is extended and is split like any other."""

import os
import signal
from pathlib import Path

import pytest
import torch

import seedbed
from helpers import Script, cli
from seedbed.experiments.launch import shard_loop
from seedbed.experiments.launch.memory import WORKER_BYTES
from seedbed.experiments.launch.shards import Capacity, cut_shards
from seedbed.experiments.planning.plan import plan_job
from seedbed.experiments.storage import buffer_files
from seedbed.experiments.training import run_writer

ENVS = {"dqn": "MinAtar/Breakout-v1", "sac": "Pendulum-v1", "td3": "Pendulum-v1"}
# Ten rollouts. The buffer wraps round, and the targets and the policy move at odd times.
SIZES = {"steps": 120, "n_envs": 3, "train_freq": 4, "gradient_steps": 1, "minibatch_size": 8}
SIZES |= {"buffer_size": 51, "learning_starts": 30, "n_steps": 2, "policy_layers": (8,)}
SIZES |= {"n_eval_episodes": 1, "eval_max_steps": 5, "lr_schedule": "constant"}
OWN = {"dqn": {"target_update_interval": 33}, "sac": {"target_update_interval": 3}, "td3": {}}
HERE = {"workers": 1, "quiet": True}


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("seedbed.experiments.training.jobs.draw_figures", lambda *_: None)


def train(out, name="sac", **more):
    options = {"seeds": 2, **HERE, **SIZES, **OWN[name], **more}
    return seedbed.train(name, ENVS[name], out=out, **options)


def stop_at(step):
    def callback(row):
        if row["step"] == step and row["run"] == 0:
            os.kill(os.getpid(), signal.SIGINT)

    return callback


def buffers(folder):
    return sorted(file.name for file in Path(folder, "checkpoints").glob("*buffer*"))


def assert_same_runs(first, second):
    assert buffers(first) == buffers(second) == ["run-0.buffer-10.pt", "run-1.buffer-10.pt"]
    for name in ("metrics.csv", "checkpoints/run-1.pt", "checkpoints/run-1.buffer-10.pt"):
        assert Path(first, name).read_bytes() == Path(second, name).read_bytes(), name


@pytest.mark.parametrize("name", ENVS)
def test_a_stopped_run_resumes_exactly_in_the_warm_up_and_after_it(name):
    train("whole", name)
    for step in (12, 84):
        with pytest.raises(KeyboardInterrupt):
            train(str(step), name, callback=stop_at(step))
        assert buffers(str(step))[0] == f"run-0.buffer-{step // 12}.pt"
        seedbed.resume(str(step), **HERE)
        assert_same_runs("whole", str(step))


def test_an_extended_run_gets_a_larger_buffer_and_equals_a_longer_one():
    train("whole", buffer_size=1000)
    train("short", buffer_size=1000, steps=60)
    seedbed.resume("short", steps=120, **HERE)
    assert_same_runs("whole", "short")


class Killed(BaseException):
    pass


def killed(out, monkeypatch, at):
    """A save follows each rollout. The launcher dies as it is about to write the file `at`."""
    write = buffer_files.write_atomically

    def write_or_die(path, *args, **kwargs):
        if path.name == at and Path(out, "checkpoints/run-0.buffer-7.pt").exists():
            raise Killed
        write(path, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        for module in (buffer_files, run_writer):
            patch.setattr(module, "write_atomically", write_or_die)
        train(out, checkpoint_seconds=0)


@pytest.mark.parametrize("at", ["run-1.buffer-7.pt", "summary.json", "run-1.pt"])
def test_a_kill_in_the_middle_of_saving_loses_one_rollout_and_that_is_said(at, monkeypatch, capsys):
    train("whole")
    killed("killed", monkeypatch, at)
    assert len(buffers("killed")) <= 4
    status, _, err = cli(capsys, "resume", "killed", "--workers", 1)
    assert status == 0 and "from step 84 to its checkpoint at step 72" in err
    assert_same_runs("whole", "killed")


@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_an_unfinished_run_goes_back_past_a_lost_buffer(fault, capsys):
    train("whole")
    with pytest.raises(KeyboardInterrupt):
        train("run", callback=stop_at(84), checkpoint_seconds=0)
    file = Path("run/checkpoints/run-1.buffer-7.pt")
    file.unlink()
    if fault == "damaged":  # another run's would fit, and must not be taken
        file.write_bytes(file.with_name("run-0.buffer-7.pt").read_bytes())
    status, _, err = cli(capsys, "resume", "run", "--workers", 1)
    assert status == 0 and f"{file.name} is {fault}" in err
    assert_same_runs("whole", "run")


def test_without_its_buffer_a_finished_run_serves_for_all_but_extending(capsys):
    result = train("run", keep_buffer=False, checkpoint_seconds=0)
    assert buffers("run") == []
    before = Path("run/summary.json").read_text()
    assert seedbed.resume("run", **HERE).scores.tolist() == result.scores.tolist()
    with pytest.raises(seedbed.UsageError, match="is missing, so run 0 cannot be extended"):
        seedbed.resume("run", steps=240, **HERE)
    assert Path("run/summary.json").read_text() == before
    assert cli(capsys, "eval", "run")[0] == 0
    train("next", start_from="run")
    assert "only a part" not in Path("next/run.json").read_text()


def test_buffers_count_when_shards_are_cut():
    job = plan_job("dqn", ENVS["dqn"], seeds=range(8), settings={"buffer_size": 100_000})
    buffer = 100_000 * (2 * 400 + 4 * 5)
    shards, _ = cut_shards([job], Capacity(1, WORKER_BYTES + 6 * buffer, 1), "cpu")
    assert [len(shard.runs) for shard in shards] == [2] * 4
    with pytest.raises(seedbed.UsageError, match="It would fit with buffer_size 25,000"):
        cut_shards([job], Capacity(1, WORKER_BYTES + 2 * buffer, 1), "cpu")


def test_stored_episodes_end_where_an_env_without_saved_state_starts_afresh():
    def endless():
        return Script([(0.0, 1.0, False, False)])

    seedbed.train("dqn", endless, out="run", seeds=1, fused=False, **HERE | SIZES | {"steps": 60})
    seedbed.resume("run", steps=72, env=endless, **HERE)
    numbers = torch.load("run/checkpoints/run-0.buffer-6.pt")["learners.0.replay.numbers"]
    terminated, ended = numbers[:, -3], numbers[:, -2]
    assert ended.nonzero().flatten().tolist() == [row % 51 for row in (57, 58, 59)]
    assert not terminated.any()


def test_a_run_that_was_stopped_for_good_draws_no_stray_memory_after_resuming(monkeypatch):
    def callback(row):
        stop_at(84)(row)
        return row["run"] == 1 and row["step"] == 48

    options = HERE | SIZES | {"seeds": 2, "fused": False}
    with pytest.raises(KeyboardInterrupt):
        seedbed.train("dqn", "CartPole-v1", out="run", callback=callback, **options)
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *size, **more: empty(*size, **more).fill_(99))
    assert [run["status"] for run in seedbed.resume("run", **HERE).runs] == ["finished", "stopped"]


def test_a_study_takes_more_seeds_that_keep_no_buffer():
    study = {"envs": ["CartPole-v1"], "algorithms": ["dqn"], "fused": False, **SIZES}
    seedbed.run_study(study | {"seeds": 1}, out="study", **HERE)
    seedbed.run_study(study | {"seeds": 2, "keep_buffer": False}, out="study", **HERE)
    assert buffers("study/CartPole-v1/dqn") == ["run-0.buffer-10.pt"]


def test_a_run_stopped_before_its_first_step_misses_no_buffer(monkeypatch, capsys):
    study = {"envs": ["CartPole-v1"], "algorithms": ["dqn"], "fused": False, **SIZES}
    for out in ("whole", "stopped"):
        seedbed.run_study(study | {"seeds": 1}, out=out, **HERE)
    seedbed.run_study(study | {"seeds": 2}, out="whole", **HERE)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shard_loop, "_fetch_buffers", lambda *_: os.kill(os.getpid(), signal.SIGINT))
        seedbed.run_study(study | {"seeds": 2}, out="stopped", **HERE)
    assert Path("stopped/CartPole-v1/dqn/checkpoints/run-1.pt").exists()
    capsys.readouterr()
    seedbed.run_study(study | {"seeds": 2}, out="stopped", **HERE)
    assert "missing" not in capsys.readouterr().err
    assert_same_runs("whole/CartPole-v1/dqn", "stopped/CartPole-v1/dqn")
