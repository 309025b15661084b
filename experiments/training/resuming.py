"""Rebuild a folder's job from its run.json, and finish or extend it."""

import ast
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import chdir, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from seedbed.agents.algorithms import Algorithm
from seedbed.agents.values import COUNT
from seedbed.envs.errors import UsageError
from seedbed.envs.registry import BACKENDS, EnvSource, find_env
from seedbed.experiments.result import Result
from seedbed.experiments.run_folder import RunFolder
from seedbed.experiments.training.jobs import train_jobs
from seedbed.experiments.training.plan import Job, Run, find_algorithm, hashes_of
from seedbed.experiments.training.shards import read_device
from seedbed.experiments.training.trust import source_of


def resume(
    path: str | PathLike[str],
    *,
    steps: int | None = None,
    algorithm: str | Algorithm | None = None,
    env: str | Callable[..., Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    device: str = "cpu",
    workers: int | None = None,
    quiet: bool = False,
) -> Result:
    """Finish the runs of a folder from their checkpoints.

    Args:
        steps: a new, larger total per run, which extends finished runs too.
        algorithm, env, env_kwargs: needed only if the folder cannot name them: when they were
            Python objects, or your own files on another machine.
        device, workers, quiet: as for `train`.
    """
    folder = RunFolder(Path(path).expanduser())
    runs = [Run(run["run"], run["seed"], folder.settings(run)) for run in folder.runs]
    swept, command = list(folder.runs[0]["settings"]), ["seedbed", "resume", str(path)]
    if steps is not None:
        steps = COUNT.read("steps", steps)
        if "steps" in swept or steps < runs[0].settings.steps:
            cause = (
                "it was swept" if "steps" in swept else f"it is {runs[0].settings.steps:,} already"
            )
            raise UsageError(f"steps is the new total per run, and cannot be {steps:,}: {cause}.")
        runs = [replace(run, settings=replace(run.settings, steps=steps)) for run in runs]
        command += ["--steps", str(steps)]

    source, base = source_of(folder.manifest, "algorithm", algorithm)
    with chdir(base):
        found, code = find_algorithm(source), hashes_of(source)
    if found.name != folder.manifest["algorithm"]:
        raise UsageError(f"{path} was trained by {folder.manifest['algorithm']}, not {found.name}.")
    made, env_code = env_of(folder, env, env_kwargs, None, read_device(device))
    for file, digest in (code | env_code).items():
        if folder.manifest.get("code", {}).get(file, digest) != digest:
            print(f"Warning: {file} has changed since {path} was trained.", file=sys.stderr)

    preset = folder.manifest["preset"]
    job = Job(found, made, preset, runs, swept, shlex.join(command), code | env_code, None, None)
    train_jobs({folder.path: job}, workers, device, quiet, may_exist=True)
    return Result(folder.path)


def env_of(
    folder: RunFolder, env: Any, kwargs: Mapping[str, Any] | None, backend: str | None, device: str
) -> tuple[EnvSource, dict[str, str]]:
    """The folder's env, or a stand-in with the same spaces; and the hashes of its files."""
    source, base = source_of(folder.manifest, "env", env)
    if backend is None:
        backend = folder.manifest["backend"]
        same = backend in BACKENDS and not kwargs and (env is None or backend == "gymnasium")
        backend = backend if same else "auto"
    with chdir(base):
        found = find_env(source, stored_kwargs(folder, kwargs), backend, device)
        code = hashes_of(source)
    if found.spaces != folder.spaces():
        raise UsageError(
            f"{found.name} does not have the spaces that {folder.path} was trained on."
        )
    return found, code


def stored_kwargs(folder: RunFolder, changes: Mapping[str, Any] | None) -> dict[str, Any]:
    kwargs = dict(changes or {})
    for name, text in folder.manifest.get("env_literals", {}).items():
        for attempt in (text, re.sub(r"\binf\b", "1e999", str(text))):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                kwargs.setdefault(name, ast.literal_eval(attempt))
        if name not in kwargs:
            raise UsageError(f"The env argument {name} was an object. Give it again in env_kwargs.")
    return kwargs
