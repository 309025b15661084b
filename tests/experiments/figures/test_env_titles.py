"""Tables and figures name an env by the arguments that it got."""

import seedbed
from helpers import Bandit
from seedbed.experiments.readers.sources import read_sources


def anything(**kwargs):
    return Bandit()


def test_an_envs_title_keeps_tuples_and_numeric_keys():
    kwargs = {"goal": (1, 2), "prices": {0: 5.0}, "map": "8x8", "far": float("inf")}
    small = {"steps": 16, "n_envs": 2, "n_steps": 8, "n_eval_episodes": 2, "fused": False}
    seedbed.train(
        "ppo", anything, seeds=1, env_kwargs=kwargs, out="run", workers=1, quiet=True, **small
    )
    [arm] = read_sources(["run"])
    assert arm.env_title.endswith("(goal=(1, 2), prices={0: 5.0}, map=8x8, far=inf)")
