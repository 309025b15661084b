"""`make test-gpu`. Only the tests of simulators need Warp.

SEEDBED_TEST_DEVICE=cpu runs the same code without a GPU, which tests only the tests.
"""

import os
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import seedbed
from helpers import is_captured, make_trainer, weights
from seedbed.agents.accel.cuda_graphs import own_stream
from seedbed.envs.builtin import NATIVE
from seedbed.envs.random_play import random_reply
from seedbed.envs.registry import find_env
from seedbed.experiments.benchmarks.tensor_reach import TensorReach
from seedbed.experiments.catalog import ALGORITHMS

DEVICE = os.environ.get("SEEDBED_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.gpu
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def train(device, algorithm, env=TensorReach, strict=False, **settings):
    with own_stream(device):
        kwargs = {"continuous": True} if algorithm == "scheduled-noise" else {}
        made = find_env(env, kwargs).make((0, 1), 5, "train", device)
        trainer = make_trainer(made, algorithm, (0, 1), fused=False, n_envs=5, **settings)
        for _ in range(3):
            trainer.iterate()
        with forbidding_waits() if strict and device != "cpu" else nullcontext():
            trainer.iterate()
        return trainer, weights(trainer).cpu()


class forbidding_waits:
    def __enter__(self):
        torch.cuda.set_sync_debug_mode("error")

    def __exit__(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@every_algorithm
def test_it_trains_the_cpus_weights(algorithm):
    ours, theirs = (train(device, algorithm, precision="float64")[1] for device in (DEVICE, "cpu"))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@every_algorithm
def test_graphs_train_as_eager_code_does_and_neither_waits_for_the_host(algorithm):
    (trainer, ours), (_, eager) = (
        train(DEVICE, algorithm, strict=True, cuda_graphs=graphs) for graphs in (True, False)
    )
    torch.testing.assert_close(ours, eager, atol=1e-5, rtol=0)
    assert DEVICE == "cpu" or (is_captured(trainer.source) and is_captured(trainer.learners[0]))


def test_it_learns_resumes_and_loads_on_a_cpu():
    options = {"n_envs": 64, "n_steps": 20, "n_epochs": 4, "learning_rate": 3e-3, "workers": 1}
    options |= {"lr_schedule": "constant", "device": DEVICE, "quiet": True}
    seedbed.train("ppo", TensorReach, seeds=2, steps=12_800, out="run", **options)
    result = seedbed.resume("run", env=TensorReach, steps=38_400, device=DEVICE, workers=1)
    assert all(run["eval_success"] >= 0.9 for run in result.runs)
    obs = {"achieved_goal": np.float32([-0.8, 0]), "desired_goal": np.float32([0.8, 0])}
    assert result.policy(seed=0).predict(obs, deterministic=True)[0] == 0


@pytest.mark.parametrize("name", NATIVE)
def test_each_simulator_steps_as_on_the_cpu(name):
    pytest.importorskip("warp")
    source, rng = find_env(name), np.random.default_rng(0)
    with own_stream(DEVICE):
        here, there = (source.make([0], 16, "train", device) for device in ("cpu", DEVICE))
        steps = here.reset(), there.reset()
        for _ in range(30):
            there.load_state_dict(here.state_dict())
            action = random_reply(source.spaces, steps[0], [rng])
            here.step(action)
            there.step(action.to(DEVICE))
            for field in ("final_obs", "reward"):
                pair = (getattr(step, field).cpu() for step in steps)
                torch.testing.assert_close(*pair, atol=1e-3, rtol=1e-3)


def test_a_warp_simulator_is_captured_with_the_rollout():
    pytest.importorskip("warp")
    ours, eager = (
        train(DEVICE, "ppo", "CartPole-v1", True, cuda_graphs=x)[1] for x in (True, False)
    )
    torch.testing.assert_close(ours, eager, atol=1e-5, rtol=0)
