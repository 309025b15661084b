"""Runs that start from the final state of other runs, with settings of their own."""

from dataclasses import replace
from pathlib import Path

from seedbed.envs.errors import UsageError
from seedbed.envs.space_differences import difference
from seedbed.experiments.planning.plan import Job
from seedbed.experiments.storage.code_history import history_of
from seedbed.experiments.storage.run_checkpoints import check_latest
from seedbed.experiments.storage.run_folder import RunFolder, checkpoint_path


def with_origins(job: Job, path: Path) -> Job:
    """Each run gets the checkpoint of the folder's run with the same seed."""
    folder = RunFolder(path)
    if len(folder.variants()) > 1:
        raise UsageError(f"{path} is a sweep, so a seed there names no one run to start from.")
    if folder.family != job.algorithm.family.name:
        raise UsageError(
            f"{path} holds {folder.manifest['algorithm']}, whose network's outputs mean something "
            f"else than those of {job.algorithm.name}. Start from a run of the same family."
        )
    job = replace(job, env=job.env.as_trained(folder.spaces()))
    if folder.spaces() != job.env.spaces:
        raise UsageError(
            f"{path} was trained on other spaces. In {job.env.name}, "
            f"{difference(job.env.spaces, folder.spaces())}."
        )
    finished = {run["seed"]: run for run in folder.runs if run["status"] == "finished"}
    origins = {}
    for seed in dict.fromkeys(run.seed for run in job.runs):
        if seed not in finished:
            raise UsageError(f"{path} has no finished run with seed {seed} to start from.")
        check_latest(folder, finished[seed])
        origins[seed] = checkpoint_path(path, finished[seed]["run"]).read_bytes()
    history = history_of(folder)
    settings = folder.settings(folder.runs[0])
    runs = [
        replace(
            run,
            origin=origins[run.seed],
            origin_settings=settings,
            origin_code=history[finished[run.seed]["run"]],
        )
        for run in job.runs
    ]
    return replace(job, runs=runs)
