"""The ids of multi-agent envs. Their libraries are imported only to build one."""

import importlib
import importlib.util
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from seedbed.envs.errors import UsageError, missing_extra

VMAS = "vmas/"
_FAMILIES = ("atari", "butterfly", "classic", "mpe", "sisl")


def among(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is meant. Its family and version may be left out."""
    family, _, short = re.sub(r"-v(\d+)$", r"_v\1", name).rpartition("/")

    def fits(known: str) -> bool:
        known_family, _, known_short = known.rpartition("/")
        is_named = short in (known_short, re.sub(r"_v\d+$", "", known_short))
        return is_named and family in ("", known_family or "mpe")

    return max(filter(fits, names), key=lambda known: (len(known), known), default=None)


def pettingzoo_specs() -> dict[str, Any]:
    """By id, in the parallel form where there is one."""
    try:
        pettingzoo = importlib.import_module("pettingzoo")
    except ImportError:
        return {}
    with suppress(ImportError):
        importlib.import_module("mpe2")  # registers its envs
    specs = pettingzoo.aec_registry | pettingzoo.parallel_registry
    return {re.sub(r"-v(\d+)$", r"_v\1", name): spec for name, spec in specs.items()}


def short_name(env_id: str) -> str:
    family, _, short = env_id.rpartition("/")
    return short if family in _FAMILIES else env_id


def team_factory(env_id: str) -> tuple[str, Callable[..., Any]] | None:
    """The env's usual name, and what makes it; None if no library of teams has the id."""
    if env_id.startswith(VMAS):
        if not importlib.util.find_spec("vmas"):
            raise missing_extra(env_id, "vmas")
        from seedbed.envs.adapters.vmas_env import scenario_factory

        return env_id, scenario_factory(env_id.removeprefix(VMAS))
    specs = pettingzoo_specs()
    if found := among(env_id, specs):
        return short_name(found), partial(_make, specs[found])
    if re.search(r"_v\d+$", env_id) and not specs:
        raise missing_extra(f"{env_id} looks like an id of PettingZoo's, which", "pettingzoo")
    return None


def _make(spec: Any, **kwargs: Any) -> Any:
    try:
        return spec.make(**kwargs)
    except AssertionError as error:  # how these envs check their arguments
        raise UsageError(f"{spec.id} refuses env_kwargs={kwargs}: {error}") from None
