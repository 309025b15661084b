"""Which version of the user's code each run of a folder was trained with, from its run.json."""

import math
import shlex
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from seedbed.envs.errors import UsageError
from seedbed.experiments.storage.records import CodeRecord, CommandRecord, Manifest
from seedbed.experiments.storage.run_folder import RunFolder

# The roles that code can have.
ALGORITHM = "algorithm"
ENV = "env"
ORIGIN = "origin"  # the code of the run that this one started from

# What is hashed beside files.
DEFINITION = "<definition>"  # an object that was given in Python
REGISTRATION = "<registration>"  # what an env id stands for
CONTENTS = "<contents>"  # the lists, dicts and arrays of either, which running it may change
CHOICE = "<choice>"  # which algorithm it is


@dataclass(frozen=True)
class Version:
    """One file, as it was when a run was trained."""

    role: str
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
        """Its name in a message."""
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
    commands: list[tuple[CommandRecord, list[int]]] = [(manifest, _first_runs(manifest))]
    commands += [(addition, addition["runs"]) for addition in additions]

    # From the last command back, since a run that was rewound has lost what earlier ones trained.
    rewound_to = {run["run"]: math.inf for run in folder.runs}
    history: History = defaultdict(list)
    for entry, runs in reversed(commands):
        versions = versions_in(entry, manifest, by_name_too)
        from_steps = entry.get("from_steps", [None] * len(runs))
        for run, step in zip(runs, from_steps, strict=True):
            if rewound_to[run] > (step or 0):
                history[run] = [*versions, *history[run]]
            if step is not None:
                rewound_to[run] = min(rewound_to[run], step)
    for origin in manifest.get("origin_code", []):
        version = Version(ORIGIN, str(origin["file"]), str(origin["digest"]))
        for run in origin["runs"]:
            history[run].insert(0, version)
    return {run["run"]: list(dict.fromkeys(history[run["run"]])) for run in folder.runs}


def versions_in(
    entry: CodeRecord, sources: Mapping[str, object], by_name_too: bool = False
) -> list[Version]:
    """The versions that an entry records.

    Args:
        entry: a command's record of code.
        sources: has the keys algorithm_source and env_source, as a manifest does.
        by_name_too: add the files as version 0.1.0 named them, to compare with such an entry.
    """
    versions = [
        Version(role, str(file), str(digest), _folder_of(_module_of(sources, role)))
        for role, hashes in entry.get("code_by_role", {}).items()
        for file, digest in hashes.items()
    ]
    if by_name_too:
        # A file in a package has a longer path in the newer entries, so they get both names.
        named = {(version.role, version.file) for version in versions}
        by_name = _by_file_name(entry.get("code", {}), sources)
        versions += [version for version in by_name if (version.role, version.file) not in named]
    return versions


def _by_file_name(code: Mapping[str, str], sources: Mapping[str, object]) -> Iterator[Version]:
    """Version 0.1.0 recorded only file names, and not whether the algorithm or the env used one."""
    modules = {role: _module_of(sources, role) for role in (ALGORITHM, ENV)}
    paths = {
        role: PurePosixPath(module if module.endswith(".py") else module.replace(".", "/") + ".py")
        for role, module in modules.items()
        if module and not module.startswith("seedbed.")
    }
    for name, digest in code.items():
        roles = [role for role, path in paths.items() if path.name == name]
        if len({paths[role] for role in roles}) > 1:  # of two namesakes, the env's was kept
            roles = [ENV]
        if not roles:  # a file that one of them imported counts for the first
            roles = list(paths)[:1]
        for role in roles:
            package = "" if modules[role].endswith(".py") else paths[role].parent
            file = str(PurePosixPath(package, name))
            yield Version(role, file, str(digest), _folder_of(modules[role]))


def _module_of(sources: Mapping[str, object], role: str) -> str:
    """The part before the colon of folder/file.py:NAME or module:NAME; otherwise empty."""
    source = sources.get(f"{role}_source") or ""
    if not isinstance(source, str):
        raise TypeError(f"{role}_source is not text")
    return source.rpartition(":")[0]


def _folder_of(module: str) -> str:
    return str(PurePosixPath(module).parent) if module.endswith(".py") else "."


def _first_runs(manifest: Manifest) -> list[int]:
    """The runs that the folder began with. A study may have added seeds since."""
    try:
        seeds = _seeds_in(manifest["command"])
    except (ValueError, IndexError):
        return [run["run"] for run in manifest["runs"]]
    return [run["run"] for run in manifest["runs"] if run["seed"] in seeds]


def _seeds_in(command: str) -> Container[int]:
    words = shlex.split(command)
    seeds = words[words.index("--seeds") + 1]
    first = int(words[words.index("--first-seed") + 1]) if "--first-seed" in words else 0
    if "," in seeds:
        return {int(seed) for seed in seeds.split(",")}
    return range(first, first + int(seeds))


def choice_of(manifest: Manifest) -> list[Version]:
    """The algorithm's name as a version, so that folders which share no file still differ."""
    versions = [Version(ALGORITHM, CHOICE, manifest["algorithm"])]
    source = str(manifest.get("algorithm_source"))
    if ":" in source:
        name = PurePosixPath(source).name.replace(".py:", ":")
        versions.append(Version(ALGORITHM, f"{CHOICE} of file", name))
    return versions


def incomparable_roles(folder: RunFolder, code: CodeRecord) -> list[str]:
    """The roles for which the folder recorded nothing that `code` could be checked against."""
    versions = set(_all_versions(folder))
    roles = []
    optional = {REGISTRATION, CONTENTS}
    for role, hashes in code["code_by_role"].items():
        before = {version.file for version in versions if version.role == role} - optional
        now = hashes.keys() - optional
        if (DEFINITION in before) != (DEFINITION in now) or (now and not before):
            roles.append(role)
    return roles


def changed_files(folder: RunFolder, code: CodeRecord) -> list[str]:
    """The titles of the files that differ from those that any of the folder's runs used."""
    return differing(_all_versions(folder), code, folder.manifest)


def _all_versions(folder: RunFolder) -> list[Version]:
    return [version for of_run in history_of(folder).values() for version in of_run]


def differing(
    versions: Iterable[Version], code: CodeRecord, sources: Mapping[str, object]
) -> list[str]:
    """The titles of the files of which `code` has another version."""
    now = versions_in(code, sources, by_name_too=True)
    current = {(version.role, version.file): version.digest for version in now}
    distinct = dict.fromkeys(versions)
    changed = [v for v in distinct if current.get((v.role, v.file), v.digest) != v.digest]
    causes = [v for v in changed if not any(other.explains(v) for other in changed)]
    return list(dict.fromkeys(version.title for version in causes))
