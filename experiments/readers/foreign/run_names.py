"""Guess from their paths or names which runs form an arm, and on which env."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.envs.errors import UsageError
from seedbed.experiments.storage.files import read_limited

_CLEANRL = re.compile(r"(?P<env>.+?)__(?P<arm>.+)__(?P<seed>\d+)__\d+")
_SEED = re.compile(r"(?:^|[\s_.,=-])(?:seed|run|trial)[\s_=-]?\d+", re.IGNORECASE)
_STAMP = re.compile(r"[\s_-]?(?:20\d\d-?\d\d-?\d\d(?:[\sT_-]?\d\d[\d:.-]*)?|1\d{9})")
_COUNTER = re.compile(r"(?:^s?|(?<!\de)[\s_-]s?)(\d+)(?:_[0-9a-f-]{36})?$")
_ENV_ID = re.compile(r"[\w-]+-v\d+")
# Ray Tune's trial has an id, a number and its searched settings. A lone RLlib run has neither.
_DATE = r"20\d\d-\d\d-\d\d_\d\d-\d\d-\d\d"
_TRIAL = r"(?:[0-9a-f]{5}_\d{5}|[0-9a-f]{8})_\d+(?:_(?P<settings>.*))?"
_RLLIB = re.compile(rf"(?P<algorithm>[^_]+)_(?P<env>.+?)_(?:{_TRIAL}_{_DATE}|{_DATE}\w{{8}})")
_MAX_PARAMS_BYTES = 2**24


class Guess(NamedTuple):
    """What a run's name suggests."""

    arm: str
    env: str | None


class _Counted(NamedTuple):
    """A name that ends in a number."""

    stem: tuple[str, ...]  # its parts without that number
    number: int


def usual_parts(folder: Path, parts: Sequence[str]) -> Sequence[str]:
    """A run's path. One of RLlib's or Spinning Up's is put in a form that `split_names` reads."""
    *above, name = parts
    if trial := _RLLIB.fullmatch(name):
        above = [part for part in above if _STAMP.sub("", part) != trial["algorithm"]]
        settings = _SEED.sub("", _unrounded(trial["settings"] or "", folder)).strip(",")
        return [*above, f"{trial['algorithm']} {settings}".strip(), trial["env"]]
    run = re.fullmatch(r"(.*)_s(\d+)", name)
    if run and (folder / "progress.txt").exists():
        experiment = _STAMP.sub("", run[1])
        above = [part for part in above if _STAMP.sub("", part).lstrip("_") != experiment]
        return [*above, f"{experiment}_seed{run[2]}"]
    return parts


def _unrounded(settings: str, folder: Path) -> str:
    """Tune rounds to four decimals in a name, so 1e-5 and 3e-5 would seem to be one arm."""
    exact = {}

    def note_floats(config: dict[str, object]) -> None:
        for key, value in config.items():
            if isinstance(value, float):
                exact[f"{key}={value:.4f}"] = f"{key}={value:g}"

    if settings and (folder / "params.json").is_file():
        try:
            json.loads(
                read_limited(folder / "params.json", _MAX_PARAMS_BYTES), object_hook=note_floats
            )
        except (ValueError, RecursionError) as error:
            raise UsageError(f"Cannot read {folder / 'params.json'}: {error}") from None
    return ",".join(exact.get(setting, setting) for setting in settings.split(","))


def split_names(names: Sequence[Sequence[str]]) -> list[Guess]:
    """For each run's name, in parts: its arm, and its env if that shows.

    The arm is the name without what tells runs apart: a seed, a time stamp or a counter. A last
    number is a counter only if its fellows nearly follow on, unlike batch_64 and batch_256.
    """
    counted = [_counted(parts) for parts in names]
    numbers = defaultdict(list)
    for stem, number in filter(None, counted):
        numbers[stem].append(number)
    is_counter = {stem: max(found) - min(found) < 2 * len(found) for stem, found in numbers.items()}

    guesses = []
    seen = set()
    for parts, ending in zip(names, counted, strict=True):
        cleanrl = _CLEANRL.fullmatch(parts[-1]) if parts else None
        if cleanrl:
            run = (*parts[:-1], *cleanrl.groups())
            if run in seen:
                raise UsageError(
                    f"{parts[-1]} repeats the seed of another run, and is no new sample. "
                    "Move one of them away."
                )
            seen.add(run)
            guesses.append(Guess(cleanrl["arm"], cleanrl["env"]))
        elif ending and is_counter[ending.stem]:
            guesses.append(_guess(ending.stem))
        else:
            guesses.append(_guess(_without_seeds_and_stamps(parts)))
    return guesses


def _without_seeds_and_stamps(parts: Sequence[str]) -> list[str]:
    return [_STAMP.sub("", _SEED.sub("", part)) for part in parts]


def _counted(parts: Sequence[str]) -> _Counted | None:
    """None if a seed or a time stamp already tells the run apart, or no number ends its name."""
    if not parts or _without_seeds_and_stamps(parts) != list(parts):
        return None
    found = _COUNTER.search(parts[-1])
    return _Counted((*parts[:-1], parts[-1][: found.start()]), int(found[1])) if found else None


def _guess(parts: Sequence[str]) -> Guess:
    words = [part.strip(" _.,-") for part in parts]
    env = next((word for word in words if _ENV_ID.fullmatch(word)), None)
    return Guess("/".join(word for word in words if word and word != env), env)
