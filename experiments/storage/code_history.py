"""Which version of the user's code each run of a folder was trained with, from its run.json."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from seedbed.envs.errors import UsageError
from seedbed.experiments.storage.run_folder import RunFolder

ALGORITHM, ENV, ORIGIN = "algorithm", "env", "origin"
# What is hashed beside files: an object that was given in Python, and what an env id stands for.
DEFINITION, REGISTRATION = "<definition>", "<registration>"
CONTENTS = "<contents>"  # such an object's lists, dicts and arrays, which running it may change
CHOICE = "<choice>"  # which algorithm it is


@dataclass(frozen=True)
class Version:
    """One file, as it was when a run was trained."""

    role: str  # ORIGIN is for the code of the run that this one started from
    file: str  # its path from the folder that it is imported from
    digest: str
    folder: str = "."  # that folder, where the algorithm or env was named as folder/file.py:NAME

    @property
    def is_file(self) -> bool:
        return not self.file.startswith("<")

    def explains(self, other: "Version") -> bool:
        """Whether a change of this may be why the other changed, which then needs no mention.

        An object's hash changes with the files that define it, and its contents with the object.
        """
        if other.file == CONTENTS:
            return self.file != CONTENTS
        return self.is_file and not other.is_file

    @property
    def title(self) -> str:
        if self.file.startswith(CHOICE):
            return "the algorithm"
        if self.file == CONTENTS:
            return f"the data that the {self.role} holds in Python"
        if not self.is_file:
            return f"the {self.role}'s {self.file.strip('<>')} in Python"
        return str(PurePosixPath(self.folder, self.file))


History = dict[int, list[Version]]  # by run, oldest first


def history_of(folder: RunFolder) -> History:
    try:
        return _history(folder)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UsageError(f"{folder.path / 'run.json'} is damaged in its record of code.") from None


def _history(folder: RunFolder) -> History:
    """Each command that trained in the folder left an entry: the manifest, then its additions."""
    manifest = folder.manifest
    additions = manifest.get("additions", [])
    by_name_too = any("code_by_role" not in entry for entry in (manifest, *additions))

    # From the last entry back: a run that was rewound has lost what earlier entries trained.
    reached = {run["run"]: math.inf for run in folder.runs}
    history: History = defaultdict(list)
    for entry in (*reversed(additions), manifest | {"runs": _first_runs(manifest)}):
        versions = versions_in(entry, manifest, by_name_too)
        steps = entry.get("from_steps", [None] * len(entry["runs"]))
        for run, step in zip(entry["runs"], steps, strict=True):
            if reached[run] > (step or 0):
                history[run] = [*versions, *history[run]]
            if step is not None:
                reached[run] = min(reached[run], step)
    for origin in manifest.get("origin_code", []):
        version = Version(ORIGIN, str(origin["file"]), str(origin["digest"]))
        for run in origin["runs"]:
            history[run].insert(0, version)
    return {run["run"]: list(dict.fromkeys(history[run["run"]])) for run in folder.runs}


def versions_in(
    entry: Mapping[str, Any], sources: Mapping[str, Any], by_name_too: bool = False
) -> list[Version]:
    """`sources` has the keys algorithm_source and env_source."""
    versions = [
        Version(role, str(file), str(digest), _folder_of(sources.get(f"{role}_source")))
        for role, hashes in entry.get("code_by_role", {}).items()
        for file, digest in hashes.items()
    ]
    if by_name_too:
        # A file in a package has a longer path in the newer entries, so they get both names.
        named = {(version.role, version.file) for version in versions}
        by_name = _by_file_name(entry.get("code", {}), sources)
        versions += [version for version in by_name if (version.role, version.file) not in named]
    return versions


def _by_file_name(code: Mapping[str, str], sources: Mapping[str, Any]) -> Iterator[Version]:
    """Version 0.1.0 recorded only file names, and not whether the algorithm or the env used one."""
    where = {
        role: (sources.get(f"{role}_source") or "").rpartition(":")[0] for role in (ALGORITHM, ENV)
    }
    paths = {
        role: PurePosixPath(text if text.endswith(".py") else text.replace(".", "/") + ".py")
        for role, text in where.items()
        if text and not text.startswith("seedbed.")
    }
    for name, digest in code.items():
        roles = [role for role, path in paths.items() if path.name == name]
        if len({paths[role] for role in roles}) > 1:  # of two namesakes, the env's was kept
            roles = [ENV]
        for role in roles or list(paths)[:1]:
            package = "" if where[role].endswith(".py") else paths[role].parent
            file = str(PurePosixPath(package, name))
            yield Version(role, file, str(digest), _folder_of(sources[f"{role}_source"]))


def _folder_of(source: str | None) -> str:
    where = (source or "").rpartition(":")[0]
    return str(PurePosixPath(where).parent) if where.endswith(".py") else "."


def _first_runs(manifest: Mapping[str, Any]) -> list[int]:
    """The runs that the folder began with. A study may have added seeds since."""
    with suppress(ValueError, IndexError):
        words = shlex.split(manifest["command"])
        seeds = words[words.index("--seeds") + 1]
        first = int(words[words.index("--first-seed") + 1]) if "--first-seed" in words else 0
        listed = (
            set(map(int, seeds.split(","))) if "," in seeds else range(first, first + int(seeds))
        )
        return [run["run"] for run in manifest["runs"] if run["seed"] in listed]
    return [run["run"] for run in manifest["runs"]]


def choice_of(manifest: Mapping[str, Any]) -> list[Version]:
    """Folders of different algorithms may share no file, and are still not one arm."""
    versions = [Version(ALGORITHM, CHOICE, manifest["algorithm"])]
    if ":" in (source := str(manifest.get("algorithm_source"))):
        name = PurePosixPath(source).name.replace(".py:", ":")
        versions.append(Version(ALGORITHM, f"{CHOICE} of file", name))
    return versions


def incomparable_roles(folder: RunFolder, code: Mapping[str, Any]) -> list[str]:
    """Those for which the folder recorded nothing that `code` could be checked against."""
    versions = {version for own in history_of(folder).values() for version in own}
    roles = []
    optional = {REGISTRATION, CONTENTS}
    for role, hashes in code["code_by_role"].items():
        before = {version.file for version in versions if version.role == role} - optional
        now = hashes.keys() - optional
        if (DEFINITION in before) != (DEFINITION in now) or (now and not before):
            roles.append(role)
    return roles


def changed_files(folder: RunFolder, code: Mapping[str, Any]) -> list[str]:
    versions = [version for own in history_of(folder).values() for version in own]
    return differing(versions, code, folder.manifest)


def differing(
    versions: Iterable[Version], code: Mapping[str, Any], sources: Mapping[str, Any]
) -> list[str]:
    """The titles of the files of which `code`, an entry as in run.json, has another version."""
    now = versions_in(code, sources, by_name_too=True)
    current = {(version.role, version.file): version.digest for version in now}
    distinct = dict.fromkeys(versions)
    changed = [v for v in distinct if current.get((v.role, v.file), v.digest) != v.digest]
    causes = [v for v in changed if not any(other.explains(v) for other in changed)]
    return list(dict.fromkeys(version.title for version in causes))
