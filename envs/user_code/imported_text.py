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
from typing import Any, NamedTuple

import psutil

from seedbed.envs.user_code.files import Loader, text_on_disk

_START_TIME_MARGIN = 2  # seconds; the system's record of when a process began can be off by one


class _Inferred(NamedTuple):
    spec: object  # kept alive, so that no other object gets its id
    text: bytes


# By the id of a module's spec. Reloading the module makes another spec.
_INFERRED: dict[int, _Inferred] = {}


def text_run_by(namespace: Mapping[str, Any]) -> bytes | None:
    """`namespace` is the module's. None if the file may have been edited since the import.

    A file that was saved while this process ran counts as unedited if it defines the module's
    functions and constants.
    """
    spec = namespace.get("__spec__")
    file = Path(namespace["__file__"])
    loader = getattr(spec, "loader", None)
    if isinstance(loader, Loader):
        return loader.text
    if id(spec) in _INFERRED:
        return _INFERRED[id(spec)].text
    text = text_on_disk(file)
    if type(loader) is not SourceFileLoader:  # such as a compiled extension, which cannot reload
        return text
    if _is_older_than_process(file) or _matches_module(text, namespace):
        _INFERRED[id(spec)] = _Inferred(spec, text)
        return text
    return None


def _is_older_than_process(file: Path) -> bool:
    began = psutil.Process().create_time() - _START_TIME_MARGIN
    return file.exists() and file.stat().st_mtime < began


def _matches_module(text: bytes, namespace: Mapping[str, Any]) -> bool:
    """Whether the text defines the functions, methods and constants that the module holds."""
    file = namespace["__file__"]
    try:
        compiled = set(code_within(compile(text, file, "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return False
    members = list(namespace.values())
    members += [x for owner in members if isinstance(owner, type) for x in vars(owner).values()]
    running = {x.__code__ for x in members if inspect.isfunction(x)}
    if any(code.co_filename == file and code not in compiled for code in running):
        return False
    return not has_changed_constants(text, namespace)


def has_changed_constants(text: bytes, namespace: Mapping[str, object]) -> bool:
    """Whether a name that the text sets once, to a literal, has another value in the module."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # such as a compiled extension
        return False
    bindings = Counter(map(_name_bound_by, ast.walk(tree)))
    for node in tree.body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value)):
                if bindings[name] == 1 and repr(namespace.get(name)) != repr(value):
                    return True
    return False


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    return (node.asname or node.name) if isinstance(node, ast.alias) else None


def code_within(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function and class that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_within(constant)
