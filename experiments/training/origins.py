"""Runs that start from the final state of other runs, with settings of their own."""

from dataclasses import replace
from pathlib import Path

from seedbed.agents.checkpoints import read_checkpoint
from seedbed.envs.errors import UsageError
from seedbed.experiments.run_folder import RunFolder, checkpoint_path
from seedbed.experiments.training.plan import Job


def with_origins(job: Job, path: Path) -> Job:
    """Each run gets the checkpoint of the folder's run with the same seed."""
    folder = RunFolder(path)
    if len(folder.variants()) > 1:
        raise UsageError(f"{path} is a sweep, so a seed there names no one run to start from.")
    if folder.spaces() != job.env.spaces:
        job = replace(job, env=job.env.as_trained(folder.spaces()))
    if folder.spaces() != job.env.spaces:
        raise UsageError(f"{path} was trained on other spaces than {job.env.name} has.")
    finished = {run["seed"]: run["run"] for run in folder.runs if run["status"] == "finished"}
    origins = {}
    for seed in dict.fromkeys(run.seed for run in job.runs):
        if seed not in finished:
            raise UsageError(f"{path} has no finished run with seed {seed} to start from.")
        read_checkpoint(file := checkpoint_path(path, finished[seed]))  # refuses a damaged one
        origins[seed] = file.read_bytes()
    return replace(job, runs=[replace(run, origin=origins[run.seed]) for run in job.runs])
