"""The fast path rests on private parts of torch and numba. On releases that it was not tested
with, it must first pass a short comparison with plain torch. The GPU's kernels always must, since
each machine compiles them for its own card.
"""

from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import torch
from torch import Tensor

from seedbed.agents.accel.gpu.launching import Gpu
from seedbed.agents.accel.gpu.tf32 import using_tf32
from seedbed.agents.accel.guard import Guard
from seedbed.agents.accel.kernels import using_gpu_kernels
from seedbed.agents.accel.recording import Recorded
from seedbed.agents.algorithm import Algorithm
from seedbed.agents.algorithms.cppo import CONTRASTIVE_PPO
from seedbed.agents.algorithms.ppo import PPO
from seedbed.agents.settings.core import Settings, make_settings
from seedbed.agents.trainer import Trainer
from seedbed.envs.noise_env import NoiseEnv
from seedbed.envs.spaces import ACHIEVED, DESIRED, Continuous, Discrete, Field, Observations, Spaces

TESTED = {"torch": "2.13", "numba": "0.68", "llvmlite": "0.50", "numpy": "2.4"}

_SMALL = {
    "n_envs": 3,
    "n_steps": 4,
    "n_epochs": 2,
    "minibatch_size": 6,
    "policy_layers": (32,),
    "value_layers": (32,),
    "normalize_obs": True,
    "normalize_reward": True,
}
# The usual widths, so that most jobs go on with the very kernels that were compiled for the check.
_SMALL_ON_A_GPU = _SMALL | {
    "policy_layers": (64, 64),
    "value_layers": (64, 64),
    "n_epochs": 1,
    "ent_coef": 0.1,
    "clip_range": 0.001,  # so that some ratios are clipped
    "fused": False,  # of the CPU's fast path
    "cuda_graphs": False,
}
# Code that a recording would get wrong, unless its reads are noticed.
_TRAPS = (
    lambda x: x * x.sum().item(),
    lambda x: x * sum(x.tolist()),
    lambda x: torch.tensor([x[0], x[1]]),
    lambda x: x[x > 0].sum(),
    lambda x: _gradient_through(x, lambda grad: grad * sum(x.tolist())),
)


@cache
def fallback_warning() -> str | None:
    """None if the fast path can be used."""
    releases = {name: _release(name) for name in TESTED}
    untested = [f"{name} {found}" for name, found in releases.items() if found != TESTED[name]]
    if not untested:
        return None
    try:
        _compare_with_plain_torch()
    except Exception as error:  # a changed private interface can fail in any way
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        tested = ", ".join(f"{name} {release}" for name, release in TESTED.items())
        return (
            f"The fast path failed its check against plain torch with {', '.join(untested)} "
            f"({cause}), so plain torch is used, which takes several times as long. It is tested "
            f"with {tested}."
        )
    return None


@cache
def gpu_fallback_warning(gpu: Gpu, activation: str, layer_norm: bool) -> str | None:
    """None if the GPU's kernels can be used for such networks."""
    values = _SMALL_ON_A_GPU | {"activation": activation, "layer_norm": layer_norm}
    try:
        _compare_gpu_kernels(gpu, make_settings(PPO.schema(), values))
    except Exception as error:  # no C compiler, a card that is too old, or a changed Triton
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        return (
            f"The GPU's kernels failed their check against plain torch with triton "
            f"{_release('triton')} ({cause}), so plain torch is used, which launches more kernels."
        )
    return None


def _release(package: str) -> str:
    try:
        return ".".join(version(package).split(".")[:2])
    except PackageNotFoundError:
        return "missing"


@torch.enable_grad()
def _compare_with_plain_torch() -> None:
    observations = Observations((Field((2,), (ACHIEVED,)), Field((2,), (DESIRED,))))
    for algorithm, actions in (
        (PPO, Discrete(3)),
        (CONTRASTIVE_PPO, Continuous(low=(-1,), high=(1,), shape=(1,))),
    ):
        spaces = Spaces(observations, actions)
        fast, plain = (_trained_weights(algorithm, spaces, fused) for fused in (True, False))
        if not torch.allclose(fast, plain, atol=1e-5, rtol=0):
            raise ArithmeticError(f"{algorithm.name} trained other weights")
    for trap in _TRAPS:
        guard = Guard("the check")
        guard.state.is_foreign = True  # as for a user's code
        recorded = Recorded(trap, guard)
        for x in torch.tensor([[1.0, 2.0], [-3.0, 5.0]]):
            result = recorded(x)
            if not (isinstance(result, Tensor) and torch.equal(result, trap(x))):
                raise ArithmeticError("a tensor was read unnoticed")


@torch.enable_grad()
@using_tf32(False)
def _compare_gpu_kernels(gpu: Gpu, settings: Settings) -> None:
    observations = Observations((Field((4,)),))
    for actions in (Discrete(2), Continuous(low=(-1, -1), high=(1, 1), shape=(2,))):
        spaces = Spaces(observations, actions)
        with using_gpu_kernels(gpu):
            ours = _state_after_an_iteration(settings, spaces, gpu.device)
        with using_gpu_kernels(None):
            plain = _state_after_an_iteration(settings, spaces, gpu.device)
        for name, expected in plain.items():
            # Against the tensor's own size, since some of the optimiser's state is tiny.
            if not (ours[name] - expected).abs().max() <= 1e-3 * expected.abs().max():
                raise ArithmeticError(f"{name} came out otherwise")


def _state_after_an_iteration(
    settings: Settings, spaces: Spaces, device: torch.device
) -> dict[str, Tensor]:
    """Weights, statistics, logged sums, and the optimiser's averages of the gradient."""
    seeds = (0, 1)
    env = NoiseEnv(spaces, seeds, settings.n_envs, str(device))
    trainer = Trainer(PPO, env, [settings] * 2, seeds)
    trainer.iterate(measure=True)
    return {name: x.double() for name, x in trainer.state_dict().items() if x.numel()}


def _gradient_through(x: Tensor, hook: Callable[[Tensor], Tensor]) -> Tensor:
    x = x.detach().requires_grad_()
    x.register_hook(hook)
    return torch.autograd.grad(x.sum(), x)[0]


def _trained_weights(algorithm: Algorithm, spaces: Spaces, fused: bool) -> Tensor:
    schema = algorithm.schema(*PPO.setting_groups())
    settings = make_settings(schema, _SMALL | {"fused": fused})
    seeds = (0, 1)
    trainer = Trainer(algorithm, NoiseEnv(spaces, seeds, settings.n_envs), [settings] * 2, seeds)
    for _ in range(3):
        trainer.iterate()
    return torch.cat([x.detach().flatten() for x in trainer.parameters()])
