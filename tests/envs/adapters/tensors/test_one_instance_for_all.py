"""A tensor env that serves all seeds."""

from pathlib import Path

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.utils._python_dispatch import TorchDispatchMode

import seedbed
from helpers import QUICK, trained, weights
from seedbed.envs.check import check_env
from seedbed.envs.registry import find_env
from seedbed.envs.streams import EnvRandom, skipping
from seedbed.experiments.benchmarks.tensor_reach import TensorReach
from tensor_helpers import InPlace, Rebinding, assert_same, of_run, played


@pytest.mark.parametrize("continuous", [False, True])
def test_a_seed_meets_what_it_does_in_an_instance_of_its_own(continuous):
    shared, apart = (
        find_env(TensorReach, {"continuous": continuous, "serves_all_seeds": x})
        for x in (True, False)
    )
    ours = played(shared, [5, 0, 9], 45)
    assert_same(ours, played(apart, [5, 0, 9], 45))
    assert_same(of_run(ours, 2), of_run(played(shared, [9], 45), 0))
    assert all(ours[name].any() for name in ("terminated", "truncated", "success", "cost"))
    assert (shared.loops_over_seeds, apart.loops_over_seeds) == (False, True)


@pytest.mark.parametrize(
    ("env", "backend", "loops"),
    [
        ("CartPole-v1", "native", False),
        ("CartPole-v1", "gymnasium", True),
        ("InvertedPendulum-v5", "mujoco", False),
    ],
)
def test_every_source_says_whether_it_loops_over_seeds(env, backend, loops):
    assert find_env(env, backend=backend).loops_over_seeds == loops


class Counting(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += not op.is_view
        return op(*args, **kwargs or {})


def test_a_step_takes_as_many_operations_for_32_seeds_as_for_one():
    source, counts = find_env(InPlace), []
    for n_runs in (1, 32):
        env = source.make(range(n_runs), 3, "train")
        env.reset()
        with Counting() as counting:
            env.step(torch.zeros(n_runs, 3, 1, 1))
        counts.append(counting.count)
    assert counts[0] == counts[1]


def test_draws_have_a_row_for_each_env_and_their_distribution():
    random = EnvRandom([1, 2], 5000, "cpu")
    uniform, normal = random.uniform(), random.normal(2, 3)
    assert (uniform.shape, normal.shape) == ((10_000,), (10_000, 2, 3))
    moments = [uniform.mean(), uniform.var(), normal.mean(), normal.var()]
    assert moments == pytest.approx([1 / 2, 1 / 12, 0, 1], abs=0.02)
    assert torch.equal(uniform[5000:], EnvRandom([2], 5000, "cpu").uniform())


def test_evaluation_and_other_ranks_get_episodes_of_their_own():
    source = find_env(InPlace)
    purposes = ("train", "evaluation", skipping("train", 4))
    starts = torch.cat([source.make([0, 1], 8, x).reset().obs.flatten() for x in purposes])
    assert len(starts.unique()) == 48


class GlobalGenerator(InPlace):
    def starts(self, ended):
        return torch.rand(self.num_envs, 1)


class OneGenerator(InPlace):
    def reset(self, random):
        self.generator = torch.Generator().manual_seed(0)
        return super().reset(random)

    def starts(self, ended):
        return torch.rand(self.num_envs, 1, generator=self.generator)


class FaintStatistic(InPlace):
    def pay(self, x):
        return x - 1e-5 * x.mean()


class DrawsIfAnyEnded(InPlace):
    def starts(self, ended):
        return self.random.normal(1) if ended.any() else self.x


class DrawsUntilAllFit(InPlace):
    def reset(self, random):
        while (random.uniform() < 0.2).any():
            pass
        return super().reset(random)


class UsesTheIndex(InPlace):
    def pay(self, x):
        return x + torch.arange(self.num_envs)


class UsesTheIndexsParity(InPlace):
    def pay(self, x):
        return x + torch.arange(self.num_envs) % 2


class CountsAllSteps(InPlace):
    n_steps = 0

    def pay(self, x):
        self.n_steps += self.num_envs
        return x * (1 + self.n_steps / 1e9)


class FollowsItsMeanReward(InPlace):
    level = torch.zeros(())

    def pay(self, x):
        self.level = 0.999 * self.level + 0.001 * x.mean()
        return torch.where(self.level > 50, 2 * x, x)


class ForgetsToSaySo(InPlace):
    serves_all_seeds = False


class OneClock(InPlace):
    def state_dict(self):
        return {"x": self.x, "table": torch.zeros(5)}


class TakesASeed(Rebinding):
    serves_all_seeds = True


class DrawsATuple(InPlace):
    def reset(self, random):
        return random.uniform((self.num_envs, 1)), {}


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (GlobalGenerator, "another source of chance"),
        (OneGenerator, "its place in the batch.*one generator for all"),
        (FaintStatistic, "other seeds in its batch, from step 1 on.*statistic"),
        (
            DrawsIfAnyEnded,
            r"every step must make the same draws.*(normal\(1\).*nothing|nothing.*n)",
        ),
        (DrawsUntilAllFit, "every reset must make the same draws"),
        (UsesTheIndex, "its place in the batch.*index"),
        (UsesTheIndexsParity, "its place in the batch.*index"),
        (CountsAllSteps, "`n_steps` is one number for all envs"),
        (FollowsItsMeanReward, "`level` is one number for all envs"),
        (ForgetsToSaySo, "must set serves_all_seeds = True"),
        (OneClock, r"one row for each env. With 7 envs, 'table' has the shape \(5,\)"),
        (TakesASeed, "its reset must take `random`"),
        (DrawsATuple, r"positive integers.*has called uniform\(\(3, 1\)\)"),
    ],
)
def test_an_env_that_would_couple_seeds_is_refused_with_the_cause(env, cause):
    with pytest.raises(seedbed.UsageError, match=cause):
        find_env(env)


@pytest.mark.parametrize("extreme", [torch.max, torch.min])
@pytest.mark.parametrize("column", range(3))
def test_the_seed_that_holds_the_batchs_extreme_does_not_hide_its_use(extreme, column):
    class Scaled(InPlace):
        def reset(self, random):
            self.scales = extreme(random.uniform(3)[:, column]).expand(self.num_envs)
            return super().reset(random)

        def pay(self, x):
            return x / self.scales

    with pytest.raises(seedbed.UsageError, match="fails the check"):
        find_env(Scaled)


def test_one_coupled_value_in_a_large_observation_is_found():
    class Wide(InPlace):
        single_observation_space = Box(-99, 99, (3001,))

        def reset(self, random):
            return self.widen(super().reset(random)[0]), {}

        def step(self, action):
            obs, *rest, _ = super().step(action)
            return self.widen(obs), *rest, {}

        def widen(self, x):
            return torch.cat([x.expand(-1, 3000), x - x.mean()], 1)

    with pytest.raises(seedbed.UsageError, match="other seeds in its batch, from the reset on"):
        find_env(Wide)


def test_rounding_by_the_size_of_the_batch_is_not_taken_for_coupling():
    class Chaotic(InPlace):
        def reset(self, random):
            self.y = random.uniform().double() * (1 - 1e-15 * self.num_envs)
            return super().reset(random)

        def pay(self, x):
            self.y = 4 * self.y * (1 - self.y)
            return self.y

    source = find_env(Chaotic)
    alone, in_batch = played(source, [1], 70), played(source, [1, 2], 70)
    assert (alone["reward"][0] - in_batch["reward"][0]).abs().max() > 0.1
    assert not check_env(source, None, 100).problems


class Late(InPlace):
    """Goes wrong only after more steps than a probe takes."""

    def __init__(self, num_envs, device, fault):
        super().__init__(num_envs, device)
        self.fault, self.count = fault, 0

    def pay(self, x):
        self.count += 1
        return self.fault(self, x) if self.count > 205 else x


def test_check_finds_coupling_that_comes_too_late_for_the_probe():
    source = find_env(Late, {"fault": lambda env, x: x - x.mean()})
    [(kind, text)] = check_env(source, None, 210).problems.items()
    assert kind == "coupled seeds" and "from step 206 on" in text


def test_training_stops_at_an_unusual_draw_and_names_the_seeds():
    source = find_env(Late, {"fault": lambda env, x: env.random.uniform()})
    with pytest.raises(seedbed.UsageError, match="same draws") as caught:
        played(source, [3, 8], 210)
    assert caught.value.__notes__ == [
        "Raised by the env that holds 4 envs for each of the seeds 3, 8, on its step 206."
    ]


def test_each_run_obeys_its_own_masks_and_an_empty_one_names_its_seed():
    class Masked(InPlace):
        single_action_space, stuck = Discrete(2), slice(0)

        def step(self, action):
            return super().step(action[:, None] - 0.5)

        def action_masks(self):
            mask = torch.cat([self.x > 0, self.x <= 0], 1)
            mask[self.stuck] = False
            return mask

    source = find_env(Masked)
    rollout = trained(1, source, seeds=(4, 6), fused=False).learners[0].rollout
    assert torch.equal(rollout.action.flatten(), (rollout.obs <= 0).long().flatten())
    Masked.stuck = slice(5, 6)  # the first env of the second run
    with pytest.raises(seedbed.UsageError, match="mask of seed 6 allowed no action"):
        trained(1, source, seeds=(4, 6), fused=False)


def test_nan_in_one_run_freezes_only_that_run():
    source = find_env(InPlace)
    sound, poisoned = (trained(1, source, seeds=(0, 1, 2), fused=False) for _ in "ab")
    poisoned.env._envs[0].x[7] = torch.nan
    for trainer in (sound, poisoned):
        trainer.iterate()
    assert poisoned.health.alive.flatten().tolist() == [True, False, True]
    assert "env 2 returned a non-finite" in poisoned.health.reason(1)
    assert torch.equal(weights(sound)[::2], weights(poisoned)[::2])


def test_saved_runs_go_on_exactly_in_another_batch():
    source = find_env(InPlace)
    first, second, mixed = (source.make(x, 3, "train") for x in ([0, 1], [2], [2, 0]))
    for env in (first, second, mixed):
        env.reset()
    for _ in range(9):
        first.step(torch.ones(2, 3, 1, 1))
        second.step(torch.ones(1, 3, 1, 1))
    saved = first.state_dict()
    mixed.load_state_dict({k: torch.cat([x, saved[k][:1]]) for k, x in second.state_dict().items()})
    for _ in range(9):
        expected = [env.step(torch.ones(n, 3, 1, 1)).obs[0] for env, n in ((second, 1), (first, 2))]
        assert torch.equal(mixed.step(torch.ones(2, 3, 1, 1)).obs, torch.stack(expected))


def test_runs_that_were_saved_with_an_instance_for_each_seed_go_on_exactly():
    """As `TensorReach` has saved them in every folder of the first release."""
    apart, shared = (
        find_env(TensorReach, {"serves_all_seeds": x}).make([4, 2], 3, "train")
        for x in (False, True)
    )
    action = torch.zeros(2, 3, 1, dtype=torch.int64)
    apart.reset()
    shared.reset()
    apart.step(action)
    shared.load_state_dict(apart.state_dict())
    for _ in range(25):
        assert torch.equal(shared.step(action).obs, apart.step(action).obs)
    with pytest.raises(seedbed.UsageError, match="trained with serves_all_seeds = True"):
        apart.load_state_dict(shared.state_dict())


def test_an_env_that_has_begun_to_serve_all_seeds_does_not_take_its_earlier_state():
    before, now = (find_env(env).make([0, 1], 3, "train") for env in (Rebinding, InPlace))
    before.reset()
    now.reset()
    with pytest.raises(seedbed.UsageError, match="trained with serves_all_seeds = False"):
        now.load_state_dict(before.state_dict())


@pytest.mark.slow
def test_a_resumed_job_equals_a_whole_one_and_one_with_an_instance_for_each_seed():
    options = QUICK | {"seeds": 2, "workers": 1, "lr_schedule": "constant", "quiet": True}
    options |= {"fused": False, "n_eval_episodes": 3}
    apart = {"env_kwargs": {"serves_all_seeds": False}}
    whole = seedbed.train("ppo", TensorReach, out=Path("whole"), **options | apart | {"steps": 256})
    half = seedbed.train("ppo", TensorReach, out=Path("half"), **options | {"steps": 128})
    resumed = seedbed.resume(half, steps=256, env=TensorReach, workers=1)
    assert whole.scores.tolist() == resumed.scores.tolist()
    assert whole.metrics.episode_return.tolist()[-1] == resumed.metrics.episode_return.tolist()[-1]
