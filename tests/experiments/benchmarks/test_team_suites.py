"""The suites smax-speed and qmix-speed. Their clocks here are made up."""

import json
import os
import sys
from pathlib import Path

import pytest

from helpers import cli
from seedbed.agents.trainer import Trainer
from seedbed.experiments.benchmarks import contestants, steady_training


def timing(rate):
    memory = {"largest_process_bytes": 1.5e9, "all_processes_bytes": 3.25e9}
    return {"steps_per_second": rate, "command_seconds": 1.0, **memory, "version": "1.0"}


def ratios(page):
    """Of each row that has a speed: its case, its library, and the ratio to the peer."""
    rows = [[cell.strip() for cell in row.split("|")] for row in page.splitlines() if "k (" in row]
    return [(row[1], row[2], row[5]) for row in rows]


def value_of(flag, words):
    return words[words.index(flag) + 1]


@pytest.fixture
def asked(monkeypatch):
    """What seedbed and the peers are asked to time. seedbed is six times as fast."""
    ours, theirs = [], []

    def time_peer(python, script, jobs):
        assert (contestants.HERE / script).exists()
        is_ours = script == "steady_training.py" or jobs[0].get("library") == "seedbed"
        (ours if is_ours else theirs).append(json.loads(json.dumps(jobs)))
        return timing(6000 if is_ours else 1000)

    monkeypatch.setattr(contestants, "time_seedbed", lambda x: ours.append(x) or timing(6000))
    monkeypatch.setattr(contestants, "time_peer", time_peer)
    monkeypatch.setattr(contestants, "time_rounds", lambda *args: [time_peer(*args)])
    monkeypatch.setattr(contestants, "has_module", lambda *_: True)
    return ours, theirs


def test_ippo_and_its_peer_get_the_same_work(asked, capsys, monkeypatch):
    monkeypatch.setattr(contestants, "usable_cores", lambda: 2)
    page = cli(capsys, "bench", "smax-speed", "--seeds", 5, "--repeats", 1)[1]
    sides = (("seedbed", "6"), ("JaxMARL", "1"))
    assert ratios(page) == [(case, *side) for case in ("2s3z", "MLP", "GRU") for side in sides]
    assert "written for this benchmark" in page and "absent" not in page
    [_, *ours], [_, *theirs] = asked
    for own_jobs, jobs in zip(ours, theirs, strict=True):
        assert [x["seeds"] for x in own_jobs] == [x["seeds"] for x in jobs] == [[0, 2, 4], [1, 3]]
        assert own_jobs[0]["settings"].items() <= jobs[0]["settings"].items()


def test_qmix_and_its_peer_replay_alike_and_the_buffer_is_filled(asked, capsys):
    page = cli(capsys, "bench", "qmix-speed", "--repeats", 1)[1]
    assert [ratio for _, _, ratio in ratios(page)] == ["6", "6", "1"] * 2
    [*ours, for_memory], theirs = asked
    for own_jobs, jobs in zip(ours[::2], theirs, strict=True):
        for name in ("n_envs", "train_freq", "gradient_steps", "minibatch_size"):
            assert own_jobs[0]["settings"][name] == jobs[0]["settings"][name]
    assert value_of("--steps", for_memory) > value_of("--learning-starts", for_memory) >= 40_000
    # Five agents have 127 observed numbers, a mask of 10 and 3 more each; the team has 120 + 3.
    one_run = 40_000 * 4 * (5 * 140 + 123)
    assert f"| The buffers of 10 runs | {10 * one_run / 1e9:.3f} |" in page and "| 3.250 |" in page


@pytest.mark.parametrize(("suite", "peer"), [("smax", "JaxMARL"), ("qmix", "BenchMARL")])
def test_an_absent_peer_is_named_or_refused(suite, peer, asked, capsys, monkeypatch):
    monkeypatch.setattr(contestants, "has_module", lambda *_: False)
    status, page, _ = cli(capsys, "bench", f"{suite}-speed")
    assert status == 0 and f"{peer} is absent" in page
    assert {ratio for _, _, ratio in ratios(page)} == {""}
    status, _, error = cli(capsys, "bench", f"{suite}-speed", f"--{peer.lower()}-python", "none")
    assert status == 2 and f"none is not a Python that has {peer}" in error


@pytest.mark.parametrize("shard_size", [1, 2])
def test_steady_training_times_the_steps_that_it_counts(shard_size, capsys, monkeypatch):
    monkeypatch.setattr(steady_training, "runs_in_cache", lambda *_: shard_size)
    now = [0]

    def iterate(trainer):
        now[0] += len(trainer.health.alive) * trainer.settings.steps_per_iteration

    monkeypatch.setattr(Trainer, "iterate", iterate)
    monkeypatch.setattr(steady_training.time, "time", lambda: now[0])
    settings = {"n_envs": 2, "n_steps": 8, "minibatch_size": 16, "steps": 40}
    job = {"algorithm": "ippo", "env": "matrix/climbing", "env_kwargs": {}, "settings": settings}
    steady_training.main(job | {"seeds": [0, 1], "repeats": 2})
    report = json.loads(capsys.readouterr().out)
    assert (report["steps"], report["spans"]) == (96, [[32, 128], [128, 224]])


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="pins processes to cores")
def test_each_job_has_a_core_and_their_rates_add_up_round_by_round(tmp_path):
    script = tmp_path / "peer.py"
    script.write_text(
        "import json, os, sys, time\n"
        "time.sleep(0.2)\n"
        "job = json.loads(sys.argv[1])\n"
        "open(job['file'], 'w').write(str(os.sched_getaffinity(0)))\n"
        "print(json.dumps({'steps': 60, 'spans': [(0, 2), (2, 5)], 'version': '1'}))\n"
    )
    cores = sorted(os.sched_getaffinity(0))[:2]
    jobs = [{"file": str(tmp_path / str(core))} for core in cores]
    rounds = contestants.time_rounds(sys.executable, str(script), jobs)
    assert [x["steps_per_second"] for x in rounds] == [30 * len(cores), 20 * len(cores)]
    assert [Path(job["file"]).read_text() for job in jobs] == [str({core}) for core in cores]
