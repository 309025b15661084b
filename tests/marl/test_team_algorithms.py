"""The worked examples, the critic's inputs, and the independence of runs and of agents."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import seedbed
from helpers import QUICK, make_trainer, ppo_settings, trained, weights
from seedbed.agents.algorithms.d_ppo import D_PPO
from seedbed.agents.algorithms.spo import SPO
from seedbed.agents.models.distributions import Categorical
from seedbed.agents.on_policy.batch import Estimate
from seedbed.agents.ops.normalizers import ValueScaler
from seedbed.agents.settings.scalars import Scalars
from seedbed.marl.algorithms.decentralized_po import adapt_both_penalties, decentralized_objective
from team_helpers import Lives, first_estimate

TEAM_ALGORITHMS = ("ippo", "mappo", "decentralized-po")


def test_value_normalisation_on_the_worked_example():
    scaler = ValueScaler(1)
    for returns, expected in (
        ([-10, -20, -30], [1.224745, 0, -1.224745]),
        ([0, -10], [1.237176, 0.247432]),
    ):
        returns = torch.tensor([returns]).double()
        scaler.update(returns, None)
        assert scaler.standardize(returns)[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert scaler.restore(torch.zeros(1, 1).double()).item() == pytest.approx(-12.499962)


def test_advantages_are_in_the_returns_own_units():
    trainer = make_trainer(
        lambda: Lives({"a": [(1, 1)]}), "ippo", normalize_value=True, reward_scale=110
    )
    [learner] = trainer.learners
    learner.estimator.value = lambda obs, memory: obs[..., 0] * 0 + 0.5
    learner.estimator.value_scaler.update(torch.tensor([[90.0, 110.0]]), None)
    trainer.learners[0].update = lambda *_: None
    trainer.iterate()
    assert learner.batch.estimate.advantage.unique().tolist() == pytest.approx([5])


@pytest.mark.parametrize(("target", "expected"), [(1.0, 0.32), (20.2, 10 * (20 - 5))])
def test_the_clipped_huber_loss_on_the_worked_example(target, expected):
    trainer = trained(1, "simple_spread_v4", "ippo", huber_delta=10, clip_range_vf=0.2)
    [learner] = trainer.learners
    learner.estimator.value = lambda obs, memory: torch.tensor([[0.9]])
    estimate = Estimate(None, torch.zeros(1, 1), torch.tensor([[target]]))
    loss = learner.estimator.loss(replace(learner.batch, estimate=estimate), learner.scalars)
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize(("share", "loss"), [(1.0, -1.036722), (0.5, -0.436722)])
def test_the_decentralized_loss_on_the_worked_example(share, loss):
    old, new = (Categorical(torch.tensor([[p]]).log()) for p in ([0.5, 0.5], [0.6, 0.4]))
    one = torch.ones(1, 1)
    found = decentralized_objective(1.2 * one, one, new, old, share * one, one, one)
    assert -found.item() == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize(
    ("kl", "start", "expected"),
    [(0.020411, 1, (1, 2)), (1, 1e3, (1e3, 1e3)), (0, 1e-3, (1e-3, 1e-3))],
)
def test_each_penalty_adapts_on_its_own_within_bounds(kl, start, expected):
    scalars = Scalars([ppo_settings(kl_coef=start, root_kl_coef=start)])
    adapt_both_penalties(torch.tensor([[kl, 99.0]]), torch.tensor([[1.0, 0.0]]), scalars)
    assert (scalars.root_kl_coef.item(), scalars.kl_coef.item()) == pytest.approx(expected)


def test_with_one_agent_ippo_equals_ppo(tmp_path):
    for name in ("ppo", "ippo"):
        seedbed.train(name, "Pendulum-v1", seeds=2, out=name, workers=1, quiet=True, **QUICK)
    assert (tmp_path / "ppo/metrics.csv").read_bytes() == (
        tmp_path / "ippo/metrics.csv"
    ).read_bytes()


def test_a_pettingzoo_team_of_one_trains_exactly_as_a_gymnasium_env():
    from helpers import Script

    steps = [(1.0, 1.0, False, False), (2.0, 1.0, False, False), (3.0, 1.0, False, True)]
    settings = {"normalize_obs": True, "normalize_reward": True, "memory_size": 4}
    alone = trained(3, lambda: Script(steps), "ppo", **settings)
    team = trained(3, lambda: Lives({"a": [(1, 3)]}, timed_out=["a"]), "ippo", **settings)
    assert torch.equal(weights(alone), weights(team))


@pytest.mark.parametrize(
    ("critic_input", "expected"),
    [
        ("local", [1, 0, 1, 0]),
        ("concatenated", [1, 1, 1, 0, 1, 0]),
        ("state", [7, 0, 1, 0]),
        ("agent-specific", [7, 1, 0, 1, 0]),
    ],
)
def test_what_the_second_of_three_agents_critic_sees(critic_input, expected):
    def make():
        return Lives({f"a_{k}": [(1, 2)] for k in range(3)}, see=lambda t: 1, state=lambda t: 7)

    batch = first_estimate(make, 1, critic_input=critic_input).learners[0].batch
    seen = batch.obs if critic_input == "local" else batch.estimate.critic_obs
    assert seen[0, 1].tolist() == expected


def test_each_sample_pairs_its_own_envs_state_and_reward():
    numbers = iter(range(100))

    class Numbered(Lives):
        def __init__(self):
            self.number = next(numbers)
            super().__init__({f"a_{k}": [(1, 1)] for k in range(3)}, state=lambda t: self.number)

        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, dict.fromkeys(rewards, self.number), *rest

    trainer = first_estimate(Numbered, 5, "mappo", n_envs=2, seeds=range(7))
    estimate = trainer.learners[0].batch.estimate
    assert torch.equal(estimate.critic_obs[..., 0], estimate.target)
    assert len(estimate.target.unique()) == 14


class Motley(Lives):
    """Four agents with nothing in common. Each is paid for the right one of its legal actions."""

    SPACES = {  # noqa: RUF012
        "chooser": (Discrete(3), Discrete(3, start=-1)),
        "steerer": (Box(-1, 1, (2,), np.float64), Box(10, 20, (1,))),
        "juggler": (Box(0, 255, (5, 5, 1), np.uint8), MultiDiscrete([2, 3])),
        "masked": (Dict(x=Box(0, 1, (1,)), action_mask=Box(0, 1, (4,), np.int8)), Discrete(4)),
    }

    def __init__(self):
        super().__init__({agent: [(1, 1)] for agent in self.SPACES})

    def observation_space(self, agent):
        return self.SPACES[agent][0]

    def action_space(self, agent):
        return self.SPACES[agent][1]

    def view(self, agents):
        masked = {"x": np.zeros(1), "action_mask": np.int8([1, 0, 1, 0])}
        seen = (2, np.ones(2), np.zeros((5, 5, 1), np.uint8), masked)
        return dict(zip(self.SPACES, seen, strict=True)), {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        assert actions["masked"] in (0, 2)
        obs, _, *rest = super().step(actions)
        right = {"chooser": -1, "juggler": [1, 2], "masked": 2}
        rewards = {agent: np.array_equal(actions[agent], x) for agent, x in right.items()}
        return obs, rewards | {"steerer": -abs(actions["steerer"][0] - 17) / 5}, *rest


@pytest.mark.parametrize("algorithm", TEAM_ALGORITHMS)
def test_agents_with_different_spaces_each_learn_their_part(algorithm):
    sizes = {"n_envs": 4, "n_steps": 16, "steps": 1280, "learning_rate": 3e-3, "seeds": 1}
    result = seedbed.train(algorithm, Motley, quiet=True, log_std_init=-1.5, **sizes)
    actions, _ = result.policy(0).predict(Motley().reset()[0], deterministic=True)
    assert (actions["chooser"], list(actions["juggler"]), actions["masked"]) == (-1, [1, 2], 2)
    assert actions["steerer"] == pytest.approx([17], abs=0.7)


@pytest.mark.parametrize(
    ("share", "ids", "alike"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_only_agents_that_share_weights_and_see_no_id_must_act_alike(share, ids, alike):
    def make():
        return Lives({"a_0": [(1, 2)], "a_1": [(1, 2)]}, see=lambda t: 1)

    trainer = first_estimate(make, 1, share_weights=share, agent_ids=ids)
    logits = torch.cat([learner.rollout.dist.logits[0, 0, 0] for learner in trainer.learners])
    assert len(trainer.learners) == 2 - share and torch.equal(*logits) == alike


def test_an_agent_with_its_own_weights_is_untouched_by_the_scale_of_anothers_rewards():
    def paying(factor):
        class Paid(Lives):
            def step(self, actions):
                obs, _, *rest = super().step(actions)
                return obs, {"a_0": actions["a_0"], "a_1": factor * actions["a_1"]}, *rest

        return lambda: Paid({"a_0": [(1, 3)], "a_1": [(1, 3)]})

    small, large = (trained(3, paying(x), "decentralized-po").learners for x in (1, 1000))
    assert torch.equal(weights(small[0]), weights(large[0]))
    assert not torch.equal(weights(small[1]), weights(large[1]))


CASES = [
    ("ippo", "simple_tag_v4", {"normalize_obs": True}),
    ("mappo", "simple_speaker_listener_v4", {"normalize_value": True, "normalize_obs": True}),
    ("mappo", "simple_spread_v4", {"memory_size": 4, "env_kwargs": {"continuous_actions": True}}),
    ("decentralized-po", "RandomGame-v0", {}),
    ("ippo", "tictactoe_v3", {"normalize_value": True}),
    ("mappo", "vmas/simple_spread", {"env_kwargs": {"max_steps": 5}, "n_steps": 7}),
]


@pytest.mark.parametrize(("algorithm", "env", "settings"), CASES)
def test_a_poisoned_run_leaves_the_others_bit_identical(algorithm, env, settings):
    healthy, poisoned = (make_trainer(env, algorithm, (0, 1, 2), **settings) for _ in range(2))
    with torch.no_grad():
        poisoned.policies[-1].net.weights[1] = torch.nan
    for _ in range(2):
        healthy.iterate()
        poisoned.iterate()
    assert poisoned.health.alive.flatten().tolist() == [True, False, True]
    assert torch.equal(weights(healthy)[::2], weights(poisoned)[::2])


@pytest.mark.parametrize(("algorithm", "env", "settings"), CASES)
def test_a_seed_alone_in_plain_torch_agrees_with_it_in_a_fused_batch(algorithm, env, settings):
    batch = trained(2, env, algorithm, (3, 7, 5), precision="float64", **settings)
    alone = trained(2, env, algorithm, (7,), precision="float64", fused=False, **settings)
    torch.testing.assert_close(weights(alone), weights(batch)[1:2], rtol=0, atol=1e-6)


def own_objective(ratio, advantage):
    return ratio.tanh() * advantage


@pytest.mark.parametrize(
    "algorithm",
    [
        replace(seedbed.MAPPO, name="mine", objective=own_objective),
        replace(seedbed.MAPPO, name="spo", objective=SPO.objective),
        replace(seedbed.MAPPO, name="d-ppo", sampler=D_PPO.sampler),
    ],
)
def test_other_algorithms_parts_work_on_a_team_unchanged(algorithm):
    sizes = {"n_envs": 32, "n_steps": 30, "minibatch_size": 480, "gamma": 0, "steps": 9600}
    arguments = {"states": 2, "agents": 2, "actions": 3}
    trainer = trained(
        10, "RandomGame-v0", algorithm, env_kwargs=arguments, learning_rate=0.01, **sizes
    )
    row = trainer.metrics()
    assert row["share_of_optimum"][0] > 0.7
    assert (row["kept_fraction"][0] < 1) == (algorithm.name == "d-ppo")


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"critic_input": "state"}),
        ("simple_spread_v4", {"share_weights": False, "agent_ids": False}),
        ("simple_spread_v4", {"root_kl_coef": 2}),
        ("tictactoe_v3", {"death_masking": True}),
    ],
)
def test_a_setting_that_would_change_nothing_is_refused(env, settings):
    with pytest.raises(seedbed.UsageError, match=f"{list(settings)[-1]} would have no effect"):
        seedbed.train("ippo", env, **settings)
