"""Rebuild a folder's job from its run.json, and finish or extend it."""

import ast
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from seedbed.agents.algorithm import Algorithm
from seedbed.agents.settings.kinds import COUNT
from seedbed.envs.errors import UsageError
from seedbed.envs.registry import BACKENDS, ORIGINALS
from seedbed.envs.source import EnvSource
from seedbed.envs.space_differences import difference
from seedbed.experiments.launch.launchers import launcher_for
from seedbed.experiments.launch.machines import Machine
from seedbed.experiments.planning.plan import Job, Run, find_algorithm, find_env_and_code
from seedbed.experiments.provenance.code import (
    Code,
    code_of_algorithm,
    describe_code,
    refuse_namesakes,
)
from seedbed.experiments.provenance.trusted_code import source_of
from seedbed.experiments.readers.seedbed_runs import METRICS, read_rows
from seedbed.experiments.result import Result
from seedbed.experiments.storage.code_history import ALGORITHM, ENV, changed_files
from seedbed.experiments.storage.run_folder import RunFolder
from seedbed.experiments.training.jobs import train_jobs


def resume(
    path: str | PathLike[str],
    *,
    steps: int | None = None,
    algorithm: str | Algorithm | None = None,
    env: str | Callable[..., Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    quiet: bool = False,
    ray: str | None = None,
) -> Result:
    """Finish the runs of a folder from their checkpoints.

    Args:
        steps: a new, larger total per run, which extends finished runs too.
        algorithm, env, env_kwargs: needed only if the folder cannot name them: when they were
            Python objects, or your own files on another machine.
        device, workers, quiet, ray: as for `train`. Runs that began on a CPU stay on one unasked.
    """
    folder = RunFolder(Path(path).expanduser().absolute())
    began_on_cpu = device == "auto" and folder.manifest.get("device", "cpu") == "cpu"
    machine = Machine(workers, "cpu" if began_on_cpu else device, quiet, ray)
    runs = [Run(run["run"], run["seed"], folder.settings(run)) for run in folder.runs]
    swept, command = list(folder.runs[0]["settings"]), ["seedbed", "resume", str(path)]
    if steps is not None:
        steps = COUNT.read("steps", steps)
        runs = [replace(run, settings=replace(run.settings, steps=steps)) for run in runs]
        _check_total(folder, runs, "steps" in swept)
        command += ["--steps", str(steps)]

    found, algorithm_code = algorithm_of(folder, algorithm)
    if set(found.settings) != set(folder.manifest.get("own_settings", ())):
        raise UsageError(f"{found.name} no longer has the settings of its own that {path} lists.")
    _check_same_env(folder, env, env_kwargs or {})
    backend = folder.manifest["backend"] if folder.manifest["backend"] in BACKENDS else "auto"
    with _env_and_code(folder, env, env_kwargs, backend, machine.device) as (made, env_code):
        refuse_namesakes([algorithm_code, env_code])
        code = {ALGORITHM: algorithm_code, ENV: env_code}
        preset = folder.manifest["preset"]
        job = Job(found, made, preset, runs, swept, shlex.join(command), code, None, None)
        with launcher_for(machine, [job]) as launcher:
            train_jobs({folder.path: job}, launcher, may_exist=True)
    return Result(folder.path)


def algorithm_of(folder: RunFolder, given: Any) -> tuple[Algorithm, Code]:
    """The folder's algorithm, and the user's code that it comes from."""
    source, base = source_of(folder.manifest, "algorithm", given)
    with chdir(base):
        found = find_algorithm(source)
        code = code_of_algorithm(source)
    if found.name != (name := folder.manifest["algorithm"]):
        raise UsageError(f"{folder.path} was trained by {name}, not {found.name}.")
    _warn_if_edited(folder, {ALGORITHM: code})
    return found, code


@contextmanager
def env_of(
    folder: RunFolder, env: Any, kwargs: Mapping[str, Any] | None, backend: str | None, device: str
) -> Iterator[EnvSource]:
    """The folder's env, or a stand-in with the same spaces.

    The block runs in the working folder of the training, where the env's data files are.
    """
    with _env_and_code(folder, env, kwargs, backend, device) as (found, _):
        yield found


@contextmanager
def _env_and_code(
    folder: RunFolder, env: Any, kwargs: Mapping[str, Any] | None, backend: str | None, device: str
) -> Iterator[tuple[EnvSource, Code]]:
    source, base = source_of(folder.manifest, "env", env)
    if backend is None:
        backend = folder.manifest["backend"]
        same = backend in BACKENDS and not kwargs and (env is None or backend in ORIGINALS)
        backend = backend if same else "auto"
    with chdir(base):
        found, code = find_env_and_code(source, stored_kwargs(folder, kwargs), backend, device)
        found = found.as_trained(folder.spaces())
        if found.spaces != folder.spaces():
            raise UsageError(
                f"{found.name} lacks the spaces that {folder.path} was trained on: "
                f"{difference(found.spaces, folder.spaces())}."
            )
        _warn_if_edited(folder, {ENV: code})
        yield found, code


def _warn_if_edited(folder: RunFolder, code: Mapping[str, Code]) -> None:
    for file in changed_files(folder, describe_code(code)):
        print(f"Warning: {file} has changed since {folder.path} was trained.", file=sys.stderr)


def _check_total(folder: RunFolder, runs: Sequence[Run], swept: bool) -> None:
    if swept:
        raise UsageError("These runs sweep steps, so they cannot be given one total.")
    logged = read_rows(folder, METRICS).groupby("run")["step"].max()
    for run, before in zip(runs, folder.runs, strict=True):
        total, done = run.settings.total_steps, before["steps"]
        if total < done or (total == done and logged.get(run.number, 0) < done):
            raise UsageError(f"steps is the new total per run, and {done:,} are trained already.")


def _check_same_env(folder: RunFolder, env: Any, kwargs: Mapping[str, Any]) -> None:
    """A folder names one env, so its runs must not go on in another."""
    source, literals = folder.manifest.get("env_source"), folder.manifest.get("env_literals", {})
    if source and isinstance(env, str) and Path(env).name != Path(source).name:
        raise UsageError(f"These runs were trained on {source}, and cannot go on in {env}.")
    for name, value in kwargs.items():
        if name not in literals or _literal(literals[name]) not in ([], [value]):
            raise UsageError(
                f"These runs were not trained with {name}={value!r}, and cannot go on with it."
            )


def _literal(text: str) -> list[Any]:
    """The value that the text spells, in a list; an empty one if it was an object."""
    for attempt in (text, re.sub(r"\binf\b", "1e999", str(text))):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return [ast.literal_eval(attempt)]
    return []


def stored_kwargs(folder: RunFolder, changes: Mapping[str, Any] | None) -> dict[str, Any]:
    kwargs = dict(changes or {})
    for name, text in folder.manifest.get("env_literals", {}).items():
        for value in _literal(text):
            kwargs.setdefault(name, value)
        if name not in kwargs:
            raise UsageError(f"The env argument {name} was an object. Give it again in env_kwargs.")
    return kwargs
