"""Probe an env once in a command, however many of a study's cells or a search's trials use it."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # every command comes here, and not all of them need torch
    from seedbed.envs.source import EnvSource


class _Probed(NamedTuple):
    source: "EnvSource"
    modules: dict[str, ModuleType]  # all that were imported when the probe ended


_memory: ContextVar[dict[Hashable, _Probed] | None] = ContextVar("probed envs", default=None)


@contextmanager
def remembering_probes() -> Iterator[None]:
    """Within the block, `remembered` probes each env once."""
    token = _memory.set({})
    try:
        yield
    finally:
        _memory.reset(token)


def remembered(key: Hashable, probe: Callable[[], "EnvSource"]) -> "EnvSource":
    """What `probe` gave for this key in the enclosing `remembering_probes`, or gives now."""
    memory = _memory.get()
    if memory is None:
        return probe()
    if key not in memory or _has_imported_again(memory[key].modules):
        source = probe()
        memory[key] = _Probed(source, dict(sys.modules))
    return memory[key].source


def _has_imported_again(modules: dict[str, ModuleType]) -> bool:
    """An edit of the user's code takes effect only as its module is dropped and imported anew."""
    return any(sys.modules.get(name) is not module for name, module in modules.items())
