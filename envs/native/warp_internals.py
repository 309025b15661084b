"""All that seedbed takes from Warp beyond its public interface."""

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
