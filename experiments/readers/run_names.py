"""Guess from their paths or names which runs form an arm, and on which env."""

import re
from collections import defaultdict
from collections.abc import Sequence

from seedbed.envs.errors import UsageError

_CLEANRL = re.compile(r"(?P<env>.+?)__(?P<arm>.+)__(?P<seed>\d+)__\d+")
_SEED = re.compile(r"(?:^|[\s_.,=-])(?:seed|run|trial)[\s_=-]?\d+", re.IGNORECASE)
_STAMP = re.compile(r"[\s_-]?(?:20\d\d-?\d\d-?\d\d(?:[\sT_-]?\d\d[\d:.-]*)?|1\d{9})")
_COUNTER = re.compile(r"(?:^s?|(?<!\de)[\s_-]s?)(\d+)(?:_[0-9a-f-]{36})?$")
_ENV_ID = re.compile(r"[\w-]+-v\d+")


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
        numbers = counters[stem]
        counts = stem is not None and max(numbers) - min(numbers) < 2 * len(numbers)
        words = [part.strip(" _.,-") for part in (stem if stem and counts else kept)]
        env = next((word for word in words if _ENV_ID.fullmatch(word)), None)
        result.append(("/".join(word for word in words if word and word != env), env))
    return result
