"""What an env gets for a True, False or None that has no quotes in a study's env_kwargs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from seedbed.experiments.storage.files import plain
from seedbed.experiments.storage.run_folder import RunFolder
from seedbed.experiments.storage.study_folder import read_index
from seedbed.experiments.studies.toml_file import Bare, TomlTable

# Lower-case none is no word of Python's, and envs use it as the name of an option.
_MEANINGS = {"True": True, "False": False, "None": None}


def in_python(value: object) -> object:
    """The value with Python's meaning for each bare word. As text, "False" would count as true."""
    if isinstance(value, dict):
        return {key: in_python(item) for key, item in value.items()}
    if isinstance(value, list):
        return [in_python(item) for item in value]
    if isinstance(value, Bare):
        return _MEANINGS.get(value, str(value))
    return value


def keep_text_of_earlier_runs(declared: Mapping[str, object], root: Path) -> list[str]:
    """Where the runs in `root` got a bare word as text, put that text into `declared`.

    The study then goes on in the env that it began in. Returns a warning for each such argument.
    """
    with_words = [
        (table, name)
        for table in _env_tables(declared)
        for name, value in table.items()
        if repr(in_python(value)) != repr(value)
    ]
    if not with_words or not (root / "study.json").exists():
        return []
    trained = _trained_arguments(root)
    warnings = []
    for table, name in with_words:
        meant = in_python(table[name])
        as_text = _as_text(table[name])
        if plain(as_text) in trained[name] and plain(meant) not in trained[name]:
            table[name] = as_text
            warnings.append(
                f"The runs in {root} gave their env {name} = {as_text!r}, and further runs do too. "
                f"That is text, which Python counts as true. To train with {name} = {meant!r}, "
                "give the study another folder with --out."
            )
    return list(dict.fromkeys(warnings))


def _env_tables(table: Mapping[str, object]) -> Iterator[TomlTable]:
    """The env_kwargs of the study, of its envs and of its arms."""
    for key, value in table.items():
        if not isinstance(value, dict):
            continue
        if key == "env_kwargs":
            yield value
        else:
            yield from _env_tables(value)


def _trained_arguments(root: Path) -> dict[str, list[object]]:
    """For each env argument, the values that it had in the study's run folders."""
    trained = defaultdict(list)
    _, cells = read_index(root)
    for cell in cells:
        if (root / cell.folder / "run.json").exists():
            for name, value in RunFolder(root / cell.folder).manifest["env_kwargs"].items():
                trained[name].append(value)
    return trained


def _as_text(value: object) -> object:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return str(value) if isinstance(value, Bare) else value
