"""The leaderboard's places, and its way from a search to a page."""

import gzip
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_rel

import seedbed
from helpers import ROOT, cli
from seedbed.experiments.analysis.progress import SPANS
from seedbed.experiments.benchmarks.ranking.boards import BOARDS, ONE_AGENT, TEAMS
from seedbed.experiments.benchmarks.ranking.entries import PlannedEntry, plan_entries
from seedbed.experiments.benchmarks.ranking.ranks import rank_ranges
from seedbed.experiments.benchmarks.suites import ranking
from seedbed.experiments.readers import baselines

SMALL_BOARD = """
envs = ["CartPole-v1", "Acrobot-v1"]
seeds = 3

[settings]
n_envs = 4
n_steps = 32
n_eval_episodes = 1

[tune]
seeds = 1
extensions = 0

[per_env.CartPole-v1]
steps = 2048
arms = ["ppo", "spo"]

[per_env.Acrobot-v1]
steps = 2048
arms = ["ppo", "spo"]

[arms]
ppo = {}
spo = { per_env.Acrobot-v1.n_epochs = 2 }
"""


def test_only_a_gap_beyond_the_noise_separates_two_places():
    noise = np.array([1.0, -1, 2, -2, 0, 0])
    scores = {"top": 100 + noise, "a": 10.2 + noise, "b": 10 - noise, "last": -90 + 2 * noise}
    places = {name: str(rank) for name, rank in rank_ranges(scores).items()}
    assert places == {"top": "1", "a": "2 to 3", "b": "2 to 3", "last": "4"}


def test_equal_scores_and_a_single_seed_are_ties():
    assert set(rank_ranges({"a": np.ones(5), "b": np.ones(5)}).values()) == {(1, 2)}
    assert set(rank_ranges({"a": np.ones(1), "b": np.zeros(1)}).values()) == {(1, 2)}


def test_the_places_are_those_of_scipys_paired_tests():
    rng = np.random.default_rng(0)
    scores = rng.normal(np.linspace(0, 4, 6)[:, None], size=(6, 12))
    tests = ttest_rel(scores[:, None], scores[None] + 1e-12 * rng.normal(size=12), axis=-1)
    beats = (tests.pvalue < 0.05 / 15) & (tests.statistic > 0)
    expected = list(zip(1 + beats.sum(0), 6 - beats.sum(1), strict=True))
    assert 0 < beats.sum() < 15
    assert list(rank_ranges(dict(enumerate(scores))).values()) == expected


def test_equal_algorithms_are_seldom_told_apart():
    boards = np.random.default_rng(1).normal(size=(200, 5, 16))
    has_a_gap = [set(rank_ranges(dict(enumerate(x))).values()) != {(1, 5)} for x in boards]
    assert 0 < np.mean(has_a_gap) <= 0.08


@pytest.mark.slow
def test_every_entry_has_the_same_search_and_its_envs_budget():
    entries = list(plan_entries(ONE_AGENT.file, {}))
    assert {"dqn", "pqn", "trpo", "sac", "td3"} <= {entry.label for entry in entries}
    assert len({(x.tuning.trials, x.tuning.seeds, x.tuning.factor) for x in entries}) == 1
    budgets = {(x.env, x.design.study().jobs[0].runs[0].settings.steps) for x in entries}
    assert sorted(env for env, _ in budgets) == sorted({x.env for x in entries} & SPANS.keys())


@pytest.mark.slow
@pytest.mark.parametrize("name", BOARDS)
def test_the_published_page_is_that_of_the_stored_entries(name):
    entries = list(plan_entries(BOARDS[name].file, {}))
    folder = ROOT / "results" / name
    assert sum(bool(x.stored_in(folder)) for x in entries) == len(list(folder.rglob("*.json.gz")))
    page = ranking.stored_page(
        BOARDS[name], entries, folder, f"seedbed bench {name}", with_figures=False
    )
    published = folder.with_suffix(".md").read_text()
    assert re.sub(r"!\[.*\n\n", "", published).strip() == page.strip()


@pytest.mark.slow
def test_a_board_is_tuned_trained_and_stored_once(capsys, monkeypatch):
    file = Path("board.toml").absolute()
    file.write_text(SMALL_BOARD)
    monkeypatch.setitem(BOARDS, "ranking", replace(ONE_AGENT, file=file))
    status, page, err = cli(capsys, "bench", "ranking", "--out", "out")
    assert status == 0, err
    assert "## Over CartPole-v1, Acrobot-v1" in page and "Not every entry" not in page
    assert all(Path("out", link).exists() for link in re.findall(r"\]\((.*)\)", page))

    # The ranked runs are those that a user gets with the search's best value.
    stored = json.loads(gzip.decompress(Path("out/ranking/CartPole-v1/spo.json.gz").read_bytes()))
    best = max(stored["search"]["trials"], key=lambda trial: trial["score"])["value"]
    options = {"n_envs": 4, "n_steps": 32, "n_eval_episodes": 1, "learning_rate": best}
    own = seedbed.train("spo", "CartPole-v1", seeds=3, steps=2048, quiet=True, **options)
    scores = [run["scores"]["eval_return"] for run in stored["runs"]["records"]]
    assert scores == own.scores.tolist()

    # Only an entry whose declaration has changed is trained again.
    trained = []
    monkeypatch.setattr(PlannedEntry, "train", lambda self, *_: trained.append(self.name))
    assert cli(capsys, "bench", "ranking", "--out", "out")[1] == page and not trained
    file.write_text(SMALL_BOARD.replace("n_epochs = 2", "n_epochs = 3"))
    _, page, _ = cli(capsys, "bench", "ranking", "--out", "out")
    assert trained == [Path("Acrobot-v1/spo")]
    assert "Not every entry has been trained on Acrobot-v1." in page and "## Acrobot" not in page

    # So is one that other code has trained.
    [numbers] = stored["fingerprint"].values()
    numbers["numbers"]["entropy"] *= 2
    Path("out/ranking/CartPole-v1/spo.json.gz").write_bytes(baselines.compress(stored))
    trained.clear()
    _, page, _ = cli(capsys, "bench", "ranking", "--out", "out")
    assert trained == [Path("CartPole-v1/spo"), Path("Acrobot-v1/spo")]

    # A trial with fewer seeds leaves the board's page alone.
    assert cli(capsys, "bench", "ranking", "--seeds", 2, "--out", "out")[0] == 0
    assert Path("out/ranking.md").read_text().strip() == page.strip()
    assert Path("out/ranking-seeds=2.md").exists()


@pytest.mark.slow
def test_teams_are_ranked_by_their_success_on_held_out_episodes(capsys, monkeypatch):
    env = "Foraging-5x5-2p-1f-v3"
    options = {"steps": 4096, "n_evals": 2, "n_eval_episodes": 50}
    lines = [f'envs = ["{env}"]', "seeds = 2", f'per_env."{env}".arms = ["mappo"]']
    lines += [
        "arms.mappo = {}",
        'tune = { seeds = 1, extensions = 0, metric = "mean:test_success" }',
    ]
    file = Path("board.toml").absolute()
    file.write_text("\n".join([*lines, *(f"settings.{k} = {x}" for k, x in options.items())]))
    monkeypatch.setitem(BOARDS, "team-ranking", replace(TEAMS, file=file))
    status, page, err = cli(capsys, "bench", "team-ranking", "--out", "out")
    assert status == 0, err

    [entry] = plan_entries(file, {})
    best = entry.stored_in(Path("out/team-ranking")).search["best"]
    own = seedbed.train("mappo", env, seeds=2, learning_rate=best, quiet=True, **options)
    area, final = re.search(r"\| mappo \| (\S+) .*? \| 1 \| (\S+) ", page).groups()
    assert float(area) == pytest.approx(own.evaluations["test_success"].mean(), abs=0.03)
    assert float(final) == pytest.approx(np.mean([x["eval_success"] for x in own.runs]), abs=0.006)
    assert 0 < float(final) < 1
