"""While no optimiser steps, a kernel may rearrange a network's weights once for many passes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor

from seedbed.agents.accel.launching import listening_recorder, unrecorded
from seedbed.agents.accel.torch_internals import version_of


class _Derived(NamedTuple):
    weights: Sequence[Tensor]  # kept, so that no other tensor gets their addresses
    tensor: Tensor


_Key = tuple[object, ...]
_derived: ContextVar[dict[_Key, _Derived] | None] = ContextVar("derived", default=None)


@contextmanager
def holding_weights() -> Iterator[None]:
    """Promises that no optimiser steps within the block. It must lie within a phase."""
    token = _derived.set({})
    try:
        yield
    finally:
        _derived.reset(token)


def derived_from(weights: Sequence[Tensor], derive: Callable[[], Tensor]) -> Tensor:
    """`derive()`. While the weights are held, a recording computes it only once for them."""
    derived = _derived.get()
    # Code that is not recorded, such as a user's env, has made no promise about its weights.
    if derived is None or listening_recorder() is None:
        return derive()
    # The key names the recording, as a rerun would not renew a tensor derived outside it.
    with unrecorded() as recorder:
        key = (recorder, *((x.data_ptr(), x.shape, version_of(x)) for x in weights))
    if key not in derived:
        derived[key] = _Derived(weights, derive())
    return derived[key].tensor
