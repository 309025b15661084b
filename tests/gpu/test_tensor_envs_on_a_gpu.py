"""Tensor envs and VMAS on a real GPU. SEEDBED_TEST_DEVICE=cpu tests only the tests."""

import os

import pytest
import torch

import seedbed
from helpers import QUICK, is_captured, make_trainer, weights
from seedbed.agents.accel.cuda_graphs import own_stream
from seedbed.envs.check import check_env
from seedbed.envs.probing import ONLY_ON_GPU
from seedbed.envs.registry import find_env
from seedbed.experiments.benchmarks.tensor_reach import TensorReach
from tensor_helpers import InPlace, Rebinding, assert_same, of_run, only_on, played

DEVICE = os.environ.get("SEEDBED_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.gpu
OPTIONS = QUICK | {"seeds": 2, "workers": 1, "lr_schedule": "constant", "quiet": True}


def find_reach(serves_all_seeds):
    return find_env(TensorReach, {"serves_all_seeds": serves_all_seeds})


def test_one_instance_steps_as_one_for_each_seed_does():
    ours, theirs = (played(find_reach(x), [5, 0, 9], 45, DEVICE) for x in (True, False))
    assert_same(ours, theirs, 1e-6)
    assert_same(ours, played(find_reach(True), [5, 0, 9], 45), 1e-5)


def test_one_captured_instance_trains_as_one_for_each_seed_does():
    trainers = []
    with own_stream(DEVICE):
        for serves_all_seeds in (True, False):
            env = find_reach(serves_all_seeds).make((0, 1, 2), 5, "train", DEVICE)
            trainers.append(make_trainer(env, seeds=(0, 1, 2), fused=False))
            for _ in range(4):
                trainers[-1].iterate()
        assert_same(*map(weights, trainers), 1e-5)
        assert DEVICE == "cpu" or is_captured(trainers[0].source)
        assert int(trainers[0].env._n_steps_on_device) == 4 * trainers[0].settings.n_steps


@pytest.mark.parametrize("env", [Rebinding, InPlace])
def test_an_env_that_assigns_its_saved_state_resumes_as_if_it_had_not_stopped(env):
    options = OPTIONS | {"device": DEVICE, "n_logs": 2}
    whole = seedbed.train("ppo", env, out="whole", **options | {"steps": 512})
    half = seedbed.train("ppo", env, out="half", **options | {"steps": 256})
    resumed = seedbed.resume(half, steps=512, env=env, workers=1, device=DEVICE)
    assert resumed.scores.tolist() == pytest.approx(whole.scores.tolist(), abs=1e-5)
    paths = [sorted(result.path.rglob("*.pt"))[-1] for result in (whole, resumed)]
    ours, theirs = (torch.load(path) for path in paths)
    [name] = [name for name in ours if name.endswith("own.x")]
    assert_same(ours[name], theirs[name], 1e-5)


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (only_on(DEVICE, "made"), {}),
        (only_on(DEVICE, "stepped"), {}),
        (lambda num_envs: Rebinding(num_envs, DEVICE), {}),
        (InPlace, {"device": DEVICE}),
    ],
)
def test_an_env_that_exists_only_on_a_gpu_trains(env, kwargs, device):
    options = OPTIONS | {"steps": 192, "fused": False}
    ours = seedbed.train("ppo", env, env_kwargs=kwargs, device=device, out="ours", **options)
    plain = InPlace if env is InPlace else Rebinding
    theirs = seedbed.train("ppo", plain, device="cpu", out="theirs", **options)
    assert ours.scores.tolist() == pytest.approx(theirs.scores.tolist(), abs=0.02)


def test_such_an_env_is_checked_there():
    source = find_env(only_on(DEVICE, "made"))
    found = check_env(source, None, 20)
    assert not found.problems and (DEVICE == "cpu" or found.notes == [ONLY_ON_GPU])


@pytest.mark.parametrize(
    ("name", "is_shared"),
    [("simple_spread", True), ("balance", True), ("navigation", True), ("discovery", False)],
)
def test_vmas_runs_are_independent(name, is_shared):
    pytest.importorskip("vmas")
    source = find_env(f"vmas/{name}", {"max_steps": 3}, device=DEVICE)
    assert source.loops_over_seeds != is_shared
    in_batch = played(source, [0, 1, 2], 7, DEVICE)
    torch.rand(5, device=DEVICE)  # nor does any other draw matter
    assert_same(of_run(in_batch, 1), of_run(played(source, [3, 1, 4], 7, DEVICE), 1))
    assert_same(of_run(in_batch, 1), of_run(played(source, [1], 7, DEVICE), 0), 1e-3)
    assert not torch.equal(in_batch["obs"][0], in_batch["obs"][1])
