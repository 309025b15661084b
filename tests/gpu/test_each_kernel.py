"""The tests of each Triton kernel against its definition, compiled and on a GPU."""

import runpy

import pytest
import torch

from helpers import ROOT

_SHARED = runpy.run_path(str(ROOT / "tests/agents/accel/gpu/test_gpu_kernels.py"))
del _SHARED["test_every_kernel_compiles_for_a_gpu"]
globals().update({name: x for name, x in _SHARED.items() if name.startswith("test_")})
seeded = _SHARED["seeded"]

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]
