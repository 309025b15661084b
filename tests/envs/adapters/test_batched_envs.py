"""Gymnasium vector envs and tensor envs."""

import json
from functools import partial

import gymnasium
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import seedbed
from helpers import QUICK, Script, estimated, make_trainer, trained

every_mode = pytest.mark.parametrize("mode", AutoresetMode)


def vector(mode, num_envs, truncated=False):
    steps = [(1.0, 1, False, False), (2.0, 1, False, False), (3.0, 1, not truncated, truncated)]
    return SyncVectorEnv([lambda: Script(steps)] * num_envs, autoreset_mode=mode)


@every_mode
def test_every_mode_gives_the_same_transitions(mode):
    n_steps = 16 if mode == AutoresetMode.NEXT_STEP else 12
    settings = {"n_envs": 2, "n_steps": n_steps, "normalize_reward": True}
    trainer = trained(1, partial(vector, mode), seeds=(0, 1), **settings)
    rollout, real = (
        trainer.learners[0].rollout,
        trainer.learners[0].batch.valid[1].view(n_steps, 2)[:, 0] > 0,
    )
    columns = (rollout.obs, rollout.final_obs, rollout.reward, rollout.terminated)
    assert [column[1, real, 0].flatten().tolist() for column in columns] == [
        *([0, 1, 2] * 4, [1, 2, 3] * 4, [1] * 12, [False, False, True] * 4)
    ]
    row = trainer.metrics()
    assert (row["episode_return"], row["episode_length"], row["episodes"]) == (
        [3, 3],
        [3, 3],
        [8, 8],
    )
    assert trainer.learners[0].estimator.reward_scaler.moments.count.flatten().tolist() == [24, 24]


@every_mode
def test_a_time_limit_bootstraps_from_the_final_observation_in_every_mode(mode):
    trainer = make_trainer(partial(vector, mode, truncated=True), n_envs=1, n_steps=5)
    trainer.learners[0].estimator.value = lambda obs, memory: obs.squeeze(-1) * 1
    assert estimated(trainer).batch.estimate.target[0, 2].item() == pytest.approx(1 + 0.99 * 3)


def test_a_step_that_only_resets_is_not_counted():
    make = partial(vector, AutoresetMode.NEXT_STEP)
    result = seedbed.train("ppo", make, seeds=1, n_envs=1, n_steps=8, steps=8)
    assert (result.runs[0]["steps"], result.metrics.step.tolist(), result.scores[0]) == (6, [6], 3)


@pytest.mark.parametrize("how", ["sync", "vector_entry_point"])
@pytest.mark.slow
def test_a_vector_env_of_a_fixed_size_learns(how):
    def make():
        return gymnasium.make_vec("CartPole-v1", 6, how)

    options = {"steps": 8000, "n_steps": 64, "learning_rate": 2e-3, "n_eval_episodes": 8}
    result = seedbed.train("ppo", make, seeds=1, quiet=True, **options)
    assert json.loads((result.path / "run.json").read_text())["settings"]["n_envs"] == 6
    assert result.scores[0] > 100


@every_mode
def test_masks_come_through_in_every_mode(mode):
    def make(num_envs):
        options = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 3}
        return gymnasium.make_vec("Taxi-v4", num_envs, "sync", **options)

    rollout, taxi = trained(1, make).learners[0].rollout, gymnasium.make("Taxi-v4").unwrapped
    acting = torch.ones_like(rollout.terminated) if rollout.active is None else rollout.active
    expected = [
        taxi.action_mask(state).tolist() for state in rollout.obs[acting].argmax(-1).tolist()
    ]
    assert rollout.action_mask[acting].tolist() == expected


class Line:
    """Walk to the origin, in five steps."""

    single_observation_space, single_action_space = Box(-9, 9, (1,)), Box(-1, 1, (1,))

    def __init__(self, num_envs, device, tells_final=True):
        self.num_envs, self.tells_final = num_envs, tells_final
        self.x, self.age = torch.zeros(num_envs, 1, device=device), torch.zeros(num_envs)

    def reset(self, seed):
        self.starts = (
            4 * torch.rand(self.x.shape, generator=torch.Generator().manual_seed(seed)) - 2
        )
        self.x.copy_(self.starts)
        return self.x, {}

    def step(self, action):
        self.x += action
        self.age += 1
        reward, truncated, final = -self.x.abs()[:, 0], self.age % 5 == 0, self.x.clone()
        self.x.copy_(torch.where(truncated[:, None], self.starts, self.x))
        info = {"final_obs": final} if self.tells_final else {}
        return self.x, reward, torch.zeros_like(truncated), truncated, info

    def state_dict(self):
        return {"x": self.x, "age": self.age, "starts": self.starts}

    def load_state_dict(self, state):
        vars(self).update(state)


def test_a_tensor_env_learns_and_resumes_exactly():
    options = QUICK | {"seeds": 2, "workers": 1, "n_envs": 16, "learning_rate": 3e-3}
    options |= {"lr_schedule": "constant", "quiet": True}
    whole = seedbed.train("ppo", Line, **options | {"steps": 10_240})
    half = seedbed.train("ppo", Line, **options | {"steps": 5120})
    resumed = seedbed.resume(half, steps=10_240, env=Line, workers=1)
    assert whole.scores.min() > -1.5 and whole.scores.tolist() == resumed.scores.tolist()


@pytest.mark.parametrize("tells_final", [True, False])
def test_a_tensor_envs_final_observation_is_kept_or_its_lack_recorded(tells_final, capsys):
    rollout = trained(1, partial(Line, tells_final=tells_final)).learners[0].rollout
    last, moved = rollout.obs[:, 4], rollout.action[:, 4].clamp(-1, 1)
    torch.testing.assert_close(rollout.final_obs[:, 4], last + moved * tells_final)
    result = seedbed.train("ppo", Line, env_kwargs={"tells_final": tells_final}, seeds=1, **QUICK)
    notes = json.loads((result.path / "run.json").read_text())["notes"]
    assert bool(notes) == ("final_obs" in capsys.readouterr().err) == (not tells_final)


def test_a_batched_env_that_fits_no_protocol_is_explained():
    silent = type("Silent", (SyncVectorEnv,), {})

    def make():
        env = silent([lambda: Script([])])
        env.metadata = {}
        return env

    with pytest.raises(seedbed.UsageError, match="autoreset_mode"):
        seedbed.train("ppo", make)
    with pytest.raises(seedbed.UsageError, match="takes num_envs"):
        seedbed.train("ppo", lambda: Line(4, "cpu"))
    counted = type("Counted", (Line,), {"single_observation_space": Discrete(3)})
    with pytest.raises(seedbed.UsageError, match="must be a Box"):
        seedbed.train("ppo", counted)


def test_the_masks_method_of_vector_and_tensor_envs_is_obeyed():
    class Single(Script):
        def action_masks(self):
            return [False, True]

    class Batched(Line):
        single_action_space, legal = Discrete(2), (False, True)

        def step(self, action):
            return super().step(action[:, None])

        def action_masks(self):
            return torch.tensor(self.legal).expand(self.num_envs, 2)

    def make(num_envs):
        return SyncVectorEnv([lambda: Single([(0.0, 0, False, False)])] * num_envs)

    assert (
        trained(1, make).learners[0].rollout.action.all()
        and trained(1, Batched).learners[0].rollout.action.all()
    )
    Batched.legal = (False, False)
    with pytest.raises(seedbed.UsageError, match="allowed no action"):
        trained(1, Batched)
    Batched.state_dict = lambda self: {"age": 3}
    with pytest.raises(seedbed.UsageError, match="unlike 'age'"):
        trained(1, Batched)
