"""Contrastive PPO: worked examples, what must never leak, and learning."""

import copy
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import seedbed
from helpers import Sampled, cli, estimated, kernels_if, make_trainer, trained, weights
from seedbed.agents.models.distributions import Categorical, Gaussian
from seedbed.agents.ops.hindsight import hindsight_times
from seedbed.agents.ops.info_nce import info_nce
from seedbed.envs.registry import find_env

CASES = [
    (f"seedbed/{name}-v0", {"continuous_actions": continuous})
    for name in ("FourRooms", "TeamRoom")
    for continuous in (False, True)
]
every_case = pytest.mark.parametrize(("env", "kwargs"), CASES)
both_paths = pytest.mark.parametrize("fused", [True, False])
SMALL = {"policy_layers": (32,), "value_layers": (32,), "n_envs": 5, "n_steps": 13}
SMALL |= {"minibatch_size": 23}


def with_goals(goal, actions):
    space = Dict(observation=Box(0, 1), achieved_goal=goal, desired_goal=copy.deepcopy(goal))
    return lambda: Sampled(space, actions)


@both_paths
def test_the_critics_loss_of_the_worked_example(fused):
    phi, psi = torch.tensor([[[0.0, 0], [3, 0]]]), torch.tensor([[[0.0, 1], [3, 4]]])
    for coef, expected in ((0.0, 0.607715), (0.1, 1.048678)):
        with kernels_if(fused):
            loss = info_nce(phi, psi, torch.ones(1, 2), torch.tensor([[coef]]), "norm")
        assert loss.mean().item() == pytest.approx(expected, abs=2e-6)


@both_paths
@pytest.mark.parametrize("kind", ["norm", "squared"])
def test_loss_and_gradients_equal_cross_entropy_on_the_valid_samples(kind, fused):
    generator = torch.Generator().manual_seed(0)
    pair = [torch.randn(3, 37, 5, generator=generator).requires_grad_() for _ in range(2)]
    valid = (torch.rand(3, 37, generator=generator) < 0.7).float()
    valid[2] = 0
    with kernels_if(fused):
        ours = info_nce(*pair, valid, torch.full((3, 1), 0.3), kind) * valid
    theirs = []
    for run in range(2):
        distances = torch.cdist(*(x[run, valid[run] > 0].double() for x in pair))
        logits = -(distances.square() if kind == "squared" else distances)
        entropy = torch.nn.functional.cross_entropy(
            logits, torch.arange(len(logits)), reduction="none"
        )
        theirs.append(entropy + 0.3 * logits.logsumexp(1).square())
    expected = torch.cat(theirs).float()
    torch.testing.assert_close(ours[valid > 0], expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(loss.sum(), pair) for loss in (ours, expected))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-4)


@both_paths
def test_negatives_never_come_from_another_run(fused):
    generator = torch.Generator().manual_seed(0)
    phi, psi = torch.randn(2, 2, 9, 4, generator=generator)
    arguments = (torch.ones(2, 9), torch.full((2, 1), 0.1), "norm")
    with kernels_if(fused):
        before = info_nce(phi, psi, *arguments)
        psi[1] = phi[0]  # the hardest negatives that run 0 could meet
        after = info_nce(phi, psi, *arguments)
    assert torch.equal(before[0], after[0]) and not torch.equal(before[1], after[1])


def rigged(actions, phi, n_steps, **settings):
    """A learner and its rollout, with psi = 0.5 and phi a function of the encoded action."""
    trainer = make_trainer(
        with_goals(Box(0, 1), actions), "cppo", n_envs=1, n_steps=n_steps, fused=False, **settings
    )
    learner = estimated(trainer)
    learner.estimator.phi.forward = lambda x: phi(x[..., 2:])
    learner.estimator.psi.forward = lambda goal: torch.full_like(goal, 0.5)
    return learner, learner.rollout


def test_the_discrete_advantage_of_the_worked_example(monkeypatch):
    learner, rollout = rigged(Discrete(3), lambda a: 0.5 + a @ torch.tensor([[1.0], [2], [4]]), 3)
    dist = Categorical(torch.tensor([0.5, 0.3, 0.2]).log().expand(1, 3, 1, 1, 3))
    rollout = replace(rollout, dist=dist, action=torch.arange(3).view(1, 3, 1, 1))

    def advantage():
        return learner.estimator(rollout, learner.policy, learner.scalars).advantage.flatten()

    assert advantage().tolist() == pytest.approx([1.069045, 0.267261, -1.336306], abs=1e-5)
    monkeypatch.setattr("seedbed.agents.algorithms.cppo._standardized", lambda x, _: x)
    assert advantage().tolist() == pytest.approx([0.9, -0.1, -2.1], abs=1e-5)


def test_the_continuous_advantage_of_the_worked_example(monkeypatch):
    learner, rollout = rigged(Box(-3, 5), lambda a: a, 1, n_action_samples=4)
    zero, noises = torch.zeros(1, 1, 1, 1, 1), iter([-1.0, 0.0, 1.0, 2.0])
    rollout = replace(rollout, dist=Gaussian(zero, zero + np.log(0.5)), action=zero + 0.4)
    monkeypatch.setattr(Gaussian, "noise", lambda uniform: next(noises))
    monkeypatch.setattr("seedbed.agents.algorithms.cppo._standardized", lambda x, _: x)
    estimate = learner.estimator(rollout, learner.policy, learner.scalars)
    assert estimate.advantage.item() == pytest.approx(0.320347, abs=1e-5)
    assert learner.policy.head.to_env(rollout.action).item() == pytest.approx(1 + 4 * np.tanh(0.4))


@pytest.mark.parametrize(
    ("gamma", "own", "expected"),
    [
        (0.9, 1e-5, (0.000004, 0.369002, 0.332102, 0.298892)),
        (0.9, 1.0, (0.290782, 0.261704, 0.235534, 0.211980)),
        (1.0, 1.0, (0.25,) * 4),
        (0.0, 1e-5, (1, 0, 0, 0)),
    ],
)
def test_the_hindsight_law_of_the_worked_example(gamma, own, expected):
    count = 2**17
    ended = torch.zeros(1, 6, count, 1, dtype=torch.bool)
    ended[:, 3] = True
    evenly = ((torch.arange(count) + 0.5) / count).view(1, 1, -1, 1).expand_as(ended)
    with kernels_if(True):
        times = hindsight_times(ended, evenly, torch.tensor([[gamma]]), torch.tensor([[own]]))
    shares = times[0, 0].flatten().bincount(minlength=6) / count
    assert shares.tolist() == pytest.approx([*expected, 0, 0], abs=2e-5)


class Stamped(gymnasium.Env):
    """Its achieved goal is a number drawn for the episode, and the episode's step."""

    goal = Box(0, 100, (2,))
    observation_space = Dict(achieved_goal=goal, desired_goal=goal)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stamp = np.float32([self.np_random.random(), 0])
        return {"achieved_goal": self.stamp, "desired_goal": 0 * self.stamp}, {}

    def step(self, action):
        self.stamp = self.stamp + np.float32([0, 1])
        obs = {"achieved_goal": self.stamp, "desired_goal": 0 * self.stamp}
        return obs, 0.0, *(self.np_random.random(2) < 0.1), {}


@both_paths
def test_hindsight_goals_lie_ahead_in_their_own_episode_and_run(fused):
    trainer = make_trainer(Stamped, "cppo", (0, 1, 2), fused=fused, **SMALL)
    for _ in range(4):
        batch = estimated(trainer).batch
        goal = batch.estimate.notes["goal"]
        assert len(batch.obs[..., 0].unique()) > 30
        assert torch.equal(goal[..., 0], batch.obs[..., 0])
        ahead = goal[..., 1] - batch.obs[..., 1]
        assert ahead.min() == 1 and ahead.max() > 4


@every_case
def test_scrambled_rewards_leave_the_weights_bit_identical(env, kwargs):
    def train(algorithm, scrambled):
        made = find_env(env, kwargs).make((0, 1), 5, "train")
        step, generator = made.step, torch.Generator().manual_seed(0)
        if scrambled:
            made.step = lambda action: step(action).reward.normal_(generator=generator)
        return weights(trained(3, made, algorithm, (0, 1), **SMALL))

    assert torch.equal(train("cppo", False), train("cppo", True))
    assert not torch.equal(train("ppo", False), train("ppo", True))


@every_case
def test_runs_are_independent_and_the_fast_path_agrees_with_plain_torch(env, kwargs):
    def train(seeds, rates, **settings):
        per_run = {"learning_rate": rates}
        return weights(trained(2, env, "cppo", seeds, per_run, kwargs, **SMALL | settings))

    usual = train((7, 3), (1e-3, 1e-3))
    assert torch.equal(usual[0], train((7, 3), (1e-3, torch.nan))[0])
    torch.testing.assert_close(usual[1], train((3,), (1e-3,), fused=False)[0], atol=1e-4, rtol=0)


@every_case
def test_the_first_ratio_is_one(env, kwargs):
    trainer = trained(1, env, "cppo", env_kwargs=kwargs, **SMALL | {"minibatch_size": None})
    assert trainer.metrics()["max_ratio_deviation"][0] < 1e-5


@pytest.mark.parametrize(
    ("goal", "actions"),
    [
        (MultiDiscrete([2, 3]), Tuple([MultiDiscrete([2, 3]), Box(-np.inf, np.inf)])),
        (Box(0, 255, (6, 6, 1), np.uint8), Discrete(2, start=-1)),
        (Dict(a=Box(0, 1, (2,), np.float64), b=Discrete(2)), Box(0, 1, (2, 2))),
    ],
)
def test_any_goal_and_action_space_trains(goal, actions):
    settings = SMALL | {"normalize_obs": True, "memory_size": 4}
    before = make_trainer(with_goals(goal, actions), "cppo", **settings)
    after = trained(2, with_goals(goal, actions), "cppo", **settings)
    assert after.health.alive.all()
    for old, new in zip(before.parameters(), after.parameters(), strict=True):
        assert not old.numel() or not torch.equal(old, new)


def test_with_normalised_observations_a_target_that_is_reached_equals_its_hindsight_goal():
    space = Dict(achieved_goal=Box(0, 1), desired_goal=Box(5, 9))
    learner = estimated(
        make_trainer(lambda: Sampled(space, Discrete(2)), "cppo", normalize_obs=True, **SMALL)
    )
    seen, raw = [], torch.full((1, 1, 2), 0.3)
    learner.estimator.psi.forward = seen.append
    learner.estimator.q_function(raw, raw, learner.policy)
    assert seen[0].item() == learner.policy.prepare(raw)[0, 0, 0].item()


def test_an_env_without_goals_is_told_what_to_add(capsys):
    status, _, err = cli(capsys, "train", "cppo", "CartPole-v1")
    assert status == 2 and "'achieved_goal'" in err and "'desired_goal'" in err
    space = Dict(achieved_goal=Box(0, 1), desired_goal=Box(0, 1, (2,)))
    with pytest.raises(seedbed.UsageError, match="the same space"):
        seedbed.train("cppo", lambda: Sampled(space, Discrete(2)))
    with pytest.raises(seedbed.UsageError, match="gae_lambda would have no effect"):
        seedbed.train("cppo", "seedbed/FourRooms-v0", gae_lambda=0.5)
    with pytest.raises(seedbed.UsageError, match="energy would have no effect"):
        seedbed.train("ppo", "seedbed/FourRooms-v0", energy="squared")


def test_it_learns_the_room_and_its_distances_then_evaluates_and_films(capsys):
    settings = {"steps": 60_000, "n_envs": 32, "n_eval_episodes": 100, "n_logs": 5, "workers": 1}
    result = seedbed.train("cppo", "seedbed/EmptyRoom-v0", seeds=1, out="room", **settings)
    assert result.runs[0]["eval_success"] > 0.9
    assert result.metrics["contrastive_accuracy"].iloc[-1] > 0.1
    assert (result.path / "success.png").exists()
    status, out, _ = cli(capsys, "eval", "room")
    assert status == 0 and f"{result.runs[0]['eval_success']:.3g}" in out.split("- success")[1]
    assert cli(capsys, "record", "room", "--out", "room.gif")[0] == 0
    assert cli(capsys, "plot", "room", "--kind", "distances", "--out", "map.png")[0] == 0
    table = np.genfromtxt("map.csv", delimiter=",", names=True)
    assert np.corrcoef(table["mean"], table["shortest_path"])[0, 1] > 0.6
    obs = {"achieved_goal": [4, 0], "desired_goal": [4, 8], "observation": [0, 0, 1, 0]}
    assert result.policy().predict(obs, deterministic=True)[0] == 3


def test_gymnasium_robotics_point_maze_trains_and_reports_success():
    source = find_env("PointMaze_UMaze-v3", {"continuing_task": False, "max_episode_steps": 9})
    assert source.spaces.signals == ("success",)
    trainer = trained(2, source.make([0], 5, "train"), "cppo", **SMALL)
    assert trainer.health.alive.all() and trainer.metrics()["episode_success"][0] < 0.5
