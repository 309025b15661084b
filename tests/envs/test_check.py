import json
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from helpers import cli


class Walk(gymnasium.Env):
    observation_space, action_space = (
        gymnasium.spaces.Box(-9, 9, (1,)),
        gymnasium.spaces.Discrete(2),
    )

    def __init__(self, fault=None):
        self.fault, self.x = fault, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x[:], self.age = random.random() if self.fault == "ignored seed" else 0, 0
        return self.x.copy(), {}

    def step(self, action):
        self.age += 1
        self.x[:] = np.sin(self.x + action + self.np_random.random())
        rare = self.age == 4 and action == 1
        factor = {"non-finite observation": np.nan, "outside the space": 99}.get(self.fault, 1)
        obs = self.x if self.fault == "reused array" else self.x * (factor if rare else 1)
        reward = np.inf if rare and self.fault == "non-finite reward" else float(action)
        return obs, reward, False, self.age == 6 and self.fault != "endless episode", {}


def check(capsys, monkeypatch, *words):
    monkeypatch.setattr("helpers.Walk", Walk, raising=False)
    status, out, _ = cli(capsys, "check", *words, "--json")
    return status, json.loads(out)


@pytest.mark.parametrize(
    "fault",
    [
        *("non-finite observation", "non-finite reward", "outside the space"),
        *("ignored seed", "reused array", "endless episode"),
    ],
)
def test_each_fault_is_found_and_no_other(fault, capsys, monkeypatch):
    words = ("helpers:Walk", "--env-kwargs", f"fault={fault}", "--steps", 100)
    status, found = check(capsys, monkeypatch, *words)
    assert [*found["problems"], *found["warnings"]] == [fault]
    assert status == (fault != "reused array")


@pytest.mark.parametrize(
    ("env", "random_return"),
    [("helpers:Walk", 3), ("CartPole-v1", 22), ("Hopper-v5", 18), ("Taxi-v4", -200)],
)
def test_a_sound_env_passes_with_its_random_return(env, random_return, capsys, monkeypatch):
    status, found = check(capsys, monkeypatch, env, "--steps", 600)
    assert (status, found["problems"], found["warnings"]) == (0, {}, {})
    assert found["random_return"] == pytest.approx(random_return, rel=0.2)
    assert found["steps_per_second"] > 0 and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((np.zeros(1), 0, False, {}), "terminated, truncated"),
        ((np.zeros((2, 1)), 0, False, False, {}), "2 times the size"),
        ((np.zeros(1), None, False, False, {}), "must be one number"),
        ((np.zeros(1), 0, False, False, {"action_mask": [1, 0]}), "at every reset and step"),
    ],
)
def test_a_broken_interface_is_named_with_its_step(result, message, capsys, monkeypatch):
    monkeypatch.setattr(Walk, "step", lambda *_: result)
    status, found = check(capsys, monkeypatch, "helpers:Walk")
    assert status == 1 and message in found["problems"]["broken interface"]
    assert "on its step 1" in found["problems"]["broken interface"]
