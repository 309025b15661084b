"""Both MuJoCo backends against Gymnasium. MuJoCo Warp runs on the CPU here, in the slow tests."""

from dataclasses import is_dataclass

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from helpers import make_trainer, ppo_settings, trained, weights
from seedbed import PPO, TrainingError, UsageError
from seedbed.envs.mujoco import BATCHED, GOAL_REACHER, SPEED_LIMITS
from seedbed.envs.registry import find_env, find_factory
from seedbed.experiments.launch.memory import bytes_per_run

ENDS = ("Ant-v5", "Hopper-v5", "InvertedDoublePendulum-v5", "InvertedPendulum-v5", "Walker2d-v5")
ENDS += (GOAL_REACHER, "seedbed/HopperVelocity-v0")
PUBLISHED = {"seedbed/HopperVelocity-v0": 0.7402, "seedbed/HalfCheetahVelocity-v0": 3.2096}
TOUCHES = ("Ant-v5", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")


def step_beside_gymnasium(name, backend, steps, limit):
    """Yields each pair of results. The original starts each step from our state."""
    ours = find_env(name, {"max_episode_steps": limit}, backend).make([0], 3, "train")
    originals = [find_factory(name, {"max_episode_steps": limit})() for _ in range(3)]
    space, rng, step = originals[0].action_space, np.random.default_rng(0), ours.reset()
    fresh, contacts, ends, costs = [True] * 3, 0, np.zeros(2), set()

    def flat(obs):
        return ours.spaces.observations.flatten(obs)[0]

    for number in range(steps):
        body = ours.physics.body
        if name == "Ant-v5" and number == 10:
            body["qvel"][0, 2] = 9  # random play seldom throws it out of its healthy height
        if name in SPEED_LIMITS and number % 10 == 5 and not fresh[0]:
            body["qvel"][0, 0] = 5
        if name == GOAL_REACHER and number == 10:
            body["qpos"][0, 2:] = 0.2 * step.obs[0, 0, 0, :2]  # the target, put on the fingertip
            ours._position.copy_(ours._rules.position(body))
            body["qvel"][0] = 0
        for k, original in enumerate(originals):
            qpos, qvel = (body[array][k].double().numpy() for array in ("qpos", "qvel"))
            if fresh[k]:
                original.reset(seed=0)
                original.unwrapped.set_state(qpos, qvel)
                yield step.obs[0, k, 0], flat(original.unwrapped._get_obs())
            original.unwrapped.data.qpos, original.unwrapped.data.qvel = qpos, qvel
        actions = rng.uniform(space.low, space.high, (3, *space.shape)).astype(np.float32)
        ours.step(torch.from_numpy(actions)[None, :, None])
        for k, original in enumerate(originals):
            obs, reward, *flags, info = original.step(actions[k])
            yield step.final_obs[0, k, 0], flat(obs)
            assert step.success is None or step.success[0, k] == info["is_success"]
            if name in SPEED_LIMITS:
                assert step.cost[0, k] == info["cost"] == (info["x_velocity"] > PUBLISHED[name])
                costs.add(info["cost"])
            yield step.reward[0, k], np.array([reward])
            assert [step.terminated[0, k, 0], step.truncated[0, k, 0]] == flags
            fresh[k], ends, contacts = (
                any(flags),
                ends + flags,
                contacts + original.unwrapped.data.ncon,
            )
    ours.check()
    assert (ends[0] > 0) == (name in ENDS) and (ends[1] or name in ENDS)
    assert costs == ({0, 1} if name in SPEED_LIMITS else set())
    assert contacts or name not in TOUCHES


@pytest.mark.parametrize("name", BATCHED)
def test_each_step_matches_gymnasium(name):
    for ours, theirs in step_beside_gymnasium(name, "mujoco", 300, 120):
        np.testing.assert_allclose(ours, theirs, atol=1e-6, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [x if x == "Hopper-v5" else pytest.param(x, marks=pytest.mark.long) for x in BATCHED]
)
def test_each_step_of_mujoco_warp_matches_gymnasium(name):
    pairs = step_beside_gymnasium(name, "mujoco-warp", 60, 45)
    errors = [
        np.max(np.abs(ours.numpy() - theirs) / (1 + np.abs(theirs))) for ours, theirs in pairs
    ]
    assert np.median(errors) < 1e-5 and max(errors) < 5e-3  # it works in float32


@pytest.mark.parametrize("name", BATCHED)
def test_starts_have_gymnasiums_distribution(name):
    original = find_factory(name, {})()
    original.reset(seed=0)
    flatten = find_env(name).spaces.observations.flatten
    theirs = np.concatenate([flatten(original.reset()[0]) for _ in range(1000)])
    ours = find_env(name).make([0], 1000, "train").reset().obs[0, :, 0].numpy()
    for column in range(ours.shape[1]):
        assert ks_2samp(ours[:, column], theirs[:, column]).pvalue > 1e-4


@pytest.mark.parametrize("name", [*BATCHED, "Humanoid-v5", "HumanoidStandup-v5", "Pusher-v5"])
def test_all_tasks_train(name):
    assert find_env(name).backend == ("mujoco" if name in BATCHED else "gymnasium")
    before, trainer = weights(make_trainer(name)), trained(2, name, normalize_obs=True)
    assert trainer.health.alive.all() and not torch.equal(before, weights(trainer))


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_another_version_or_argument_falls_back_to_gymnasium():
    assert find_env("Hopper-v4").backend == "gymnasium"
    assert find_env("Hopper-v5", {"ctrl_cost_weight": 0.1}).backend == "gymnasium"
    with pytest.raises(UsageError, match="no argument 'ctrl_cost_weight'"):
        find_env("Hopper-v5", {"ctrl_cost_weight": 0.1}, "mujoco")
    assert isinstance(find_factory("Hopper-v5", {})(), gymnasium.Env)


@pytest.mark.parametrize("name", ["Hopper-v5", "Reacher-v5"])
def test_a_seed_is_the_same_alone_in_a_batch_and_without_the_fast_path(name):
    alone, batch = (trained(5, name, seeds=seeds) for seeds in ((7,), (3, 7)))
    assert torch.equal(weights(alone)[0], weights(batch)[1])
    torch.testing.assert_close(weights(trained(2, name)), weights(trained(2, name, fused=False)))


@pytest.mark.filterwarnings("ignore:MuJoCo")
@pytest.mark.parametrize("speed", [torch.nan, 1e9])
@pytest.mark.parametrize("backend", ["mujoco", pytest.param("mujoco-warp", marks=pytest.mark.slow)])
def test_a_simulation_that_blows_up_is_reported_and_not_trained_on(backend, speed):
    env = find_env("Hopper-v5", backend=backend).make((0, 1), 5, "train")
    trainer = make_trainer(env, seeds=(0, 1), n_steps=3)
    before = weights(trainer)
    env.physics.body["qvel"][5 + 2] = speed
    trainer.iterate()
    assert trainer.health.reason(1) == "env 2 returned a non-finite observation on its step 1"
    assert torch.equal(weights(trainer)[1], before[1]) and trainer.health.reason(0) is None


@pytest.mark.filterwarnings("ignore:MuJoCo")
def test_a_full_contact_buffer_on_the_cpu_is_reported():
    env = find_env("Ant-v5").make([0], 1, "train")
    env.reset()
    spec = mujoco.MjSpec.from_file(find_factory("Ant-v5", {})().unwrapped.fullpath)
    spec.memory = 14_000
    env.physics._models[0] = model = spec.compile()
    env.physics._data = env.physics._workspaces[0] = mujoco.MjData(model)
    env.physics.body["qpos"][0, 2] = 0.21  # half sunk into the floor
    with pytest.raises(TrainingError, match="out of memory"):
        env.step(torch.zeros(1, 1, 1, 8))


@pytest.mark.slow
def test_a_full_contact_buffer_in_mujoco_warp_stops_training(monkeypatch):
    from seedbed.envs.mujoco import warp_physics

    monkeypatch.setattr(warp_physics, "CONTACTS", 1)
    trainer = make_trainer(find_env("Hopper-v5", backend="mujoco-warp").make([0], 5, "train"))
    before = weights(trainer)
    trainer.env.physics.body["qpos"][:, 1] = 0.5  # half sunk into the floor
    with pytest.raises(TrainingError, match="overflowed"):
        trainer.iterate()
    assert torch.equal(weights(trainer), before)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Ant-v5", "HalfCheetah-v5"])
def test_mujoco_warp_is_deterministic_and_fits_the_memory_estimate(name):
    import mujoco_warp
    import warp

    def arrays(data):
        for value in vars(data).values():
            if isinstance(value, warp.array):
                yield value
            elif is_dataclass(value):
                yield from arrays(value)

    source = find_env(name, backend="mujoco-warp")
    physics = source.make([0], 64, "train").physics
    assert physics._model.opt.deterministic == mujoco_warp.DeterminismType.ALL
    settings = ppo_settings(n_envs=64, n_steps=1, n_eval_episodes=1, minibatch_size=1)
    held = sum(array.capacity for array in arrays(physics._data))
    assert 1.5 * held < bytes_per_run(settings, source, PPO, "cuda")  # a step allocates more
