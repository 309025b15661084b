# mypy: disable-error-code="valid-type, index"
"""A corridor whose first action decides the reward at its end, and stays in view."""

from dataclasses import replace

import warp as wp
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from seedbed.agents.algorithms.variants import vc_ppo
from seedbed.agents.models.distributions import Distribution
from seedbed.agents.on_policy.batch import Batch
from seedbed.agents.on_policy.terms import Term
from seedbed.agents.ops.tensors import weighted_mean
from seedbed.agents.settings.scalars import Scalars
from seedbed.envs.native.kernel import Floats, Rng, observe_state
from seedbed.envs.native.user_env import WarpEnv


@wp.func
def start(state: Floats, rng: Rng) -> None:
    """The share of the way that is done, and the choice: -1, 1, or 0 before it is made."""
    state[0] = 0.0
    state[1] = 0.0


def _corridor(length: int) -> WarpEnv:
    stride = 1 / length

    @wp.func
    def advance(state: Floats, action: Floats, rng: Rng) -> tuple[float, bool]:
        if state[1] == 0.0:
            state[1] = 2.0 * action[0] - 1.0
        state[0] = state[0] + stride
        arrived = state[0] > 1.0 - stride / 2.0
        return wp.where(arrived and state[1] > 0.0, 1.0, 0.0), arrived

    return WarpEnv(
        start=start,
        advance=advance,
        observe=observe_state,
        state_size=2,
        observation_space=Box(-2, 2, (2,)),
        action_space=Discrete(2),
        max_episode_steps=length,
    )


Corridor20, Corridor100, Corridor400 = map(_corridor, (20, 100, 400))


class EarlyError(Term):
    """After the choice, the true value is 1 or 0. This is the critic's error in the first tenth."""

    def describe(self, batch: Batch, dist: Distribution, scalars: Scalars) -> dict[str, Tensor]:
        assert batch.estimate.value is not None
        done, choice = batch.obs.unbind(-1)
        error = (batch.estimate.value - (choice > 0).float()).abs()
        return {"early_value_error": weighted_mean(error, batch.valid * (done > 0) * (done < 0.11))}


class Sloped(nn.Module):
    """As a critic, it starts 2 too low at the entrance and right at the end."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(n_inputs, 32), nn.Tanh(), nn.Linear(32, n_outputs))
        self.slope = 2.0 * (n_outputs == 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x) + self.slope * (x[:, :1] - 1)


_PLAIN = vc_ppo.VC_PPO
VC_PPO = replace(_PLAIN, terms=[*_PLAIN.terms, EarlyError], logs=("early_value_error",))
SLOPED = replace(VC_PPO, network=Sloped)
