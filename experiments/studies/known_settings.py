"""What studies, searches and claims need to know of how settings are declared."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields

from seedbed.agents.algorithm import Algorithm
from seedbed.agents.settings.core import SETTINGS, Settings, read_settings, settings_with
from seedbed.envs.source import EnvSource
from seedbed.experiments.planning.plan import resolve

Schema = type[Settings]  # the names and kinds of some settings

# The ranges of a search that names none.
DEFAULT_SPACE = {
    "learning_rate": "1e-4:1e-2:log",
    "gamma": "0.9,0.95,0.98,0.99,0.995",
    "ent_coef": "1e-5:0.05:log",
}


def schema_of(algorithm: Algorithm) -> Schema:
    return algorithm.schema


def joint_schema(algorithms: Iterable[Algorithm]) -> Schema:
    """Every setting that one of the algorithms has. Its defaults are not to be used."""
    return settings_with({name: 0.0 for algorithm in algorithms for name in algorithm.settings})


def names_in(schema: Schema) -> list[str]:
    return [setting.name for setting in fields(schema)]


def takes_no_list(name: str) -> bool:
    """Whether this is one of seedbed's settings, and its value is never a list, as widths are."""
    return name in SETTINGS and not isinstance(SETTINGS[name].default, tuple)


def unused_settings(
    algorithm: Algorithm, env: EnvSource, preset: str, given: Mapping[str, object]
) -> set[str]:
    """The algorithm's settings that have no effect on this env, beside those that are given."""
    return algorithm.unused(resolve(algorithm, env, preset, given), env.spaces)


def without_defaults(settings: Settings) -> dict[str, object]:
    """The values that a claim's hash covers. So a new setting leaves the hashes as they are."""
    defaults = asdict(Settings())
    return {name: value for name, value in asdict(settings).items() if value != defaults.get(name)}


def with_defaults(stored: Mapping[str, object]) -> dict[str, object]:
    """The settings that a Stable-Baselines3 run stored, and the defaults of any newer ones."""
    return asdict(Settings(**read_settings(stored)))
