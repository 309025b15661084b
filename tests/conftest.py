import os
import sys
from pathlib import Path

import pytest
import torch


def pytest_configure(config):
    """Except in tests/gpu, Triton interprets its kernels. It reads that when it is imported."""
    gpu_tests = Path(__file__).resolve().with_name("gpu")
    if not all(Path(arg).resolve().is_relative_to(gpu_tests) for arg in config.args):
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in an empty folder, on one thread as a worker does."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading a user's file adds its folder
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    torch.set_num_threads(1)
