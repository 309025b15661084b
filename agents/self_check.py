"""The fast path rests on private parts of torch and numba. On releases that it was not tested
with, it must first pass a short comparison with plain torch.
"""

from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import torch
from torch import Tensor

from seedbed.agents.accel.guard import Guard
from seedbed.agents.accel.recording import Recorded
from seedbed.agents.algorithm import Algorithm
from seedbed.agents.algorithms.cppo import CONTRASTIVE_PPO
from seedbed.agents.algorithms.ppo import PPO
from seedbed.agents.settings.core import make_settings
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
