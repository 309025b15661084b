"""Start runs from the final state of other runs, whose settings and even algorithm may differ."""

import re
from collections.abc import Iterable, Sequence

from seedbed.agents.learner import Learner
from seedbed.agents.saving.checkpoints import OF_EPISODES, State, joined
from seedbed.agents.settings.core import Settings
from seedbed.agents.settings.kinds import spell
from seedbed.agents.trainer import Trainer
from seedbed.envs.errors import UsageError

# The settings that decide which tensors a policy has, and those that decide what it does with them.
_SHAPE_A_POLICY = (
    "policy_layers",
    "cnn",
    "memory_size",
    "critic_only",
    "share_weights",
    "agent_ids",
)
_CHANGE_A_POLICY = ("activation", "layer_norm", "squash_actions", "rescale_actions", "log_std_max")
_PARTS = {
    r"policy\.obs_moments": "the observations' statistics",
    r"policy": "the policy",
    r"estimator\..*reward_scaler": "the rewards' statistics",
    r"estimator\..*value_scaler": "the values' statistics",
    r"estimator": "the critic",
    r"terms": "the terms' state",
    r"sampler": "the sampler's state",
}


def inherit(trainer: Trainer, states: Sequence[State], trained_with: Settings | None) -> list[str]:
    """Take networks, statistics, optimiser and random streams, but not the envs.

    Returns a note for whatever does not simply go on. `trained_with` are the other runs' settings.
    """
    theirs, own = joined(states), trainer.state_dict()
    fitting = {name for name in own if name in theirs and theirs[name].shape == own[name].shape}
    if any(re.match(r"learners\.\d+\.policy\.", name) for name in own.keys() - fitting):
        what = _differences(trained_with, trainer.settings, (*_SHAPE_A_POLICY, "normalize_obs"))
        what = what or _differences(trained_with, trainer.settings, ["log_std_max"])
        raise UsageError(
            f"The policy to start from does not fit: {what or 'its network has other layers'}."
        )
    taken = {name for name in fitting if _part_of(name) or name.endswith(".position")}
    for name in taken:
        own[name].copy_(theirs[name])

    afresh, behind = _parts_in(own.keys() - taken), _parts_in(theirs.keys() - own.keys())
    for number, learner in enumerate(trainer.learners):
        prefix = f"learners.{number}."
        moments = joined([theirs], f"{prefix}optimizer.")
        if _has_the_same_parameters(learner, prefix, taken, moments):
            moments.pop("trains", None)
            learner.optimizer.load_state_dict(moments)
        elif "the optimiser" not in afresh:
            afresh.append("the optimiser")

    notes = []
    if afresh or behind:
        lists = {"Taken": [x for x in _parts_in(taken) if x not in afresh], "New": afresh}
        lists["Left behind"] = [part for part in behind if part not in afresh]
        sentences = (f"{label}: {', '.join(parts)}." for label, parts in lists.items() if parts)
        notes.append(" ".join(["These runs start from only a part of the others.", *sentences]))
    if what := _differences(trained_with, trainer.settings, (*_CHANGE_A_POLICY, "normalize_obs")):
        notes.append(f"The policy to start from will not act as it did: {what}.")
    return notes


def _has_the_same_parameters(
    learner: Learner, prefix: str, taken: set[str], moments: State
) -> bool:
    """Moments are numbered, not named, so they fit only the very same list of parameters."""
    optimizer = learner.optimizer
    trained = (name for name, x in learner.named_parameters() if x.requires_grad and x.numel())
    if not all(prefix + name in taken for name in trained):
        return False
    # A checkpoint of the first release has no digest.
    if "trains" in moments and moments["trains"][0] != optimizer.digest():
        return False
    shapes = {name: x.shape for name, x in moments.items() if name != "trains"}
    return shapes == {name: x.shape for name, x in optimizer.state_dict().items()}


def _part_of(name: str) -> str | None:
    """In words; None for what is never taken over."""
    if name.endswith(OF_EPISODES):
        return None
    found = (part for key, part in _PARTS.items() if re.match(rf"learners\.\d+\.{key}\.", name))
    return next(found, None)


def _parts_in(names: Iterable[str]) -> list[str]:
    found = {_part_of(name) for name in names if not name.endswith(".position")}
    return [part for part in _PARTS.values() if part in found]


def _differences(before: Settings | None, now: Settings, names: Iterable[str]) -> str:
    pairs = {name: (getattr(before or now, name), getattr(now, name)) for name in names}
    return ", and ".join(
        f"it was trained with {name} {spell(old)}, not {spell(new)}"
        for name, (old, new) in pairs.items()
        if old != new
    )
