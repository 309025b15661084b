"""How fast this machine multiplies matrices, and how much of that training needs.

As a script it prints one core's best rate in FLOP/s.
"""

import itertools
import time
from collections.abc import Mapping
from typing import Any


def flops_per_step(settings: Mapping[str, Any], obs_size: int, action_size: int) -> int:
    """Matmul work per env step: one pass to collect, and three per epoch to learn."""
    nets = ((*settings["policy_layers"], action_size), (*settings["value_layers"], 1))
    one_pass = sum(2 * a * b for net in nets for a, b in itertools.pairwise((obs_size, *net)))
    return one_pass * (1 + 3 * settings["n_epochs"])


def best_rate() -> float:
    """The better of torch's and NumPy's BLAS, as either may be slow on some processors."""
    import numpy as np
    import torch

    size, fastest = 1024, float("inf")
    array = np.ones((size, size), np.float32)
    matrices: list[Any] = [array, torch.from_numpy(array)]
    for matrix in matrices * 30:
        began = time.perf_counter()
        matrix @ matrix
        fastest = min(fastest, time.perf_counter() - began)
    return 2 * size**3 / fastest


if __name__ == "__main__":
    print(best_rate())
