import socket

import pytest


@pytest.fixture(autouse=True)
def only_loopback():
    """Ray and torchrun open ports, and Ray looks for cloud metadata, so they get no network."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Run these with `make test-cluster`, which leaves them only loopback.")
