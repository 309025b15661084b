"""Spare a process of seedbed's own the garbage collector's walks over torch's many objects.

While libraries are imported, and again at exit, Python searches all objects for cycles several
times and finds next to none. That is a large part of a short command. A user's program that calls
seedbed keeps its collector as it is.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_is_claimed = False


@contextmanager
def claiming() -> Iterator[None]:
    """For the imports with which a command or a worker begins, before any code of the user's.

    Their objects last as long as the process, so the collector leaves them out from then on.
    """
    global _is_claimed
    if "torch" in sys.modules:  # another program has been at work here
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
    gc.freeze()
    # A frozen object may come to hold a user's, such as an open file, which must still be closed.
    atexit.register(gc.unfreeze)
    _is_claimed = True


def is_claimed() -> bool:
    return _is_claimed


def skip_last_collection() -> None:
    """At exit, leave the objects in cycles to the operating system. Exit handlers still run.

    Their `__del__` is then not called, so this is only for a process that has run no user's code.
    """
    if _is_claimed:
        atexit.unregister(gc.unfreeze)
        atexit.register(gc.freeze)
