"""How the CPU kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(
    signature: str | list[str] | None = None, parallel: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile with numba. With a signature, that happens on import and is cached on disk."""
    return numba.njit(
        signature,
        cache=signature is not None,
        parallel=parallel,
        error_model="numpy",
        # Sums may be reordered, but NaN must survive: it is how a diverged run is noticed.
        fastmath={"contract", "reassoc"},
    )
