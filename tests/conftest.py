import pytest
import torch


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in an empty folder, on one thread as a worker does."""
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
