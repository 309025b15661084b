"""PettingZoo's and VMAS's own envs through their adapters."""

import numpy as np
import pettingzoo
import pytest
import torch
import vmas

from helpers import trained
from seedbed import UsageError
from seedbed.envs.check import check_env
from seedbed.envs.random_play import random_reply
from seedbed.envs.registry import find_env
from seedbed.envs.streams import env_seeds
from team_helpers import Lives


def test_tic_tac_toe_pays_what_the_game_itself_does():
    source, game = find_env("tictactoe_v3"), pettingzoo.make("aec", "classic/tictactoe_v3")
    env, rng, outcomes = source.make([0], 1, "test"), np.random.default_rng(0), set()
    step = env.reset()
    for _ in range(30):
        game.reset()
        paid = np.zeros(2)
        while not any(game.terminations.values()):
            seat = game.agents.index(game.agent_selection)
            assert step.active[0, 0].tolist() == [seat == 0, seat == 1]
            assert (step.obs[0, 0, seat].numpy() == game.last()[0]["observation"].ravel()).all()
            action = random_reply(source.spaces, step, [rng])
            game.step(int(action[0, 0, seat]))
            paid += env.step(action).reward[0, 0].numpy()
        assert step.over.all() and step.terminated.all()
        assert paid.tolist() == list(game.rewards.values())
        outcomes.add(paid[0])
    assert outcomes == {-1, 0, 1}


def test_an_aec_env_that_is_parallel_at_heart_steps_all_agents_at_once():
    assert find_env("mpe2.simple_spread_v4:env").spaces == find_env("simple_spread_v4").spaces


@pytest.mark.parametrize(
    ("name", "kwargs", "groups"),
    [
        ("knights_archers_zombies_v11", {"max_cycles": 10}, ["archer", "knight"]),
        ("sisl/pursuit_v6", {"max_cycles": 10, "n_pursuers": 2, "n_evaders": 3}, ["pursuer"]),
        ("multiwalker", {"max_cycles": 10}, ["walker"]),
        ("simple_world_comm_v3", {"max_cycles": 10}, ["leadadversary", "adversary", "agent"]),
        ("vmas/simple_speaker_listener", {"max_steps": 10}, ["speaker", "listener"]),
        ("vmas/balance", {"max_steps": 10, "continuous_actions": False}, ["agent"]),
    ],
)
def test_a_librarys_env_trains(name, kwargs, groups):
    trainer = trained(1, name, "mappo", env_kwargs=kwargs, n_envs=2, normalize_obs=True)
    assert [group.name for group in trainer.env.spaces.groups] == groups
    row = trainer.metrics()
    assert trainer.health.alive.all() and row["episodes"] == [2] and row["gradient_steps"][0] > 0


def test_an_env_that_has_no_state_after_its_end_still_serves_a_central_critic():
    trainer = trained(1, "multiwalker_v10", "mappo", n_envs=1, n_steps=128)
    row = trainer.metrics()
    assert row["episodes"][0] >= 1 and row["episode_return"][0] < -90  # a walker fell


def test_the_vmas_adapter_steps_as_vmas_does_and_keeps_the_final_observation():
    source = find_env("vmas/simple_spread", {"max_steps": 4})
    env, rng = source.make([5], 3, "test"), np.random.default_rng(0)
    real = vmas.make_env("simple_spread", 3, max_steps=4)
    step, obs = env.reset(), real.reset(seed=env_seeds([5], 1, "test")[0])
    for number in range(1, 10):
        assert torch.equal(step.obs[0], torch.stack(obs, 1))
        action = random_reply(source.spaces, step, [rng])
        env.step(action)
        obs, rewards, done, _ = real.step(list(action[0].unbind(1)))
        assert torch.equal(step.final_obs[0], torch.stack(obs, 1))
        assert torch.equal(step.reward[0], torch.stack(rewards, 1))
        assert step.truncated.all() == done.all() == (number % 4 == 0)
        obs = real.reset() if done.all() else obs


def test_vmas_resets_only_the_envs_that_have_ended():
    env = find_env("vmas/simple_spread", {"max_steps": 4}).make([0], 3, "test")
    env.reset()
    env._envs[0].steps[::2] = 3
    step = env.step(torch.zeros(1, 3, 3, 2))
    assert (step.obs != step.final_obs).flatten(2).any(2).tolist() == [[True, False, True]]


class Stray(Lives):
    def observation_space(self, agent):
        from gymnasium.spaces import Box

        return Box(0, 1, (1,))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: Stray({"a": [(1, 5)]}), "outside the space"),
        (
            lambda: Lives({"a": [(1, 5)]}, see=lambda t: np.nan if t == 3 else 0),
            "non-finite observation",
        ),
        (lambda: Lives({"a": [(1, 5)]}, see=lambda t: np.random.rand()), "ignored seed"),
        (lambda: Lives({"a": [(1, 999)], "b": [(1, 2)]}), "endless episode"),
    ],
)
def test_check_finds_a_teams_faults(make, problem):
    assert list(check_env(find_env(make), make, 20).problems) == [problem]


def test_check_reports_the_mean_return_per_agent():
    found = check_env(find_env(lambda: Lives({"a": [(1, 2)], "b": [(1, 5)]})), None, 20)
    assert not found.problems and found.returns == [3.5] * 16


def test_an_env_that_does_not_list_its_agents_is_refused():
    with pytest.raises(UsageError, match="must list its possible_agents"):
        find_env(lambda: Lives({}))
