"""Runs that read one env in different ways are not compared, and each goes on in its own way."""

import json
import re
from dataclasses import replace
from pathlib import Path

import gymnasium
import pytest

import seedbed
from helpers import cli
from seedbed.envs import probing
from seedbed.envs.probe_memory import remembering_probes
from seedbed.envs.registry import find_env
from seedbed.experiments.planning.plan import as_trained, plan_job

ENVS = """
import gymnasium
import numpy as np

class Coin(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (2,), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(self.observation_space.shape, np.uint8), {}

    def step(self, action):
        obs = np.zeros(self.observation_space.shape, np.uint8)
        return obs, self.np_random.random(), True, False, {}

class Stacked(Coin):
    observation_space = gymnasium.spaces.Box(0, 255, (2, 6, 6, 3), np.uint8)

def normalized():
    return gymnasium.wrappers.NormalizeReward(Coin())
"""
TINY = {"steps": 8, "n_envs": 1, "n_steps": 8, "minibatch_size": 8, "n_eval_episodes": 2}
TINY |= {"fused": False}
REASON = "returns sum the wrappers' reward for {}, but returns sum the true reward for {}"


@pytest.fixture(autouse=True)
def envs(isolated):
    Path("coins.py").write_text(ENVS)


@pytest.fixture
def in_version_1():
    """Calls a function while every env is read as adapter version 1 read it."""

    def call(function, *args, **kwargs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(probing.probe, "__defaults__", (1,))
            result = function(*args, **kwargs)
        for file in Path().rglob("run.json"):
            manifest = json.loads(file.read_text())
            del manifest["env_reading"], manifest["spaces"]["adapter_version"]
            file.write_text(json.dumps(manifest))
        return result

    return call


def train(env, out, **more):
    return seedbed.train("ppo", env, out=out, workers=1, quiet=True, **TINY | {"seeds": 10} | more)


def study(capsys, env, *words, seeds=1, more=""):
    settings = "".join(f"{name} = {json.dumps(x)}\n" for name, x in TINY.items())
    Path("s.toml").write_text(
        f'algorithms = ["ppo"]\nenvs = ["{env}"]\nseeds = {seeds}\n{settings}{more}'
    )
    status, out, err = cli(capsys, "run", "s.toml", "--workers", 1, *words)
    assert status == 0, err
    return out


def test_wrapped_returns_get_no_verdict_against_true_ones(capsys, in_version_1):
    in_version_1(train, "coins.py:normalized", "a")
    train("coins.py:normalized", "b", first_seed=10)
    comparison = seedbed.compare("a", "b", labels=["a", "b"])
    assert comparison.verdict is None
    assert REASON.format("a", "b") in comparison.to_dict()["comparisons"][0]["rows"][0]["reason"]

    sources = ("a", "b", "--labels", "a", "b")
    assert REASON.format("a", "b") in cli(capsys, "plot", *sources, "--out", "p.png")[1]
    assert cli(capsys, "report", *sources, "--out", "r.html")[0] == 0
    assert "returns sum the true reward for b" in Path("r.html").read_text()

    merged = seedbed.compare("a", "b", "b", labels=["x", "x", "y"])
    assert merged.verdict is None
    assert REASON.format("x (seeds 0-9)", "x (seeds 10-19) and y") in str(merged.to_dict())


def test_an_ordinary_env_compares_across_versions_without_a_remark(in_version_1):
    in_version_1(train, "coins.py:Coin", "a")
    train("coins.py:Coin", "b")
    comparison = seedbed.compare("a", "b", labels=["a", "b"]).to_dict()
    assert comparison["verdict"] == "inconclusive"
    assert not comparison["notes"] and not comparison["comparisons"][0]["warnings"]


@pytest.mark.parametrize(
    ("env", "kwargs", "reading"),
    [
        ("coins.py:Stacked", {}, {"stack": "image"}),
        ("PongNoFrameskip-v4", {}, {"screen": "preprocessed"}),
        ("ALE/Pong-v5", {"max_episode_steps": 40}, {"time_limit": "steps"}),
        ("ALE/Pong-v5", {}, {}),
    ],
)
def test_a_reading_names_only_what_once_was_otherwise(env, kwargs, reading):
    assert find_env(env, kwargs).reading == reading


def test_a_study_on_a_flattened_stack_takes_more_seeds(capsys, in_version_1):
    in_version_1(study, capsys, "coins.py:Stacked")
    study(capsys, "coins.py:Stacked", "--status", seeds=2)
    study(capsys, "coins.py:Stacked", seeds=2)
    [file] = Path("runs").rglob("run.json")
    result = seedbed.load(file.parent)
    assert [run["status"] for run in result.runs] == ["finished"] * 2
    assert json.loads(file.read_text())["settings"]["activation"] == "tanh"  # an image gets relu


def test_a_raw_atari_game_keeps_the_preset_of_any_image():
    job = plan_job("ppo", "PongNoFrameskip-v4", seeds=[0], settings={"gamma": 0.9})
    before = as_trained(job, replace(job.env.spaces, adapter_version=1)).runs[0].settings
    assert job.runs[0].settings.sign_reward
    assert (before.sign_reward, before.normalize_reward, before.gamma) == (False, True, 0.9)


def tune(capsys, env, trials):
    flags = [word for name, x in TINY.items() for word in (f"--{name}", str(x).lower())]
    flags += ["--seeds", 1, "--trials", trials, "--batch", 1, "--workers", 1, "--out", "search"]
    status, _, err = cli(capsys, "tune", "ppo", env, "--search", "gamma=0.5:0.9", *flags)
    assert status == 0, err


def test_a_search_goes_on_in_the_units_of_its_earlier_trials(capsys, in_version_1):
    in_version_1(tune, capsys, "coins.py:normalized", 1)
    tune(capsys, "coins.py:normalized", 2)
    first, second = (seedbed.load(x.parent) for x in sorted(Path("search").rglob("run.json")))
    assert first.scores == second.scores  # one seed, and rewards that no action changes


def test_a_command_probes_once_for_each_set_of_arguments(capsys):
    counting = """
def counted(side=0):
    with open("made.txt", "a") as file:
        print(side, file=file)
    return Coin()
"""
    Path("coins.py").write_text(ENVS + counting)
    more = '[sweep]\ngamma = [0.5, 0.6, 0.7]\n[arms.b]\nalgorithm = "ppo"\nenv_kwargs.side = 1\n'
    for _ in range(2):
        study(capsys, "coins.py:counted", "--status", more=more)
    assert Path("made.txt").read_text().split() == ["0", "0", "1", "1"] * 2  # a probe makes two


def test_an_edit_within_a_command_is_probed(request):
    request.addfinalizer(lambda: gymnasium.registry.pop("Coins-v0", None))
    Path("coins.py").write_text(ENVS + 'gymnasium.register("Coins-v0", "coins:Coin")\n')
    for env in ("coins.py:Coin", "coins:Coins-v0"):
        with remembering_probes():
            counts = []
            for count in (3, 4):
                text = Path("coins.py").read_text()
                Path("coins.py").write_text(re.sub(r"Discrete\(\d", f"Discrete({count}", text))
                job = plan_job("ppo", env, seeds=[0], settings={})
                counts.append(job.env.spaces.actions.classes)
        assert counts == [(3,), (4,)]
