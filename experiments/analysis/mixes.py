"""Find runs that are taken together though different versions of the user's code trained them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from seedbed.experiments.analysis.arms import Arm
from seedbed.experiments.storage.code_history import CONTENTS, ENV, ORIGIN, Version

ACCEPT = "--accept-mixed-code"
_MAX_NAMED = 6  # versions of one file, and arms for one version

_Runs = dict[int, list[str]]  # by an arm's place in the list, the names of some of its runs


@dataclass(frozen=True)
class Mix:
    """A file of which several versions trained runs that are taken together."""

    version: Version  # one of those versions
    arms: Sequence[Arm]
    text: str  # names the file, and the seeds that had each version

    def involves(self, arm: Arm | None) -> bool:
        return any(arm is other for other in self.arms)

    def explains(self, other: "Mix") -> bool:
        return self.version.explains(other.version) and all(map(self.involves, other.arms))


@dataclass(frozen=True)
class _Usage:
    """Which versions of one file trained the runs of one scope."""

    first: Version
    runs: dict[str, _Runs]  # by each version's digest

    @property
    def members(self) -> set[tuple[str, int]]:
        """Each digest with the place of each arm that had it."""
        return {(digest, place) for digest, runs in self.runs.items() for place in runs}


def mixes_in(arms: Sequence[Arm]) -> list[Mix]:
    """The differences in code, on which no verdict may rest."""
    return [mix for mix in _differences(arms) if mix.version.file != CONTENTS]


def describe_differences(arms: Sequence[Arm]) -> list[str]:
    """The mixes, and the differences in data that may be only state, and so withhold no verdict."""
    return [mix.text for mix in _differences(arms)]


def _differences(arms: Sequence[Arm]) -> list[Mix]:
    mixed = [usage for usage in _usages(arms) if len(usage.runs) > 1]
    # One edit shows in several scopes, of which the widest is enough.
    widest: list[_Usage] = []
    for usage in sorted(mixed, key=lambda usage: len(usage.members), reverse=True):
        same_file = [other for other in widest if other.first.title == usage.first.title]
        if not any(usage.members <= other.members for other in same_file):
            widest.append(usage)

    mixes = []
    for usage in widest:
        places = sorted({place for _, place in usage.members})
        text = _describe(usage.first, list(usage.runs.values()), arms)
        mixes.append(Mix(usage.first, [arms[place] for place in places], text))
    return [mix for mix in mixes if not any(other.explains(mix) for other in mixes)]


def _usages(arms: Sequence[Arm]) -> list[_Usage]:
    by_scope: dict[Hashable, _Usage] = {}
    for place, arm in enumerate(arms):
        for record in arm.records:
            for version in arm.code.get(record.name, ()):
                for scope in _scopes(arm, version):
                    usage = by_scope.setdefault(scope, _Usage(version, {}))
                    runs = usage.runs.setdefault(version.digest, {})
                    runs.setdefault(place, []).append(record.name)
    return list(by_scope.values())


def _scopes(arm: Arm, version: Version) -> Iterator[Hashable]:
    """The sets of runs within which this file should be the same.

    Arms from separate folders may differ in their algorithm's files: that is what they compare.
    """
    if version.role == ENV:
        yield ENV, arm.env, version.file
    elif version.role == ORIGIN or not version.is_file:
        yield version.role, arm.label, arm.env_title, version.file
    else:
        yield version.role, arm.label, version.file
    if arm.study and version.is_file:
        yield "study", arm.source, version.title


def _describe(version: Version, versions: Sequence[_Runs], arms: Sequence[Arm]) -> str:
    several_envs = len({arms[place].env_title for runs in versions for place in runs}) > 1

    def listed(runs: _Runs) -> str:
        parts = []
        for place, names in runs.items():
            arm = arms[place]
            where = f" on {arm.env_title}" if several_envs else ""
            parts.append(f"{arm.label}{where}, {name_seeds(names)}")
        return " and ".join(_shortened(parts, "arms"))

    parts = [
        f"{'another' if number else 'one'} for {listed(runs)}"
        for number, runs in enumerate(versions)
    ]
    heading = "Different data" if version.file == CONTENTS else "Mixed code"
    text = f"{heading}: {version.title} has {len(versions)} versions: "
    text += "; ".join(_shortened(parts, "versions")) + "."
    trained = [(place, name) for runs in versions for place in runs for name in set(runs[place])]
    if len(set(trained)) < len(trained):
        text += " A seed that is named twice went on under another version than it began with."
    if version.file == CONTENTS:
        text += " That is harmless if it is only a log or a cache that the code fills as it runs."
    return text


def _shortened(parts: Sequence[str], kind: str) -> Sequence[str]:
    if len(parts) <= _MAX_NAMED:
        return parts
    return [*parts[: _MAX_NAMED - 1], f"{len(parts) - _MAX_NAMED + 1} more {kind}"]


def name_seeds(names: Iterable[str | int]) -> str:
    """Such as "seeds 0-9, 12"."""
    seeds = sorted(set(map(int, names)))
    ranges = []
    # Consecutive seeds have the same distance from their places in the list.
    for _, stretch in groupby(enumerate(seeds), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (seed for _, seed in stretch)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"{'seed' if len(seeds) == 1 else 'seeds'} {', '.join(ranges)}"
