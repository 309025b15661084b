"""How fast this machine multiplies matrices, and how much of that training needs.

As a script it prints one core's best rate in FLOP/s.
"""

import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any

_SIZE = 1024  # of the square matrices
_TRIES = 30


def flops_per_step(settings: Mapping[str, Any], obs_size: int, action_size: int) -> int:
    """Matmul work per env step: one pass to collect, and three per epoch to learn."""
    nets = ((*settings["policy_layers"], action_size), (*settings["value_layers"], 1))
    one_pass = sum(2 * a * b for net in nets for a, b in itertools.pairwise((obs_size, *net)))
    return one_pass * (1 + 3 * settings["n_epochs"])


def best_rate() -> float:
    """The better of torch's and NumPy's BLAS, as either may be slow on some processors."""
    import numpy as np
    import torch

    array = np.ones((_SIZE, _SIZE), np.float32)
    tensor = torch.from_numpy(array)
    fastest = float("inf")
    for _ in range(_TRIES):
        fastest = min(fastest, _seconds(lambda: array @ array), _seconds(lambda: tensor @ tensor))
    return 2 * _SIZE**3 / fastest


def _seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


if __name__ == "__main__":
    print(best_rate())
