"""The text that a module was imported from, which its file may no longer hold.

seedbed knows it for the modules that it imported itself. For those that the user's script imported,
Python keeps no record, so it has to be inferred.
"""

import ast
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

import psutil

from seedbed.envs.user_files import Loader, text_on_disk

# By the id of a module's spec, which is kept so that the id stays its own. Reloading makes another.
_INFERRED: dict[int, tuple[object, bytes]] = {}


def text_run_by(namespace: Mapping[str, Any], may_guess: bool = False) -> bytes | None:
    """`namespace` is the module's. None if the file may have been edited since the import.

    With `may_guess`, a file that was saved while this process ran still counts as unedited if the
    module's functions and constants are the ones that it spells.
    """
    spec, file = namespace.get("__spec__"), Path(namespace["__file__"])
    loader = getattr(spec, "loader", None)
    if isinstance(loader, Loader):
        return loader.text
    if id(spec) in _INFERRED:
        return _INFERRED[id(spec)][1]
    text = text_on_disk(file)
    if type(loader) is not SourceFileLoader:  # such as a compiled extension, which cannot reload
        return text
    if _is_older_than_process(file) or (may_guess and _spells(text, namespace)):
        _INFERRED[id(spec)] = (spec, text)
        return text
    return None


def _is_older_than_process(file: Path) -> bool:
    # The system's record of when a process began can be off by a second.
    return file.exists() and file.stat().st_mtime < psutil.Process().create_time() - 2


def _spells(text: bytes, namespace: Mapping[str, Any]) -> bool:
    file = namespace["__file__"]
    try:
        tree = ast.parse(text)
        compiled = set(code_within(compile(text, file, "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return False
    members = list(namespace.values())
    members += [x for owner in members if isinstance(owner, type) for x in vars(owner).values()]
    running = {x.__code__ for x in members if inspect.isfunction(x)}
    if any(code.co_filename == file and code not in compiled for code in running):
        return False
    return all(repr(namespace.get(name)) == repr(value) for name, value in _constants(tree))


def _constants(tree: ast.Module) -> Iterator[tuple[str, object]]:
    """The names that the module sets to a literal, and nowhere to anything else."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    assignments = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    for node in tree.body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value)):
                if assignments[name] == 1:
                    yield name, value


def code_within(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function and class that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_within(constant)
