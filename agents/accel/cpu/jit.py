"""How the CPU kernels are compiled."""

from collections.abc import Callable
from typing import TypeVar

import numba

from seedbed.agents.accel.cpu.intrinsics import WITHOUT_ALLOCATION, cache_on_disk

Function = TypeVar("Function", bound=Callable[..., object])

# Numba's names for the contiguous arrays that most kernels take.
FLOATS_1D = "f4[::1]"
FLOATS_2D = "f4[:, ::1]"
FLOATS_3D = "f4[:, :, ::1]"
INTEGERS = "i8[::1]"


def kernel(
    signature: str | list[str] | None = None,
    parallel: bool = False,
    inline: bool = False,
    in_order: bool = False,
) -> Callable[[Function], Function]:
    """Compile with numba. With a signature, that happens on import and is cached on disk.

    A kernel may not allocate an array. With `in_order`, its sums are added as they are written.
    """
    options = {
        "parallel": parallel,
        "forceinline": inline,
        "error_model": "numpy",
        # NaN must survive: it is how a diverged run is noticed.
        "fastmath": {"contract"} if in_order else {"contract", "reassoc"},
        # Only a kernel with a signature is called from Python. The wrappers take long to compile.
        "no_cpython_wrapper": signature is None,
        "no_cfunc_wrapper": True,
        **({} if parallel else WITHOUT_ALLOCATION),
    }

    def compile_kernel(function: Function) -> Function:
        dispatcher = numba.njit(**options)(function)
        if signature is not None:
            cache_on_disk(dispatcher)
            for types in [signature] if isinstance(signature, str) else signature:
                dispatcher.compile(types)
            dispatcher.disable_compile()
        return dispatcher

    return compile_kernel


def takes(*types: str) -> str:
    """The signature of a kernel with these arguments. It writes its results into some of them."""
    return f"void({', '.join(types)})"
