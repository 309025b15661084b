"""`@has_kernel` marks a function that the CPU's fast path replaces by one compiled kernel."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_thread = threading.local()


@contextmanager
def using_kernels() -> Iterator[None]:
    were_on = getattr(_thread, "are_on", False)
    _thread.are_on = True
    try:
        yield
    finally:
        _thread.are_on = were_on


def has_kernel(plain: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`plain` is the definition. Within `using_kernels`, its namesake in cpu/replacements.py runs.

    That one is handed `plain`, and falls back on it for tensors that it was not written for.
    """

    @wraps(plain)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if not getattr(_thread, "are_on", False):
            return plain(*args, **kwargs)
        # Imported this late so that a GPU run or a loaded policy does not need numba.
        replacements = import_module("seedbed.agents.accel.cpu.replacements")
        return getattr(replacements, plain.__name__)(plain, *args, **kwargs)

    return run
