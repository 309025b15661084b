import re
import tomllib
from pathlib import Path

import pytest

import seedbed
from helpers import QUICK, ROOT, cli
from seedbed.experiments.analysis.intervals import mean_interval
from seedbed.experiments.analysis.scores import Metric
from seedbed.experiments.readers import baselines
from seedbed.experiments.readers.sources import read_sources


def test_packed_runs_score_as_their_folder_does(monkeypatch):
    [arm] = read_sources(
        [seedbed.train("ppo", "CartPole-v1", seeds=2, workers=1, quiet=True, **QUICK)]
    )
    Path("packed").write_bytes(baselines.pack([arm]))
    monkeypatch.setattr(baselines, "FILE", Path("packed"))
    [packed] = read_sources(["baseline:ppo"])
    for metric in map(Metric, ("auc", "eval_return", "mean:episode_return")):
        assert metric.scores(packed) == pytest.approx(metric.scores(arm), abs=0.005)


def test_beside_a_users_runs_a_baseline_brings_only_their_env(capsys):
    mine = seedbed.train("ppo", "CartPole-v1", seeds=10, workers=1, quiet=True, **QUICK)
    assert [arm.env for arm in read_sources([mine, "baseline:spo"])] == ["CartPole-v1"] * 2
    assert seedbed.compare("baseline:ppo", mine).verdict == "supported"
    for source, message in (("scheduled-noise", "no runs on CartPole-v1"), ("pp", "mean 'ppo'")):
        status, _, err = cli(capsys, "plot", mine.path, f"baseline:{source}")
        assert status == 2 and message in err
    assert "baseline:vc-ppo" in cli(capsys, "list", "baselines")[1]


def test_the_baselines_are_the_leaderboards_runs_at_the_best_rates_of_its_search():
    page, search = ((ROOT / f"results/leaderboard{x}.md").read_text() for x in ("", "-tuning"))
    study = tomllib.loads((ROOT / "experiments/benchmarks/leaderboard.toml").read_text())
    arms = read_sources(["baseline:all"])
    assert len(arms) == sum(len(env["arms"]) for env in study["per_env"].values())
    for arm in arms:
        name, column = arm.label.removeprefix("baseline:"), study["envs"].index(arm.env)
        row = re.findall(rf"^\| {name} \| (.*)\|", page, re.M)[-1].split("|")
        assert row[column].strip() == str(mean_interval(Metric("eval_return").scores(arm)))
        trials = re.findall(rf"^\| {name} learning_rate=(\S+) \|(.*)\|", search, re.M)
        best = max(trials, key=lambda trial: float(trial[1].split("|")[column]))
        assert arm.settings["learning_rate"] == float(best[0]) and len(arm.records) == 32
