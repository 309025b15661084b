"""Start runs from the final state of other runs, whose settings and even algorithm may differ."""

from collections.abc import Iterable, Sequence

from seedbed.agents.ops.optimizers import Optimizer, optimizers_in
from seedbed.agents.saving import keys
from seedbed.agents.saving.keys import LearnerKey, State
from seedbed.agents.settings.core import Settings
from seedbed.agents.settings.kinds import spell
from seedbed.agents.trainer import Trainer
from seedbed.envs.errors import UsageError

# The settings that decide which tensors a policy has, and those that decide what it does with them.
_SHAPE_A_POLICY = (
    *("policy_layers", "cnn", "memory_size", "critic_only"),
    *("share_weights", "agent_ids", "normalize_obs"),
)
_CHANGE_A_POLICY = (
    *("activation", "layer_norm", "squash_actions"),
    *("rescale_actions", "log_std_max", "normalize_obs"),
)
# The usual parts in words: by a learner's attribute, and perhaps a module within it.
_PARTS = {
    (keys.POLICY, "obs_moments"): "the observations' statistics",
    (keys.POLICY, None): "the policy",
    (keys.ESTIMATOR, "reward_scaler"): "the rewards' statistics",
    (keys.ESTIMATOR, "value_scaler"): "the values' statistics",
    (keys.ESTIMATOR, None): "the critic",
    (keys.TERMS, None): "the terms' state",
    (keys.SAMPLER, None): "the sampler's state",
}
_NEVER_TAKEN = (keys.SCALARS, keys.CHANGED_SETTINGS, keys.LOGGED_MEANS, keys.OPTIMIZER)
_OPTIMIZER = "the optimiser"


def warm_start(
    trainer: Trainer, states: Sequence[State], trained_with: Settings | None
) -> list[str]:
    """Take networks, statistics, optimiser and random streams, but not the envs.

    Args:
        states: For each run, the checkpoint to start from.
        trained_with: The settings of those checkpoints' runs, if they are at hand.

    Returns:
        A note for whatever does not simply go on.
    """
    everything = keys.as_batch(states)
    optimizers = optimizers_in(trainer)
    theirs = _inheritable(everything, trainer)
    own = _inheritable(keys.stored_state(trainer), trainer)
    fitting = {key for key in own if key in theirs and theirs[key].shape == own[key].shape}
    _require_the_policy(own.keys() - fitting, trained_with, trainer.settings)
    for key in fitting:
        own[key].copy_(theirs[key])

    afresh = _parts_in(own.keys() - fitting)
    taken_parameters = {id(x) for name, x in trainer.named_parameters() if name in fitting}
    for path, optimizer in optimizers.items():
        saved = keys.part_of(everything, path)
        digest = saved.pop(keys.DIGEST, None)  # the first release stored none
        is_same = digest is None or digest[0] == optimizer.digest()
        has_all = all(id(x) in taken_parameters for x in optimizer.trained_parameters)
        if is_same and has_all and _fits(saved, optimizer):
            optimizer.load_state_dict(saved)
        elif _OPTIMIZER not in afresh:
            afresh.append(_OPTIMIZER)

    notes = []
    behind = _parts_in(theirs.keys() - own.keys())
    if afresh or behind:
        notes.append(_describe(_parts_in(fitting), afresh, behind))
    if what := _differences(trained_with, trainer.settings, _CHANGE_A_POLICY):
        notes.append(f"The policy to start from will not act as it did: {what}.")
    return notes


def _require_the_policy(missing: set[str], before: Settings | None, now: Settings) -> None:
    parsed = filter(None, map(LearnerKey.parse, missing))
    if any(key.part == keys.POLICY for key in parsed):
        what = _differences(before, now, _SHAPE_A_POLICY)
        what = what or _differences(before, now, ["log_std_max"])
        raise UsageError(
            f"The policy to start from does not fit: {what or 'its network has other layers'}."
        )


def _inheritable(state: State, trainer: Trainer) -> State:
    """Without the optimisers, the episodes under way, and whatever counts or schedules steps."""
    of_episodes = keys.episode_keys(trainer)
    optimizers = [*optimizers_in(trainer)]
    return {
        key: tensor
        for key, tensor in state.items()
        if (_in_words(key) or _is_stream(key))
        and key not in of_episodes
        and not any(keys.is_within(key, path) for path in optimizers)
    }


def _fits(saved: State, optimizer: Optimizer) -> bool:
    """Moments are numbered, not named, so they fit only the very same list of parameters."""
    shapes = {name: x.shape for name, x in saved.items()}
    return shapes == {name: x.shape for name, x in optimizer.state_dict().items()}


def _is_stream(key: str) -> bool:
    return key.rpartition(".")[2] == keys.STREAM_POSITION


def _in_words(key: str) -> str | None:
    """None for what is never taken over."""
    if keys.is_within(key, keys.COORDINATOR):
        return "the coordinator's state"
    parsed = LearnerKey.parse(key)
    if parsed is None or parsed.part in _NEVER_TAKEN:
        return None
    for (part, module), words in _PARTS.items():
        if parsed.part == part and (module is None or module in parsed.rest):
            return words
    return f"the learner's {parsed.part}"


def _parts_in(some_keys: Iterable[str]) -> list[str]:
    found = {_in_words(key) or "" for key in some_keys if not _is_stream(key)}
    known = [words for words in _PARTS.values() if words in found]
    return known + sorted(found - set(known))


def _describe(taken: list[str], afresh: list[str], behind: list[str]) -> str:
    lists = {
        "Taken": [part for part in taken if part not in afresh],
        "New": afresh,
        "Left behind": [part for part in behind if part not in afresh],
    }
    sentences = (f"{label}: {', '.join(parts)}." for label, parts in lists.items() if parts)
    return " ".join(["These runs start from only a part of the others.", *sentences])


def _differences(before: Settings | None, now: Settings, names: Iterable[str]) -> str:
    old = vars(before or now)
    new = vars(now)
    return ", and ".join(
        f"it was trained with {name} {spell(old[name])}, not {spell(new[name])}"
        for name in names
        if name in old and name in new and old[name] != new[name]
    )
