"""One VMAS instance for all runs, against VMAS's own instance for one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import vmas
from vmas.scenarios.mpe.simple import Scenario as Simple
from vmas.simulator.core import Agent, Landmark, Line, Sphere, World

from seedbed import UsageError
from seedbed.envs.random_play import random_reply
from seedbed.envs.registry import find_env
from seedbed.envs.streams import env_seeds
from tensor_helpers import assert_same, of_run, played


def scenario_env(scenario, num_envs, device):
    return vmas.make_env(scenario(), num_envs, device, max_steps=3)


def find_scenario(scenario):
    return find_env(partial(scenario_env, scenario))


@pytest.mark.parametrize(
    "name",
    [
        "simple_spread",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("balance", "navigation", "dropout", "simple_crypto", "flocking")
        ),
    ],
)
def test_a_run_in_a_shared_instance_steps_and_resets_as_vmas_does(name):
    source = find_env(f"vmas/{name}", {"max_steps": 4})
    assert not source.loops_over_seeds and not source.notes
    env = source.make([2, 5, 7], 3, "test")
    rngs = [np.random.default_rng(run) for run in range(3)]
    real = vmas.make_env(name, 3, max_steps=4)
    step, obs = env.reset(), real.reset(seed=env_seeds([5], 1, "test")[0])
    [instance] = env._envs
    for number in range(14):
        if number == 4:  # from here on, this run's first env and another run end out of turn
            real.steps[0] = instance.steps[3] = 2
            instance.steps[:3] = 1
        action = random_reply(source.spaces, step, rngs)
        for agent, own in enumerate(obs):
            assert_same(step.obs[1, :, agent, : own.shape[1]], own.float(), 1e-4)
        env.step(action)
        obs, rewards, done, _ = real.step(list(action[1].unbind(1)))
        assert_same(step.reward[1], torch.stack(rewards, 1), 1e-4)
        assert torch.equal((step.terminated | step.truncated)[1, :, 0], done)
        if done.all():
            obs = real.reset()
        else:
            for index in done.nonzero().flatten().tolist():
                obs = real.reset_at(index)


class Wall(Simple):
    def make_world(self, batch_dim, device):
        world = World(batch_dim, device)
        world.add_agent(Agent("agent", shape=Sphere(0.1)))
        world.add_landmark(Landmark("wall", shape=Line(1.0)))
        return world


def test_a_line_pushes_beyond_its_circle_only_if_an_env_of_the_same_run_touches_it():
    def speeds(env, world, places):
        world.landmarks[0].set_pos(torch.zeros(2), None)
        world.agents[0].set_pos(torch.tensor([[x, 0.0] for x in places]), None)
        env()
        return world.agents[0].state.vel[:, 0]

    far, beyond, touching = 0.9, 0.603, 0.59
    expected = []
    for places in ([beyond, far], [beyond, touching]):
        real = scenario_env(Wall, 2, "cpu")
        expected.append(speeds(partial(real.step, [torch.zeros(2, 2)]), real.world, places))
    assert expected[0][0] == 0 < expected[1][0]

    env = find_scenario(Wall).make([0, 1], 2, "test")
    env.reset()
    [instance] = env._envs
    step = partial(env.step, torch.zeros(2, 2, 1, 2))
    ours = speeds(step, instance.world, [beyond, far, beyond, touching])
    assert_same(ours, torch.cat(expected), 1e-6)


def test_navigation_penalises_a_small_gap_only_if_agents_touch_in_the_same_run():
    def place(world, gaps):
        world.agents[0].set_pos(torch.zeros(2), None)
        world.agents[1].set_pos(torch.tensor([[0.2 + gap, 0.0] for gap in gaps]), None)

    penalties = []
    for gaps in ([0.003, 0.5], [0.003, -0.001]):
        real = vmas.make_env("navigation", 2, n_agents=2)
        place(real.world, gaps)
        real.scenario.reward(real.agents[0])
        penalties += real.agents[0].agent_collision_rew.tolist()
    assert penalties == [0, 0, -1, -1]

    [instance] = find_env("vmas/navigation", {"n_agents": 2}).make([0, 1], 2, "test")._envs
    place(instance.world, [0.003, 0.5, 0.003, -0.001])
    instance.scenario.reward(instance.agents[0])
    assert instance.agents[0].agent_collision_rew.tolist() == penalties


class Noisy(Simple):
    def reward(self, agent):
        return torch.rand(self.world.batch_dim)


class RareBranch(Simple):
    def reward(self, agent):
        return super().reward(agent) + (1 if (agent.state.pos > 50).any() else 0)


class RareChoice(Simple):
    def reward(self, agent):
        return torch.where((agent.state.pos > 50).any(), 1, super().reward(agent))


class UsesTheIndexsParity(Simple):
    def reward(self, agent):
        return torch.arange(self.world.batch_dim).float() % 2


class FaintStatistic(Simple):
    def reward(self, agent):
        return super().reward(agent) + 1e-5 * agent.state.pos[:, 0].cumsum(0)


class UsesTheIndex(Simple):
    def reward(self, agent):
        return torch.arange(self.world.batch_dim).float()


class Clock(Simple):
    def reset_world_at(self, env_index=None):
        super().reset_world_at(env_index)
        self.clock = 0

    def post_step(self):
        self.clock += 1


class DrawnOnce(Simple):
    def make_world(self, batch_dim, device):
        self.bonus = torch.rand(batch_dim)
        return super().make_world(batch_dim, device)


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        (Noisy, "its step draws random numbers"),
        (RareBranch, "decides by a value of the whole batch (test_vmas_sharing.py:"),
        (RareChoice, "decides by a value of the whole batch (test_vmas_sharing.py:"),
        (UsesTheIndexsParity, "would depend on its place"),
        (FaintStatistic, "would depend on the other seeds"),
        (UsesTheIndex, "would depend on its place"),
        (Clock, "a reset changes `clock` for all envs"),
        (DrawnOnce, "`bonus` is drawn as the instance is made"),
        ("vmas/simple_speaker_listener", "`goal_b`"),
    ],
)
def test_any_other_scenario_keeps_an_instance_for_each_run_and_says_why(scenario, cause):
    source = find_env(scenario) if isinstance(scenario, str) else find_scenario(scenario)
    [note] = source.notes
    assert source.loops_over_seeds and cause in note
    assert_same(of_run(played(source, [0, 1], 4), 1), of_run(played(source, [1], 4), 0))


class LateNoise(Simple):
    def make_world(self, batch_dim, device):
        self.count = 0
        return super().make_world(batch_dim, device)

    def reward(self, agent):
        self.count += 1
        return super().reward(agent) + (np.random.rand() if self.count > 20 else 0)


def test_a_draw_that_the_probe_has_missed_stops_training_and_names_a_remedy_that_works():
    with pytest.raises(
        UsageError, match="draws random numbers.*serves_all_seeds = False"
    ) as caught:
        played(find_scenario(LateNoise), [0, 1], 22)
    assert "seeds 0, 1, on its step 21" in caught.value.__notes__[0]

    def make(num_envs, device):
        env = scenario_env(LateNoise, num_envs, device)
        env.serves_all_seeds = False
        return env

    source = find_env(make)
    assert_same(of_run(played(source, [0, 1], 22), 1), of_run(played(source, [1], 22), 0))


@pytest.mark.parametrize("draws_in_step", [False, True])
def test_runs_do_not_share_the_global_generator_of_a_gpu(draws_in_step, monkeypatch):
    """A generator on the host stands in for it."""
    of_gpu = torch.Generator()
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "default_generators", (of_gpu,))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", of_gpu.manual_seed)

    class OnGpu(Simple):
        generator = None

        def reset_world_at(self, env_index=None):
            count = self.world.batch_dim if env_index is None else 1
            self.world.agents[0].set_pos(torch.rand(count, 2, generator=self.generator), env_index)

        def reward(self, agent):
            noise = (
                torch.rand(self.world.batch_dim, generator=self.generator) if draws_in_step else 0
            )
            return super().reward(agent) + noise

    source = find_scenario(OnGpu)
    assert source.loops_over_seeds == draws_in_step
    OnGpu.generator = of_gpu
    source = replace(source, make=partial(source.make, own_device="cuda:0"))
    before = of_gpu.get_state()
    in_batch = played(source, [0, 1], 7)
    assert_same(of_run(in_batch, 1), of_run(played(source, [1], 7), 0))
    assert not torch.equal(*in_batch["obs"]) and torch.equal(of_gpu.get_state(), before)
