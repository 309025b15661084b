"""All that seedbed takes from Warp beyond its public interface."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import warp as wp

from seedbed.envs.errors import UsageError

TESTED_VERSION = "1.20"


def array_ndim(struct: Any, name: str) -> int:
    """The number of axes that an instance of a `wp.struct` declares for one of its arrays."""
    try:
        return struct._cls.vars[name].type.ndim
    except (AttributeError, KeyError, TypeError):
        raise UsageError(
            f"seedbed's native envs read the layout of a struct from Warp's internals, which "
            f"Warp {wp.__version__} has changed. Install the version that was tested, with "
            f"pip install 'warp-lang=={TESTED_VERSION}.*', or use --backend gymnasium."
        ) from None


def cpu_call(launch: Any) -> Callable[[], object]:
    """Does what `launch.launch()` does on the CPU, with the kernel's arguments packed only once.

    Packing them takes longer than stepping a few envs. Another release of Warp packs them itself.
    """
    if not wp.__version__.startswith(f"{TESTED_VERSION}.") or launch.block_dim > 1:
        return launch.launch
    from warp._src.context import _build_cpu_args_structs

    arguments, _ = _build_cpu_args_structs(launch.kernel, launch.hooks, launch.params, False)
    return partial(launch.hooks.forward, ctypes.byref(launch.params[0]), ctypes.byref(arguments))
