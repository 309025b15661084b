"""A user's project whose scores tell which version of its code was trained."""

import json
import sys
from pathlib import Path

import gymnasium
import pytest

import seedbed
from helpers import cli

TINY = {"steps": 32, "n_envs": 2, "n_steps": 8, "n_epochs": 1, "n_eval_episodes": 1}
TINY |= {"minibatch_size": 16, "policy_layers": [4], "value_layers": [4], "fused": False}
TINY |= {"clip_reward": 1e9}  # these rewards hardly vary, so clipping them would draw a note
HERE = {"seeds": 1, "workers": 1, "quiet": True, **TINY}

# An episode is one step, which pays PAY and a little noise.
ENV = """
import gymnasium
import numpy as np

class Mine(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), PAY + 0.01 * self.np_random.random(), True, False, {}
"""
# Logs VALUE as the column `mark`.
ALGORITHM = """
from dataclasses import replace
import seedbed

def term(ratio):
    return {"mark": 0 * ratio.detach() + VALUE}

IDEA = replace(seedbed.PPO, name="idea", terms=[term], logs=["mark"])
"""


def env_paying(pay):
    return ENV.replace("PAY", str(pay))


def algorithm_marking(value):
    return ALGORITHM.replace("VALUE", str(value))


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def train(algorithm, env, out, **options):
    return seedbed.train(algorithm, env, out=out, **HERE | options)


def run_study(capsys, *flags, more="", **keys):
    """Write s.toml and run it. Returns the exit status, standard output and standard error."""
    keys = {"algorithms": ["ppo"], "envs": ["mine.py:Mine"], "seeds": 1, **TINY, **keys}
    write("s.toml", "".join(f"{key} = {json.dumps(x)}\n" for key, x in keys.items()) + more)
    return cli(capsys, "run", "s.toml", "--workers", 1, "--quiet", *flags)


def pays(folder):
    return seedbed.load(folder).scores.round().tolist()


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    """A test's modules, ids and import folders end with it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    ids = set(gymnasium.registry)
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]
    for name in gymnasium.registry.keys() - ids:
        if name.startswith("Mine"):
            del gymnasium.registry[name]
