"""Load the object that `file.py:name` or `package.module:name` points at."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from seedbed.envs.errors import UsageError, unknown

_FILES: dict[str, list[Path]] = {}  # by module


def is_import_path(text: str) -> bool:
    return text.endswith(".py") or (":" in text and text.rpartition(":")[2].isidentifier())


def absolute(path: str) -> str:
    where, _, name = path.rpartition(":")
    return f"{Path(where).resolve()}:{name}" if where.endswith(".py") else path


def load_object(path: str) -> Any:
    module, name = _load(path)
    return getattr(module, name)


def code_hashes(path: str) -> dict[str, str]:
    """By file name, a hash of the user's file and of their modules that it imported."""
    files = _FILES[_load(path)[0].__name__]
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in files}


@contextmanager
def by_value() -> Iterator[None]:
    """Within the block, pickles hold the code of the user's modules and not just their names."""
    files, before = (
        {f for own in _FILES.values() for f in own},
        cloudpickle.list_registry_pickle_by_value(),
    )
    modules = [m for m in list(sys.modules.values()) if isinstance(m, ModuleType)]
    own = [m for m in modules if Path(vars(m).get("__file__") or "") in files]
    own = [module for module in own if module.__name__ not in before]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _own_files(modules: list[ModuleType]) -> list[Path]:
    files = (vars(m).get("__file__") for m in modules if not m.__name__.startswith("seedbed"))
    installed = (sys.prefix, sys.base_prefix)
    found = [f for f in files if f and "site-packages" not in f and not f.startswith(installed)]
    return sorted({Path(file) for file in found if Path(file).is_file()})


def _load(path: str) -> tuple[ModuleType, str]:
    where, _, name = path.rpartition(":")
    if path.endswith(".py"):
        raise UsageError(f"Say what to take from the file, as in {path}:NAME.")
    before = set(sys.modules)
    module = _load_file(Path(where)) if where.endswith(".py") else _load_module(where)
    imported = [m for n, m in sys.modules.items() if n not in before and isinstance(m, ModuleType)]
    _FILES.setdefault(module.__name__, _own_files([module, *imported]))
    if not hasattr(module, name):
        raise unknown(f"name in {where}:", name, [n for n in vars(module) if n[0] != "_"])
    return module, name


def _load_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is neither a module nor a file that ends in .py.")
    _allow_imports_from(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # one of the module's own imports failed, and the traceback shows which
        raise UsageError(f"There is no module named {name!r}.") from None


def _load_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    file = file.resolve()
    # A private name cannot shadow a package, and an edited file counts as a new module.
    digest = hashlib.sha256(bytes(file) + file.read_bytes()).hexdigest()[:8]
    name = f"_seedbed_user_{digest}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        _allow_imports_from(file.parent)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(module)  # workers cannot import it by that name
    return sys.modules[name]


def _allow_imports_from(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
