"""What an objective or a term may ask for by name. docs/extending.md lists it all."""

from collections.abc import Callable, Iterable, Mapping

from torch import Tensor

from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.models.policy import Policy
from seedbed.agents.on_policy.batch import Batch
from seedbed.agents.on_policy.critic import Estimator, ValueEstimator
from seedbed.agents.on_policy.terms import inputs_of
from seedbed.agents.settings.scalars import Scalars


class Inputs:
    """What is costly is computed, or carried into minibatches, only if a part asks for it.

    Args:
        parts: The objective and the terms.
        constants: The algorithm's own settings. Those that are per run come from `scalars` instead.
    """

    def __init__(
        self, parts: Iterable[Callable[..., object]], constants: Mapping[str, object]
    ) -> None:
        self.asked = {name for part in parts for name in inputs_of(part)}
        self.constants = constants

    def of_rollout(self, rollout: Rollout, policy: Policy) -> dict[str, Tensor]:
        """Each is [run, time, env, agent, ...], and becomes a note of the estimate."""
        names = [name for name in ("reward", "terminated", "truncated") if name in self.asked]
        found: dict[str, Tensor] = {name: getattr(rollout, name) for name in names}
        if "next_obs" in self.asked:
            found["next_obs"] = policy.prepare(rollout.final_obs)
        return found

    def of_minibatch(
        self, batch: Batch, policy: Policy, estimator: Estimator, scalars: Scalars
    ) -> dict[str, object]:
        """The settings, the batch's fields and the estimate's notes. The learner adds the rest."""
        estimate = batch.estimate
        inputs = {**self.constants, **scalars.by_name(), **vars(batch), **estimate.notes}
        inputs["batch"] = batch
        inputs["policy"] = lambda obs: policy(obs, batch.memory)[0]
        if estimate.target is not None:
            inputs["target"] = estimate.target
        if isinstance(estimator, ValueEstimator) and "value" in self.asked:
            inputs["value"] = estimator.value_of(batch)
        return inputs
