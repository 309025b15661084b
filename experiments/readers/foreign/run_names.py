"""Guess from their paths or names which runs form an arm, and on which env."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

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


def usual_parts(folder: Path, parts: Sequence[str]) -> Sequence[str]:
    """A run's path, with the last part of RLlib's or Spinning Up's as `split_names` reads it."""
    *above, name = parts
    if trial := _RLLIB.fullmatch(name):
        above = [part for part in above if _STAMP.sub("", part) != trial["algorithm"]]
        settings = _SEED.sub("", _unrounded(trial["settings"] or "", folder)).strip(",")
        return [*above, f"{trial['algorithm']} {settings}".strip(), trial["env"]]
    if (folder / "progress.txt").exists() and (run := re.fullmatch(r"(.*)_s(\d+)", name)):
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
            json.loads(read_limited(folder / "params.json", 2**24), object_hook=note_floats)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"Cannot read {folder / 'params.json'}: {error}") from None
    return ",".join(exact.get(setting, setting) for setting in settings.split(","))


def split_names(names: Sequence[Sequence[str]]) -> list[tuple[str, str | None]]:
    """For each run's name, in parts: its arm, and its env if that shows.

    The arm is the name without what tells runs apart: a seed, a time stamp or a counter. A last
    number is a counter only if its fellows nearly follow on, unlike batch_64 and batch_256.
    """
    stems, counters = [], defaultdict(list)
    for parts in names:
        kept = [_STAMP.sub("", _SEED.sub("", part)) for part in parts]
        found = _COUNTER.search(kept[-1]) if kept and kept == list(parts) else None
        stem = (*kept[:-1], kept[-1][: found.start()]) if found else None
        counters[stem].append(int(found[1]) if found else 0)
        stems.append((kept, stem))

    is_consecutive = {stem: max(x) - min(x) < 2 * len(x) for stem, x in counters.items()}
    result, seen = [], set()
    for parts, (kept, stem) in zip(names, stems, strict=True):
        if parts and (found := _CLEANRL.fullmatch(parts[-1])):
            if (key := (*parts[:-1], *found.groups())) in seen:
                raise UsageError(
                    f"{parts[-1]} repeats the seed of another run, and is no new sample. "
                    "Move one of them away."
                )
            seen.add(key)
            result.append((found["arm"], found["env"]))
            continue
        words = [part.strip(" _.,-") for part in (stem if stem and is_consecutive[stem] else kept)]
        env = next((word for word in words if _ENV_ID.fullmatch(word)), None)
        result.append(("/".join(word for word in words if word and word != env), env))
    return result
