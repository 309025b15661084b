"""`predict` names what is wrong with an input, and reshapes nothing in silence."""

from functools import cache

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete

from helpers import Sampled, make_trainer
from seedbed import UsageError
from seedbed.agents.saving.trained_policy import TrainedPolicy
from seedbed.marl.team_policy import TeamPolicy
from team_helpers import Lives

SPACES = {
    "vector": (Box(-1, 1, (4,)), Discrete(4), {}),
    "memory": (Box(-1, 1, (4,)), Discrete(4), {"memory_size": 6}),
    "real": (Box(-1, 1, (4,)), Box(-1, 1, (2,)), {}),
    "unmasked": (Box(-1, 1, (4,)), Discrete(4), {"use_masks": False}),
    "choices": (Box(-1, 1, (4,)), spaces.MultiDiscrete([2, 2]), {}),
    "image": (Box(0, 255, (3, 6, 8), np.uint8), Discrete(4), {}),
    "dict": (spaces.Dict(a=Box(-1, 1, (2,)), n=Discrete(3)), Discrete(4), {}),
}
ONE, TWO = np.zeros(4), np.zeros((2, 4))


def policies_of(env, algorithm="ppo", **settings):
    trainer = make_trainer(env, algorithm, fused=False, **settings)
    return [
        TrainedPolicy(learner.policy.requires_grad_(False), learner.group, 0, seed=0)
        for learner in trainer.learners
    ]


@cache
def policy(kind):
    observations, actions, settings = SPACES[kind]
    return policies_of(lambda: Sampled(observations, actions), **settings)[0]


@pytest.mark.parametrize(
    ("kind", "observation", "more", "text"),
    [
        (
            "vector",
            np.zeros((2, 2)),
            {},
            r"shape \(4,\), or a batch of them, but got shape \(2, 2\)",
        ),
        ("vector", np.zeros(8), {}, r"got shape \(8,\)"),
        ("vector", (ONE, {}), {}, r"the pair \(observation, info\)"),
        ("vector", {"a": ONE}, {}, r"it is a dict with the keys \['a'\]"),
        ("vector", ["1", "2", "3", "4"], {}, "must be an array of numbers"),
        ("vector", None, {}, "it is None"),
        ("vector", torch.zeros(4, requires_grad=True), {}, "requires grad"),
        ("vector", ONE + np.nan, {}, "NaN"),
        ("vector", np.zeros((0, 4)), {}, "empty batch"),
        ("image", np.zeros((6, 8, 3)), {}, "axes in another order"),
        ("image", np.zeros(3 * 6 * 8), {}, r"got shape \(144,\)"),
        ("dict", {"a": ONE[:2], "m": 0}, {}, r"lacks the entry 'n': .* keys \['a', 'm'\]"),
        ("dict", ONE, {}, "lacks the entry 'a': it is an array"),
        ("dict", {"a": ONE, "n": 0}, {}, r"observation\['a'\] of shape \(2,\)"),
        ("dict", {"a": ONE[:2], "n": 0.5}, {}, r"observation\['n'\] is outside"),
        ("dict", {"a": TWO[:, :2], "n": 0}, {}, r"batch of 2 and observation\['n'\] is a single"),
        ("memory", TWO, {"state": np.zeros((1, 6))}, r"shape \(2, 6\)"),
        ("memory", TWO, {"state": np.zeros((6, 2))}, r"shape \(2, 6\)"),
        ("memory", ONE, {"state": (np.zeros((1, 1, 6)),) * 2}, r"shape \(2, 1, 1, 6\)"),
        ("memory", TWO, {"episode_start": [True] * 3}, r"shape \(2,\) for a batch of 2"),
        ("memory", ONE, {"episode_start": "no"}, "must hold True or False"),
        ("vector", ONE, {"action_masks": np.ones((2, 3))}, r"shape \(4,\) for a single"),
        ("vector", TWO, {"action_masks": np.ones((4, 2))}, r"shape \(2, 4\) for a batch"),
        ("vector", TWO, {"action_masks": np.ones(8)}, r"shape \(2, 4\) for a batch"),
        ("vector", ONE, {"action_masks": {"a": 1}}, "array of flags"),
        ("vector", ONE, {"action_masks": [0, 0, 0, 0]}, "allows no action"),
        ("vector", ONE, {"action_masks": [0, 0, -np.inf, 0]}, "1 for a legal action"),
        ("real", ONE, {"action_masks": [1, 1]}, "not discrete"),
    ],
)
def test_a_wrong_input_is_named(kind, observation, more, text):
    with pytest.raises(UsageError, match=text):
        policy(kind).predict(observation, **more)


@pytest.mark.parametrize(
    ("kind", "observation", "more", "text"),
    [
        ("dict", {"a": ONE[:2], "n": 0, "x": 1}, {}, r"holds \['x'\]"),
        ("image", np.full((3, 6, 8), 0.5), {}, "pixels of 0 to 255"),
        ("vector", ONE, {"state": True}, "this policy has no memory"),
        ("unmasked", ONE, {"action_masks": [1, 0, 0, 0]}, "is ignored"),
        ("vector", TWO, {"action_masks": [[1, 0, 0, 0], [0, 0, 0, 0]]}, "not legal"),
    ],
)
def test_a_doubtful_input_draws_a_warning(kind, observation, more, text):
    with pytest.warns(UserWarning, match=text):
        policy(kind).predict(observation, **more)


def test_a_tuple_of_masks_may_be_by_env_or_by_choice():
    by_env = (np.array([0, 0, 1, 0]), np.array([0, 1, 0, 0]))
    assert policy("vector").predict(TWO, action_masks=by_env)[0].tolist() == [2, 1]
    by_choice = (np.array([[0, 1], [0, 1]]), np.array([[1, 0], [0, 1]]))
    assert policy("choices").predict(TWO, action_masks=by_choice)[0].tolist() == [[1, 0], [1, 1]]
    assert policy("choices").predict(ONE, action_masks=[[0, 1], [1, 0]])[0].tolist() == [1, 0]


def test_numbers_may_come_as_objects():
    row = np.array([0.5, True, 2, -1.0], object)
    found, expected = (
        policy("real").predict(x, deterministic=True) for x in (row, [0.5, 1, 2, -1])
    )
    assert found[0].tolist() == expected[0].tolist()


def test_a_mask_may_have_the_shape_of_a_board():
    boards = np.array([[[0, 0], [1, 0]], [[0, 1], [0, 0]]])
    assert policy("vector").predict(TWO, action_masks=boards)[0].tolist() == [2, 1]
    assert policy("vector").predict(ONE, action_masks=boards[0])[0] == 2


def test_only_the_envs_that_start_an_episode_forget():
    past, predict = np.ones((2, 6)), policy("memory").predict
    memory = predict(TWO + 1, past, [True, False])[1]
    np.testing.assert_allclose(memory[0], predict(ONE + 1)[1][0], atol=1e-6)
    np.testing.assert_allclose(memory[1], predict(ONE + 1, past[1])[1][0], atol=1e-6)
    np.testing.assert_allclose(predict(TWO + 1, past, [True])[1], predict(TWO + 1)[1])


@cache
def team():
    both = policies_of(lambda: Lives({"a": [(1, 3)], "b": [(1, 3)]}), "ippo", memory_size=2)
    return TeamPolicy(dict(zip("ab", both, strict=True)))


@pytest.mark.parametrize(
    ("observation", "more", "text"),
    [
        ([[0.0]], {}, "takes observations by agent"),
        ({"c": [0.0]}, {}, "In the observations: Unknown agent 'c'"),
        ({"b": [0.0, 0.0]}, {}, r"For b: Expected an observation of shape \(1,\)"),
        ({"a": [0.0]}, {"state": np.zeros((2, 2))}, "takes state by agent"),
        ({"a": [0.0]}, {"action_masks": np.ones(2)}, "takes action_masks by agent"),
        ({"a": [0.0]}, {"action_masks": {"c": [1, 0]}}, "In the action_masks: Unknown agent"),
        ({"a": [0.0]}, {"episode_start": [True, False]}, "For a: episode_start"),
    ],
)
def test_a_teams_wrong_input_is_named(observation, more, text):
    with pytest.raises(UsageError, match=text):
        team().predict(observation, **more)


def test_a_team_forgets_by_agent_and_while_waiting():
    seen, past = {"a": [1.0], "b": [1.0]}, dict.fromkeys("ab", np.ones((1, 2)))
    fresh, going_on = team().predict(seen)[1], team().predict(seen, past)[1]
    memory = team().predict(seen, past, {"a": True, "b": False})[1]
    assert (memory["a"] == fresh["a"]).all() and (memory["b"] == going_on["b"]).all()
    assert (fresh["b"] != going_on["b"]).all()
    assert not team().predict({"a": [1.0]}, past, np.array([True]))[1]["b"].any()
