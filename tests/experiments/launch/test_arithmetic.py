"""When a shard uses the GPU's kernels and TF32, and what it says when it cannot."""

import json
from pathlib import Path

import pytest
import torch
from torch.backends import cuda, cudnn

from helpers import QUICK_FLAGS, cli, make_trainer, ppo_settings
from seedbed.agents.accel.gpu.launching import Gpu
from seedbed.agents.accel.gpu.tf32 import using_tf32
from seedbed.agents.accel.kernels import using_gpu_kernels
from seedbed.agents.experience.evaluation import evaluate
from seedbed.agents.ops import ranks
from seedbed.agents.ops.optimizers import squared_norm
from seedbed.envs.registry import find_env
from seedbed.experiments.benchmarks.tensor_reach import TensorReach
from seedbed.experiments.launch import arithmetic as module
from seedbed.experiments.launch.arithmetic import arithmetic

GPU = "meta"  # any device but the CPU counts as one


def precisions():
    return [switch.fp32_precision for switch in (cuda.matmul, cudnn.conv, cudnn.rnn)]


@pytest.fixture
def launched(monkeypatch):
    """The kernels that are launched on a machine with Triton, whose check is passed."""
    names = []

    def launch(name, *args, **constants):
        names.append(name)

    monkeypatch.setattr(module, "Gpu", lambda device: Gpu(device, launch))
    monkeypatch.setattr(module, "find_spec", lambda name: name)
    monkeypatch.setattr(module, "gpu_fallback_warning", lambda *_: None)
    return names


def notes_of(device, **settings):
    with arithmetic(ppo_settings(**settings), device) as notes:
        squared_norm(torch.ones(2, 3, device=device))
    squared_norm(torch.ones(2, 3, device=device))
    return " ".join(notes)


def test_kernels_run_only_on_a_gpu_with_fused(launched):
    assert notes_of("cpu") == notes_of(GPU, fused=False) == "" and not launched
    assert notes_of(GPU) == "" and launched == ["optimizer_kernels.squared_norm"]


def test_without_triton_plain_torch_runs(launched, monkeypatch):
    monkeypatch.setattr(module, "find_spec", lambda name: None)
    assert "Triton is not installed" in notes_of(GPU) and not launched


def test_ranks_run_plain_torch(launched, monkeypatch):
    monkeypatch.setattr(ranks, "size", 2)
    assert "several processes" in notes_of(GPU) and not launched


def test_kernels_that_cannot_be_built_step_aside(monkeypatch):
    def launch(*args, **constants):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(module, "Gpu", lambda device: Gpu(device, launch))
    monkeypatch.setattr(module, "find_spec", lambda name: name)
    assert "(RuntimeError: Failed to find C compiler.), so plain torch" in notes_of(GPU)


@pytest.mark.parametrize(
    ("precision", "capability", "expected", "is_noted"),
    [
        ("float32", (9, 0), "ieee", False),
        ("tf32", (8, 0), "tf32", False),
        ("tf32", (7, 5), "ieee", True),
    ],
)
def test_tf32_is_set_for_all_products_and_then_restored(
    precision, capability, expected, is_noted, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    before = precisions(), cudnn.allow_tf32, torch.get_float32_matmul_precision()
    settings = ppo_settings(precision=precision, fused=False)
    with pytest.raises(KeyboardInterrupt), arithmetic(settings, GPU) as notes:
        assert precisions() == [expected] * 3 and cudnn.allow_tf32 == (expected == "tf32")
        assert bool(notes) == is_noted
        raise KeyboardInterrupt
    assert (precisions(), cudnn.allow_tf32, torch.get_float32_matmul_precision()) == before


@pytest.mark.slow
def test_on_a_cpu_tf32_changes_nothing_and_is_noted(capsys):
    words = ("train", "ppo", "CartPole-v1", *QUICK_FLAGS, "--seeds", 1, "--device", "cpu")
    assert "tf32" not in cli(capsys, *words, "--out", "usual")[2]
    assert "tf32 has no effect" in cli(capsys, *words, "--precision", "tf32", "--out", "tf32")[2]
    assert Path("usual/metrics.csv").read_bytes() == Path("tf32/metrics.csv").read_bytes()
    assert "tf32 has no effect" in json.loads(Path("tf32/run.json").read_text())["notes"][0]
    assert cli(capsys, "eval", "tf32", "--device", "cpu")[0] == 0


@pytest.mark.parametrize("users", ["highest", "high", "medium"])
@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_a_users_code_can_still_read_torchs_older_switches(users, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    with using_tf32(False):  # which takes back the next line
        torch.set_float32_matmul_precision(users)
        with arithmetic(ppo_settings(precision=precision, fused=False), GPU):
            found = torch.get_float32_matmul_precision(), cuda.matmul.allow_tf32
        assert found == (("high", True) if precision == "tf32" else ("highest", False))
        assert torch.get_float32_matmul_precision() == users


def test_a_backward_pass_stays_on_the_thread_that_has_the_kernels(launched):
    with arithmetic(ppo_settings(), GPU):
        assert not torch.autograd.is_multithreading_enabled()
    assert torch.autograd.is_multithreading_enabled()


def test_an_evaluation_runs_plain_torch_within_training_as_it_does_afterwards(launched):
    trainer = make_trainer(TensorReach, fused=False)
    env = find_env(TensorReach).make([0], 2, "evaluation")
    with using_gpu_kernels(module.Gpu(torch.device("cpu"))):
        evaluate(trainer.eval().policies, env, trainer.settings, [0])
    assert not launched
