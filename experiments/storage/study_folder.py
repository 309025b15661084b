"""A study folder: study.json, which lists the grid, and a run folder for each cell of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from seedbed.envs.errors import UsageError
from seedbed.experiments.storage.code_history import Version, history_of, versions_in
from seedbed.experiments.storage.files import read_json
from seedbed.experiments.storage.run_folder import RunFolder, checked, read_versioned

FORMAT_VERSION = 1
SEEDBED, SB3 = "seedbed", "stable-baselines3"

_INDEX = {"command": str, "file": str, "text": str, "cells": list}
_CELL = {"arm": str, "env": str, "library": str, "folder": str, "seeds": list}


@dataclass(frozen=True)
class Cell:
    """One arm on one env."""

    arm: str
    env: str
    library: str
    folder: str  # within the study's folder
    seeds: list[int]

    def sb3_run(self, root: Path, seed: int) -> Path:
        return root / self.folder / f"seed-{seed}"

    def outcomes(self, root: Path) -> dict[int, Mapping[str, Any]]:
        """By seed, the runs that have ended."""
        if self.library == SB3:
            return {s: {"status": "finished"} for s in self.seeds if self.sb3_run(root, s).is_dir()}
        if not (root / self.folder / "run.json").exists():
            return {}
        ended = {
            r["seed"]: r for r in RunFolder(root / self.folder).runs if r["status"] != "interrupted"
        }
        return {seed: ended[seed] for seed in self.seeds if seed in ended}

    def code(self, root: Path) -> dict[int, list[Version]]:
        """By seed, the versions of the user's files that its run was trained with."""
        if self.library == SB3:
            files = {seed: self.sb3_run(root, seed) / "result.json" for seed in self.outcomes(root)}
            return {seed: _sb3_code(file) for seed, file in files.items()}
        if not (root / self.folder / "run.json").exists():
            return {}
        folder = RunFolder(root / self.folder)
        history = history_of(folder)
        return {r["seed"]: history[r["run"]] for r in folder.runs if r["seed"] in self.seeds}


def _sb3_code(file: Path) -> list[Version]:
    try:
        return versions_in(read_json(file), {})
    except AttributeError:
        raise UsageError(f"{file} is damaged in its record of code.") from None


def read_index(root: Path) -> tuple[dict[str, Any], list[Cell]]:
    file = root / "study.json"
    index = checked(file, read_versioned(file, FORMAT_VERSION), _INDEX)
    cells = [Cell(**{key: checked(file, c, _CELL)[key] for key in _CELL}) for c in index["cells"]]
    for cell in cells:
        paths = (PurePosixPath(cell.folder), PureWindowsPath(cell.folder))
        outside = any(path.anchor or ".." in path.parts for path in paths)
        if outside or not cell.seeds or not all(type(seed) is int for seed in cell.seeds):
            raise UsageError(f"{file} is damaged in the entry for {cell.arm} on {cell.env}.")
    return index, cells
