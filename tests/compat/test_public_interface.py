"""Every name, argument and flag that f52b939 made public is still there. More may be added."""

import inspect
import json
import re
from dataclasses import replace
from functools import reduce
from pathlib import Path

import pytest

import seedbed
from helpers import QUICK_FLAGS, cli

STORED = Path(__file__).with_name("format-1")
PUBLIC = json.loads((STORED / "public.json").read_text())
ALGORITHM_FIELDS = (
    *("name", "objective", "terms", "estimator", "sampler", "network", "settings", "logs"),
    *("defaults", "ignores", "requires", "callback"),
)


def assert_takes(function, released):
    """A released call still binds: old parameters keep their place, and new ones are optional."""
    now = inspect.signature(function).parameters
    for place, entry in enumerate(released):
        name, kind, default = entry.split(" ", 2)
        parameter = now[name]
        assert parameter.kind.name in (kind, "POSITIONAL_OR_KEYWORD" * (kind == "KEYWORD_ONLY"))
        assert kind != "POSITIONAL_OR_KEYWORD" or list(now).index(name) == place
        assert default in ("required", repr(parameter.default))
    for name in now.keys() - {entry.split()[0] for entry in released}:
        assert now[name].default is not inspect.Parameter.empty


def test_the_names_are_exported():
    assert set(PUBLIC["names"]) <= set(seedbed.__all__)
    assert all(getattr(seedbed, name) for name in PUBLIC["names"])
    assert issubclass(seedbed.UsageError, ValueError)
    assert issubclass(seedbed.TrainingError, RuntimeError)


@pytest.mark.parametrize("name", PUBLIC["signatures"])
def test_a_function_takes_its_arguments(name):
    assert_takes(reduce(getattr, name.split("."), seedbed), PUBLIC["signatures"][name])


@pytest.mark.parametrize("folder", PUBLIC["predict"])
def test_predict_takes_its_arguments(folder):
    policy = seedbed.load(STORED / "stored" / folder).policy(seed=0)
    assert_takes(policy.predict, PUBLIC["predict"][folder])


@pytest.mark.parametrize("name", ["PPO", "A2C", "IPPO", "MAPPO"])
def test_an_algorithm_has_its_fields(name):
    algorithm = getattr(seedbed, name)
    copy = replace(algorithm, **{field: getattr(algorithm, field) for field in ALGORITHM_FIELDS})
    assert copy == algorithm and algorithm.name == name.lower()


@pytest.mark.parametrize("command", PUBLIC["flags"])
def test_a_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        cli(capsys, command, "--help")
    shown = re.findall(r"--[a-z][a-z0-9-]*", capsys.readouterr().out)
    assert set(PUBLIC["flags"][command].split()) <= set(shown)


@pytest.mark.parametrize(
    ("algorithm", "setting"),
    [(name, setting) for name, own in PUBLIC["own_flags"].items() for setting in own.split()],
)
def test_an_algorithms_own_setting_is_a_flag(algorithm, setting, capsys):
    flag = f"--{setting.replace('_', '-')}"
    err = cli(capsys, "train", algorithm, "CartPole-v1", *QUICK_FLAGS, flag, "much")[2]
    assert f"{setting} must be a number" in err


@pytest.mark.parametrize("topic", PUBLIC["listed"])
def test_what_could_be_named_still_can(topic, capsys):
    assert set(PUBLIC["listed"][topic].split()) <= set(cli(capsys, "list", topic)[1].split())


def test_the_claims_are_there(capsys):
    assert set(PUBLIC["claims"].split()) <= set(cli(capsys, "claim", "list")[1].split())
