"""A video plays at the env's speed, and `record` names what is wrong with an env."""

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from PIL import Image, ImageSequence

import seedbed
from helpers import cli


class Clock(gymnasium.Env):
    """An episode lasts 120 frames, and each pays 1."""

    observation_space, action_space = Box(0, 255, (1,)), Discrete(2)
    render_mode = "rgb_array"

    def __init__(self, fps=60, fault=None):
        self.metadata, self.fault = {"render_fps": fps}, fault

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.see(), {}

    def step(self, action):
        self.age += 1
        return self.see(), 1.0, self.age == 120, False, {}

    def see(self):
        obs = np.float32([self.age])
        return {"batch": np.stack([obs, obs]), "keys": {"age": obs}}.get(self.fault, obs)

    def render(self):
        frame = np.full((8, 8, 3), 2 * self.age, np.uint8)
        return {"no picture": None, "channels first": frame.T}.get(self.fault, frame)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"steps": 8, "n_envs": 1, "n_steps": 8, "n_eval_episodes": 1, "fused": False}
    out = tmp_path_factory.mktemp("record") / "run"
    return seedbed.train("ppo", Clock, seeds=1, workers=1, quiet=True, out=out, **options).path


@pytest.fixture
def record(run, capsys, monkeypatch):
    def record_video(make, *words):
        monkeypatch.setattr("helpers.recorded", make, raising=False)
        return cli(capsys, "record", run, "--env", "helpers:recorded", *words)

    return record_video


def seconds_of(file):
    if file.endswith(".mp4"):
        return imageio.immeta(file)["duration"]
    with Image.open(file) as gif:
        return sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) / 1000


@pytest.mark.parametrize(
    ("fps", "skip", "file"),
    [(60, 1, "a.gif"), (30, 1, "a.gif"), (60, 4, "a.gif"), (60, 4, "a.mp4")],
)
def test_a_video_lasts_as_long_as_the_episode(fps, skip, file, record):
    def make():
        return wrappers.MaxAndSkipObservation(Clock(fps), skip) if skip > 1 else Clock(fps)

    assert record(make, "--out", file)[0] == 0
    assert seconds_of(file) == pytest.approx(120 / fps, abs=0.08)  # the first picture is extra


def test_the_return_is_true_and_one_that_was_cut_off_is_marked(record):
    def make():
        return wrappers.NormalizeReward(Clock())

    assert record(make)[1].endswith("return 120\n")
    assert record(make, "--max-steps", 7)[1].endswith("return 7 (cut off at --max-steps)\n")


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("batch", "2 times the size of its space"),
        ("keys", "it is a dict with the keys ['age']"),
        ("no picture", "(height, width, 3), not None"),
        ("channels first", "with shape (3, 8, 8)"),
    ],
)
def test_an_env_that_gives_the_wrong_thing_is_named(fault, text, record):
    status, _, err = record(lambda: Clock(fault=fault))
    assert status == 2 and text in err
