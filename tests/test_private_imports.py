"""Each library's private parts are used in one module, so that a new release breaks one place."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = [
    x for top in ("agents", "envs", "experiments", "marl") for x in (ROOT / top).rglob("*.py")
]


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (r"\btorch(\.\w+)*\._[A-Za-z]|\bop\._schema", "agents/accel/torch_internals.py"),
        (r"(from|import) (numba\.core|llvmlite)|@intrinsic", "agents/accel/cpu/intrinsics.py"),
        (r"\._cls\b|\b(wp|warp)\._[a-z]", "envs/native/warp_internals.py"),
        (
            r"\btensorboard\.(compat|backend|summary)|(from|import) tensorboard\b",
            "experiments/storage/tensorboard_internals.py",
        ),
    ],
)
def test_one_module_uses_them(pattern, home):
    users = [file for file in SOURCES if re.search(pattern, file.read_text())]
    assert users == [ROOT / home]
