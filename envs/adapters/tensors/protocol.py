"""The rules that a tensor env must keep, and the messages for one that does not."""

from collections.abc import Mapping, Sequence

from gymnasium.vector import AutoresetMode
from torch import Tensor

from seedbed.envs.adapters.sample import Sample
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Continuous, Discrete, Field, name_entry


def check_protocol(sample: Sample) -> None:
    env = sample.env
    first = sample.first_reset
    resets_late = getattr(env, "metadata", {}).get("autoreset_mode") == AutoresetMode.NEXT_STEP
    if not first.is_on_torch or not sample.is_resizable or resets_late:
        raise UsageError(
            f"{sample.name} is neither a Gymnasium vector env on NumPy arrays nor a tensor env, "
            "which takes num_envs, returns torch tensors and resets in the step that ends an "
            "episode."
        )
    state = env.state_dict() if hasattr(env, "state_dict") else {}
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise UsageError(f"The env's state_dict() may hold only tensors, unlike {name!r}.")
    if not isinstance(first.spaces.actions, Discrete | Continuous):
        raise UsageError("A tensor env's actions must be Discrete or a Box of floats.")
    if any(field.classes for field in first.spaces.observations.fields):
        raise UsageError("A tensor env's observations must be a Box, or a Dict or Tuple of them.")


def check_shape(part: Tensor, field: Field, n_envs: int) -> None:
    """Axes may be merged or of length 1, but a reshape must not mix up envs or pixels."""
    is_vector_by_env = len(field.shape) == 1 and part.shape[:1] == (n_envs,)
    if is_vector_by_env and part.numel() == n_envs * field.size:
        return
    expected = (n_envs, *field.shape)
    flattened = (n_envs, field.size)
    if _squeezed(part.shape) not in (_squeezed(expected), _squeezed(flattened)):
        raise UsageError(
            f"The {name_entry('observation', field.path)} of {n_envs} envs must have the "
            f"shape {expected}, not {tuple(part.shape)}."
        )


def check_state_by_env(state: Mapping[str, Tensor], n_envs: int) -> None:
    """A checkpoint is of one run, so the state of an env that serves all must divide by run."""
    for name, tensor in state.items():
        if tensor.shape[:1] != (n_envs,):
            raise UsageError(
                "The env serves all seeds, so each tensor of its state_dict() must have one row "
                f"for each env. With {n_envs} envs, {name!r} has the shape {tuple(tensor.shape)}."
            )


def check_saved_alike(was_shared: bool, is_shared: bool) -> None:
    """One instance for all seeds keeps its random numbers elsewhere than one for each does."""
    if was_shared != is_shared:
        raise UsageError(
            f"These runs were trained with serves_all_seeds = {was_shared}, and can only go on "
            "that way. To carry their networks over to the env as it is now, use --start-from."
        )


class UsualDraws:
    """Holds an env that serves all seeds to the same draws in every step, and in every reset.

    A draw moves every run's stream. If it depended on the state, such as on whether any episode
    has ended, then one run would decide which numbers another gets. Random play may never meet
    such a case, so training checks each step too.
    """

    def __init__(self) -> None:
        self._by_method: dict[str, list[str]] = {}

    def check(self, method: str, draws: list[str]) -> None:
        usual = self._by_method.setdefault(method, draws)
        if draws != usual:
            raise UsageError(
                f"The env serves all seeds, so every {method} must make the same draws from "
                f"`random`. One drew {_listed(usual)} and another {_listed(draws)}, so one seed's "
                "episodes would decide another's numbers. Draw whether or not an episode has "
                "ended, and choose with torch.where. Give the shape for one env, without num_envs."
            )


def _listed(draws: Sequence[str]) -> str:
    return " + ".join(draws) or "nothing"


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]
