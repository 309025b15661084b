"""Spaces as plain data."""

import json
import math
from dataclasses import asdict

import pytest

from seedbed.envs.spaces import Choices, Continuous, Discrete, Field, Mixed, Observations, Spaces

BOX = Continuous((-1.0, -math.inf), (1.0, math.inf), (2,))
MIXED = Mixed((("move",), ("say",)), (BOX, Choices((3, 4), (0, 1), (2,))))


@pytest.mark.parametrize(
    ("actions", "n_reals", "action_size"),
    [(Discrete(5, start=1), 0, 1), (BOX, 2, 2), (MIXED, 2, 4)],
)
def test_every_action_space_counts_its_reals_and_stores_only_its_fields(
    actions, n_reals, action_size
):
    spaces = Spaces(Observations((Field((3,)),)), actions)
    assert (actions.n_reals, spaces.action_size) == (n_reals, action_size)
    assert actions.size == sum(actions.classes) + n_reals
    stored = json.dumps(asdict(spaces))
    assert "n_reals" not in stored
    assert Spaces.from_dict(json.loads(stored)) == spaces
