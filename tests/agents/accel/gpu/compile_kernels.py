"""Compiles the kernels of a few kinds of job for a compute capability, with no GPU.

    python compile_kernels.py 90

It prints each kernel's name and its bytes of shared memory. It is a script because Triton cannot
compile in a process in which it interprets.
"""

import sys
from importlib import import_module

import torch
import triton
from triton.backends.compiler import GPUTarget

from seedbed.agents.accel.gpu.launching import Gpu
from seedbed.agents.accel.gpu.tf32 import using_tf32
from seedbed.agents.accel.kernels import using_gpu_kernels
from seedbed.agents.algorithms.ppo import PPO
from seedbed.agents.settings.core import make_settings
from seedbed.agents.trainer import Trainer
from seedbed.envs.noise_env import NoiseEnv
from seedbed.envs.spaces import Continuous, Discrete, Field, Observations, Spaces

JOBS = [
    (4, Discrete(2), {}),
    (
        100,
        Continuous(low=(-1,), high=(1,), shape=(1,)),
        {"activation": "silu", "layer_norm": True, "precision": "tf32", "normalize_obs": True},
    ),
]


class AbsentCard:
    """As much of a driver as compiling needs."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(name, grid, *args, **constants):
    module, function = name.split(".")
    kernel = getattr(import_module(f"seedbed.agents.accel.gpu.{module}"), function)
    compiled = kernel.warmup(*args, grid=grid, **constants)
    assert compiled.asm["cubin"]
    print(name, compiled.metadata.shared)


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentCard(int(sys.argv[1])))
    for size, actions, values in JOBS:
        settings = make_settings(PPO.schema(), {"n_steps": 2, "n_envs": 16, "n_epochs": 1} | values)
        env = NoiseEnv(Spaces(Observations((Field((size,)),)), actions), (0, 1), 16, "meta")
        trainer = Trainer(PPO, env, [settings] * 2, (0, 1))
        gpu = Gpu(torch.device("meta"), compile_only)
        with using_gpu_kernels(gpu), using_tf32(settings.precision == "tf32"):
            trainer.iterate(measure=True)
