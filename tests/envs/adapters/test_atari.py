import gymnasium
import numpy as np
import pytest

from seedbed import UsageError
from seedbed.agents.on_policy.presets import preset_values
from seedbed.agents.settings.presets import PresetRequest
from seedbed.envs.registry import find_env, find_factory
from seedbed.experiments.after.step_timer import StepTimer


def test_cleanrls_id_gets_the_preprocessing_and_the_settings():
    source = find_env("ale_py:PongNoFrameskip-v4")
    assert [field.shape for field in source.spaces.observations.fields] == [(4, 84, 84)]
    assert "a frameskip of 4" in source.notes[0] and "do not stick" in source.notes[0]
    for name in ("ale_py:PongNoFrameskip-v4", "PongNoFrameskip-v4", "ALE/Pong-v5"):
        assert preset_values(PresetRequest("cleanrl", name, source.spaces, "ppo", {}))[
            "sign_reward"
        ]


@pytest.mark.parametrize(
    ("name", "kwargs", "frames"),
    [
        ("PongNoFrameskip-v4", {}, {4}),
        ("ALE/Pong-v5", {"frameskip": 3}, {3}),
        ("ALE/Pong-v5", {"obs_type": "ram"}, {4}),
        ("Pong-v4", {}, {2, 3, 4}),
        ("ALE/Backgammon-v5", {}, {4}),
    ],
)
def test_the_limit_counts_steps_and_a_step_lasts_its_frames(name, kwargs, frames):
    env = find_factory(name, kwargs | {"max_episode_steps": 40})()
    timer, seconds, ends = StepTimer(env), [], []
    env.reset(seed=0)
    for _ in range(40):
        timer.start()
        ends.append(env.step(0)[3])
        seconds.append(timer.stop())
    assert ends == [False] * 39 + [True]
    assert set(np.round(np.multiply(seconds, 60), 6)) == frames


def test_a_bad_frameskip_is_named():
    with pytest.raises(UsageError, match="frameskip must be a positive integer"):
        find_env("ALE/Pong-v5", {"frameskip": 0})


def test_a_raw_game_from_the_users_own_function_is_noted():
    [note] = find_env(lambda: gymnasium.make("ale_py:ALE/Pong-v5")).notes
    assert "not preprocessed" in note
