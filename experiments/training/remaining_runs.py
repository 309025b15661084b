"""Which runs of a job an existing folder still lacks, and the checkpoints that they go on from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from seedbed.agents.saving.checkpoints import DamagedCheckpoint, decode_checkpoint, read_checkpoint
from seedbed.agents.saving.keys import ALIVE, iteration_of
from seedbed.envs.errors import UsageError
from seedbed.envs.messages import warn
from seedbed.experiments.planning.job import Job, Run
from seedbed.experiments.planning.warm_start import stored_start
from seedbed.experiments.storage.best_policies import read_bests
from seedbed.experiments.storage.buffer_files import has_buffer
from seedbed.experiments.storage.files import read_limited, to_json
from seedbed.experiments.storage.records import Outcome, PlannedRun
from seedbed.experiments.storage.run_checkpoints import refuse_foreign
from seedbed.experiments.storage.run_folder import (
    METRICS,
    RunFolder,
    buffer_path,
    checkpoint_path,
    origin_path,
)
from seedbed.experiments.training.manifest import describe_run

_MAX_ORIGIN_BYTES = 2**34


class Remaining(NamedTuple):
    runs: list[Run]  # all that are to be trained, numbered as in the folder
    new: list[PlannedRun]  # those of them that run.json does not list yet


def remaining_runs(folder: RunFolder, job: Job) -> Remaining:
    """The runs of `job` that the folder lacks or has not ended."""
    known = {_identity(outcome): outcome for outcome in folder.runs}
    remaining = Remaining(runs=[], new=[])
    for run in job.runs:
        before = known.get(_identity(describe_run(job, run)))
        if before is None:
            numbered = replace(run, number=len(folder.runs) + len(remaining.new))
            remaining.runs.append(numbered)
            remaining.new.append(describe_run(job, numbered))
        elif before["status"] not in ("diverged", "stopped"):
            saved = _checkpoints(folder, before)
            is_done = before["status"] == "finished" and run.settings.n_iterations in saved
            has_buffers = job.teams.lineup.replay_settings(job.env.spaces, run.settings)
            if has_buffers and not is_done:
                saved = _with_buffers(folder, before, run, saved)
            if _needs_training(folder, before, run, saved):
                remaining.runs.append(_continued(folder, before, run, saved))
    return remaining


def _identity(run: PlannedRun) -> tuple[int, str]:
    """A run is known by its seed and its swept values, as they are stored."""
    return run["seed"], to_json(run["settings"])


def _continued(folder: RunFolder, before: Outcome, run: Run, saved: Mapping[int, bytes]) -> Run:
    if folder.manifest.get("start_from") and not run.origin:
        file = origin_path(folder.path, before["run"])
        run = replace(run, origin=read_limited(file, _MAX_ORIGIN_BYTES))
        run = replace(run, start=stored_start(folder.manifest))
    bests = read_bests(folder, before)
    return replace(run, number=before["run"], batch=before.get("batch"), saved=saved, bests=bests)


def _needs_training(
    folder: RunFolder, before: Outcome, run: Run, saved: Mapping[int, bytes]
) -> bool:
    """A finished run does too if only an earlier checkpoint is left, but not if none is."""
    total = run.settings.n_iterations
    name = f"Run {before['run']} of {folder.path}"
    if saved and not (folder.path / METRICS).exists():
        raise UsageError(f"{folder.path / METRICS} is missing, so the runs cannot be continued.")
    if max(saved, default=0) > total:
        raise UsageError(f"{name} has trained past that many steps already.")
    if before["status"] == "interrupted":
        if before["steps"] and not saved:
            warn(f"{name} has no usable checkpoint, and starts again.")
        return True
    if not saved and total > folder.settings(before).n_iterations:
        raise UsageError(f"{name} has no usable checkpoint, so it cannot be extended.")
    return bool(saved) and total not in saved


def _checkpoints(folder: RunFolder, run: Outcome) -> dict[int, bytes]:
    """The run's previous and latest checkpoints by iteration, as far as they can be read."""
    saved = {}
    for previous in (True, False):
        file = checkpoint_path(folder.path, run["run"], previous)
        if not file.exists():
            continue
        try:
            state = read_checkpoint(file)
            refuse_foreign(folder, run, file, state)
        except DamagedCheckpoint as error:
            warn(f"{error} It is passed over.")
        except UsageError as error:
            raise UsageError(f"{error} Put the run's own back, or remove the file.") from None
        else:
            saved[iteration_of(state)] = file.read_bytes()
    return saved


def _with_buffers(
    folder: RunFolder, before: Outcome, run: Run, saved: Mapping[int, bytes]
) -> dict[int, bytes]:
    """The checkpoints that the run can go on from, since their replay buffers are whole."""
    usable = {}
    for iteration, content in saved.items():
        state = decode_checkpoint(content, before["run"])
        is_under_way = 0 < iteration < run.settings.n_iterations and bool(state[ALIVE])
        if not is_under_way or has_buffer(folder, before, iteration):
            usable[iteration] = content
    if not saved or max(saved) in usable:
        return usable
    file = buffer_path(folder.path, before["run"], max(saved))
    fault = f"The replay buffer {file} is {'damaged' if file.exists() else 'missing'}"
    if before["status"] == "finished":
        raise UsageError(
            f"{fault}, so run {before['run']} cannot be extended. --start-from begins new runs "
            "from these networks, with empty buffers."
        )
    warn(f"{fault}, so its checkpoint is passed over.")
    return usable
