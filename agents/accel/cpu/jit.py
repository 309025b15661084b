"""How the CPU kernels are compiled."""

from collections.abc import Callable
from typing import TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., object])

# Numba's names for the contiguous arrays that most kernels take.
FLOATS_2D = "f4[:, ::1]"
FLOATS_3D = "f4[:, :, ::1]"


def kernel(
    signature: str | list[str] | None = None, parallel: bool = False
) -> Callable[[Function], Function]:
    """Compile with numba. With a signature, that happens on import and is cached on disk."""
    return numba.njit(
        signature,
        cache=signature is not None,
        parallel=parallel,
        error_model="numpy",
        # Sums may be reordered, but NaN must survive: it is how a diverged run is noticed.
        fastmath={"contract", "reassoc"},
    )


def takes(*types: str) -> str:
    """The signature of a kernel with these arguments. It writes its results into some of them."""
    return f"void({', '.join(types)})"
