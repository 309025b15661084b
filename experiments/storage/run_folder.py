"""Read a run folder. docs/run-folder.md describes the files."""

import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from seedbed.agents.settings.core import Settings, read_settings, settings_with
from seedbed.agents.settings.kinds import spell
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Spaces
from seedbed.envs.teams import spaces_from_dict
from seedbed.experiments.storage.files import read_json

FORMAT_VERSION = 1
STATUSES = ("finished", "diverged", "interrupted")
NO_OUTCOME = {"status": "interrupted", "steps": 0, "train_return": None, "eval_return": None}
SIGNAL_SCORES = ("eval_success", "eval_cost")  # of envs that report them

_NUMBER = int | float
_SCORE = _NUMBER | None
_MANIFEST = {
    **dict.fromkeys(("algorithm", "env", "backend", "preset", "command"), str),
    **dict.fromkeys(("env_kwargs", "versions", "settings", "spaces"), dict),
    "runs": list,
}
_SUMMARY = {"steps_per_second": _NUMBER | None, "training_seconds": _NUMBER, "runs": list}
_WRITTEN = {"rows": int, "checkpoints": list}
_PLANNED = {"run": int, "seed": int, "settings": dict}
_OUTCOME = _PLANNED | {
    "status": str,
    "steps": int,
    "train_return": _SCORE,
    "eval_return": _SCORE,
}


def checkpoint_path(folder: Path, run: int, previous: bool = False) -> Path:
    return folder / "checkpoints" / f"run-{run}{'.previous' * previous}.pt"


def origin_path(folder: Path, run: int) -> Path:
    return folder / "checkpoints" / f"origin-{run}.pt"


def name_values(values: Mapping[str, Any]) -> str:
    return ",".join(f"{name}={spell(value)}" for name, value in values.items())


def run_name(seed: int, swept: Mapping[str, Any]) -> str:
    return name_values({**swept, "seed": seed})


class RunFolder:
    """The checked content of run.json and summary.json."""

    def __init__(self, path: Path) -> None:
        self.path = path
        manifest_file, summary_file = path / "run.json", path / "summary.json"
        if not manifest_file.is_file():
            cause = "it has no run.json" if path.is_dir() else "there is no such folder"
            if (path / "study.json").exists():
                cause = "it holds a study, whose run folders are ENV/ARM within it"
            raise UsageError(f"{path} is not a run folder: {cause}.")
        manifest = read_versioned(manifest_file, FORMAT_VERSION)
        self.manifest = checked(manifest_file, manifest, _MANIFEST)
        # run.json is written first, so a kill can leave runs that the summary does not list yet.
        summary: Any = {"steps_per_second": None, "training_seconds": 0, "runs": []}
        summary = read_json(summary_file) if summary_file.exists() else summary
        self.summary = checked(summary_file, summary, _SUMMARY)
        planned = [checked(manifest_file, run, _PLANNED)["run"] for run in manifest["runs"]]
        self.runs = [checked(summary_file, run, _OUTCOME) for run in self.summary["runs"]]
        self.runs += [run | NO_OUTCOME for run in manifest["runs"][len(self.runs) :]]
        if not planned or [run["run"] for run in self.runs] != planned:
            raise UsageError(f"{summary_file} and run.json do not list the same runs.")
        for run in self.runs:
            checked(summary_file, run, {name: _SCORE for name in SIGNAL_SCORES if name in run})
            sides = checked(summary_file, {"eval_returns": {}} | run, {"eval_returns": dict})
            checked(
                summary_file, sides["eval_returns"], dict.fromkeys(sides["eval_returns"], _SCORE)
            )
        written = checked(summary_file, {"written": {}} | self.summary, {"written": dict})[
            "written"
        ]
        for entry in checked(summary_file, written, dict.fromkeys(written, dict)).values():
            checked(summary_file, entry, {k: kind for k, kind in _WRITTEN.items() if k in entry})
        if odd := {run["status"] for run in self.runs} - set(STATUSES):
            raise UsageError(f"{summary_file} is damaged: {min(odd)!r} is not a status.")

    def variants(self) -> dict[str, list[dict[str, Any]]]:
        """The runs by their swept values, such as "gamma=0.9"; by "" if nothing was swept."""
        variants: dict[str, list[dict[str, Any]]] = {}
        for run in self.runs:
            variants.setdefault(name_values(run["settings"]), []).append(run)
        return variants

    def written(self, run: Mapping[str, Any]) -> dict[str, Any]:
        """The count of a run's `rows` and the digests of its `checkpoints`, if recorded."""
        return self.summary.get("written", {}).get(str(run["run"]), {})

    def spaces(self) -> Spaces:
        try:
            return spaces_from_dict(self.manifest["spaces"])
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UsageError(f"{self.path / 'run.json'} is damaged in 'spaces'.") from None

    def find_run(self, seed: int | None, run: int | None) -> dict[str, Any]:
        found = [r for r in self.runs if seed in (None, r["seed"]) and run in (None, r["run"])]
        if not found:
            key = "seed" if run is None else "run"
            numbers = [entry[key] for entry in self.runs]
            raise UsageError(
                f"{self.path} has no such run. Its {key}s go from {min(numbers)} to {max(numbers)}."
            )
        if len(found) > 1:
            how = "its seed" if seed is None else f"its run, one of {[r['run'] for r in found]}"
            raise UsageError(f"{len(found)} runs fit. Choose one by {how}.")
        if found[0]["status"] != "finished":
            warning = f"Warning: this run is {found[0]['status']}; its last checkpoint is used."
            print(warning, file=sys.stderr)
        return found[0]

    @cached_property
    def _schema(self) -> type[Settings]:
        names = self.manifest.get("own_settings", [])
        if not isinstance(names, list):
            raise UsageError("own_settings must be a list of names.")
        return settings_with(dict.fromkeys(map(str, names), 0.0))

    def settings(self, run: Mapping[str, Any]) -> Settings:
        try:
            return self._schema(
                **read_settings(self.manifest["settings"] | run["settings"], self._schema)
            )
        except UsageError as error:
            raise UsageError(f"In {self.path / 'run.json'}: {error}") from None


def checked(file: Path, data: Any, expected: Mapping[str, Any]) -> dict[str, Any]:
    for key, kind in expected.items():
        if not isinstance(data, dict) or key not in data or not isinstance(data[key], kind):
            raise UsageError(f"{file} is damaged: {key!r} is missing or has the wrong type.")
    return data


def read_versioned(file: Path, newest: int) -> dict[str, Any]:
    data = checked(file, read_json(file), {"format_version": int})
    if data["format_version"] > newest:
        raise UsageError(
            f"{file} has format version {data['format_version']}, and this seedbed reads "
            f"up to {newest}. Upgrade seedbed to open it."
        )
    return data
