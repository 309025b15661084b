"""What an algorithm's parts are built from, and the extra terms that it may have."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from seedbed.agents.experience.policy_groups import PolicyGroup
from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.models.distributions import Distribution
from seedbed.agents.models.mlp import MLP
from seedbed.agents.models.policy import Policy
from seedbed.agents.models.stacked import Network, Stacked
from seedbed.agents.on_policy.batch import Batch, Estimate
from seedbed.agents.ops.scalars import Scalars
from seedbed.agents.settings.core import Settings
from seedbed.envs.errors import unknown
from seedbed.envs.streams import Stream


@dataclass(frozen=True)
class Setup:
    """The batch of runs that a part is made for."""

    squad: PolicyGroup
    settings: Settings  # of the first run; per-run values come later, as `scalars`
    seeds: Sequence[int]
    policy: Policy
    network: Network | None = None  # the algorithm's own

    @property
    def n_runs(self) -> int:
        return len(self.seeds)

    @property
    def n_agents(self) -> int:
        """That share these parts."""
        return self.squad.own.n_agents

    @property
    def n_samples(self) -> int:
        """In one run's rollout."""
        return self.settings.steps_per_iteration * self.n_agents

    @property
    def obs_size(self) -> int:
        return self.squad.spaces.observations.size

    @property
    def action_size(self) -> int:
        """The number of options, or of real numbers."""
        return self.squad.spaces.actions.size

    def stream(self, purpose: str) -> Stream:
        """Random numbers of each run's own. Keep it as an attribute, so that it is saved."""
        return Stream(self.seeds, f"own {purpose.replace('+', ' ')}")

    def mlp(self, *sizes: int, name: str = "mlp") -> MLP:
        """A network for each run, from [run, ..., sizes[0]] to [run, ..., sizes[-1]]."""
        return MLP(sizes, 1.0, self.settings, self.stream(name))

    def stacked(self, make: Callable[[], nn.Module], name: str = "module") -> Stacked:
        """An ordinary module for each run. It takes and gives [run, ..., feature]."""
        return Stacked(make, self.stream(name))


class Term(nn.Module):
    """A part beside the five: it may add to the loss, give the objective inputs, and keep state.

    Its parameters and saved buffers start with the run axis, and are changed only in place.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__()

    def before_rollout(self, policy: Policy, scalars: Scalars) -> None:
        """Without gradients."""

    def after_estimate(self, rollout: Rollout, estimate: Estimate, scalars: Scalars) -> Estimate:
        """Once per rollout, without gradients. It may change the estimate, or add `notes` to it."""
        return estimate

    def forward(self, *_: Any) -> Tensor | Mapping[str, Tensor]:
        """For each minibatch. Like an objective, it asks for its inputs by name.

        It returns a loss [run, sample], or such values by name, of which "loss" is the loss and
        "value_weight" a factor on the critic's. The objective may ask for any of them.
        """
        return {}

    def after_step(self, policy: Policy, stepped: Tensor, scalars: Scalars) -> None:
        """Without gradients. `stepped` [run, 1] is false for a run that sat this one out."""

    def describe(self, batch: Batch, dist: Distribution, scalars: Scalars) -> dict[str, Tensor]:
        """Logged values [run, 1] about a whole batch. `dist` is the policy after its update."""
        return {}


class FunctionTerm(Term):
    def __init__(self, function: Callable[..., Any], setup: Setup) -> None:
        super().__init__(setup)
        self.forward = function  # type: ignore[method-assign]


def make_term(term: Callable[..., Any], setup: Setup) -> Term:
    return term(setup) if isinstance(term, type) else FunctionTerm(term, setup)


def inputs_of(part: Any) -> dict[str, bool]:
    """The names that an objective or a term asks for, and whether it must have each."""
    function = getattr(part, "forward", part)
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return {p.name: p.default is p.empty for p in named if p.name != "self"}


def call_by_name(part: Callable[..., Any], inputs: Mapping[str, Any]) -> Any:
    asked = inputs_of(part)
    for name, needed in asked.items():
        if needed and name not in inputs:
            raise unknown(
                f"{'term' if isinstance(part, Term) else 'objective'} parameter", name, inputs
            )
    return part(**{name: inputs[name] for name in asked if name in inputs})
