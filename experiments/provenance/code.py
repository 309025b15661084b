"""The user's code behind a job's algorithm and env, as hashes."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seedbed.agents.algorithm import Algorithm
from seedbed.envs.errors import UsageError
from seedbed.envs.user_code.files import (
    Modules,
    digest,
    file_of,
    is_imported_by_user,
    is_users,
    locate,
    modules_of_env_id,
    reached_from,
    registration_of,
    reloaded_under,
    reread,
    text_of,
)
from seedbed.envs.user_code.imported_text import has_changed_constants, text_run_by
from seedbed.envs.user_code.loading import PRIVATE, is_import_path, roots_of
from seedbed.experiments.provenance.fingerprint import Fingerprint, registered_values
from seedbed.experiments.storage.code_history import CONTENTS, DEFINITION, REGISTRATION
from seedbed.experiments.storage.records import CodeRecord

# Modules that are not as importing their files would make them. Workers must be sent their code.
OUTDATED: set[Path] = set()


@dataclass(frozen=True)
class Code:
    """That of an algorithm, or of an env."""

    modules: Modules = field(default_factory=dict)
    digests: Mapping[Path, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)  # hashes of what no file holds
    notes: tuple[str, ...] = ()

    def hashes(self) -> dict[str, str]:
        """By each file's path from the folder that it is imported from, so that it can move."""
        named: dict[str, str] = {}
        for file, module in self.modules.items():
            depth = module.count(".") + 1 + (file.stem == "__init__" and PRIVATE not in module)
            if "/".join(file.parts[-depth:]) in named:
                depth += 1
            named["/".join(file.parts[-depth:])] = self.digests[file]
        return dict(sorted(named.items())) | dict(self.values)

    def by_file_name(self) -> dict[str, str]:
        own = sorted(file for file in self.modules if is_users(str(file)))
        return {file.name: self.digests[file] for file in own}

    def with_later_imports(self) -> "Code":
        """With the modules that have since been imported under a computed name."""
        modules = reached_from(self.modules)
        digests = {file: digest(text_of(file)) for file in modules} | dict(self.digests)
        return replace(self, modules=modules, digests=digests)


def code_of_algorithm(algorithm: str | Algorithm) -> Code:
    """To be asked just after the algorithm was loaded."""
    if isinstance(algorithm, str):
        return _code_at(algorithm) if is_import_path(algorithm) else Code()
    return _code_of_object(replace(algorithm, callback=None), DEFINITION)  # that only watches


def code_of_env(env: Any, backend: str) -> Code:
    """To be asked just after the env was found, for this backend."""
    if not isinstance(env, str):
        return _code_of_object(env, DEFINITION)
    if is_import_path(env):
        return _code_at(env)
    if ":" in env:
        homes = [locate(name) for name in modules_of_env_id(env)]
        return _code_at(env, {file: name for home in homes for file, name in home.items()})
    spec = registration_of(env)
    if backend in ("gymnasium", "vector", "tensor", "pettingzoo") and spec:
        # Any script may have registered the id, with a class or with arguments of its own.
        is_ours = "seedbed." in f"{spec.entry_point} {getattr(spec.entry_point, '__module__', '')}"
        if not is_ours:
            return _code_of_object(registered_values(spec), REGISTRATION, modules_of_env_id(env))
    return Code()


def code_on_disk(source: str, recorded: Iterable[str]) -> Code:
    """What loading `file.py:name` or `module:name` would import. Nothing is imported.

    `recorded` are the files that it was once seen to import, as `Code.hashes` names them.
    """
    modules = reread(roots_of(source.rpartition(":")[0]))
    for file in recorded:
        name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        modules = locate(name) | modules
    modules = reached_from(modules)
    return Code(modules, {file: digest(text_of(file)) for file in modules})


def _code_at(source: str, also: Modules | None = None) -> Code:
    roots = roots_of(source.rpartition(":")[0]) | (also or {})
    return _code_in_memory(reached_from(roots), {})


def _code_of_object(value: Any, name: str, imported: Iterable[str] = ()) -> Code:
    """The object was made before, so its modules may be older than their files."""
    found = Fingerprint(value)
    roots: Modules = {}
    running: dict[Path, dict[str, Any]] = {}  # the namespaces of the modules that will run
    for namespace in found.namespaces.values():
        file, module = namespace.get("__file__"), namespace.get("__name__", "__main__")
        if module != "__main__" and is_users(file):
            roots[Path(str(file)).resolve()] = module
            running[Path(str(file)).resolve()] = namespace
    for module in sorted({*imported, *found.imported} - {""}):
        roots |= locate(module)
    values = {name: found.digest}
    if found.contents:
        values[CONTENTS] = found.contents
    return replace(_code_in_memory(reread(roots), running), values=values)


def _code_in_memory(modules: Modules, running: Mapping[Path, Mapping[str, Any]]) -> Code:
    """Each file counts with the text that it was imported from, if it has been imported.

    `running` has the namespaces of modules that may since have left `sys.modules`.
    """
    digests, changed = {}, []
    for file, name in modules.items():
        module, namespace = sys.modules.get(name), running.get(file)
        if namespace is None and file_of(module) == file:
            namespace = vars(module)
        text = text_run_by(namespace) if namespace else text_of(file)
        digests[file] = f"not {digest(text_of(file))}" if text is None else digest(text)
        is_edited = text != text_of(file)
        may_be_patched = namespace is not None and is_imported_by_user(module)
        if is_edited or (may_be_patched and has_changed_constants(text_of(file), vars(module))):
            changed.append(file)

    OUTDATED.difference_update(modules)
    for file, name in modules.items():
        if changed and not reached_from({file: name}).keys().isdisjoint(changed):
            OUTDATED.add(file)
    notes = [
        f"{file.name} has changed since Python imported it, on disk or in memory. What trains is "
        "the code in memory. To train the file's, import it again or restart Python."
        for file in changed
    ]
    notes += [
        f"{file.name} was imported before {other.name} was reloaded, so it may still use the old "
        "code. Reload it too, or restart Python."
        for file, name in modules.items()
        for other in reloaded_under(file, name)
    ]
    return Code(modules, digests, notes=tuple(notes))


def describe_code(code: Mapping[str, Code]) -> CodeRecord:
    """The keys of run.json that record the code of each role."""
    by_name = {name: x for own in code.values() for name, x in own.by_file_name().items()}
    return {"code": by_name, "code_by_role": {role: own.hashes() for role, own in code.items()}}


def refuse_namesakes(codes: Iterable[Code]) -> None:
    """A process has one module of each name, so one of two users would get the other's."""
    first: dict[str, tuple[Path, str]] = {}
    for code in codes:
        for file, module in code.modules.items():
            if module not in first and not code.values:  # an object's modules are imported already
                # What a worker would import, now that the folder of every file is on the path.
                for found, name in locate(module).items():
                    if name == module:
                        first[module] = (found, digest(text_of(found)))
            other, theirs = first.setdefault(module, (file, code.digests[file]))
            if other != file and theirs != code.digests[file]:
                raise UsageError(
                    f"{other} and {file} would both be imported as {module!r}, so one would stand "
                    "in for the other. Rename one of the two."
                )
