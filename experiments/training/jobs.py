"""Train jobs into their folders."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

from seedbed.agents.algorithms import Algorithm
from seedbed.experiments.result import Result
from seedbed.experiments.run_folder import RunFolder
from seedbed.experiments.training.launcher import run_shards
from seedbed.experiments.training.plan import Job, plan_job, read_seeds
from seedbed.experiments.training.progress import ProgressDisplay
from seedbed.experiments.training.run_writer import RunWriter, refuse_if_taken
from seedbed.experiments.training.shard_loop import Ending, Progress
from seedbed.experiments.training.shards import Shard, cut_shards


def train(
    algorithm: str | Algorithm,
    env: str | Callable[..., Any],
    *,
    seeds: int | Sequence[int] = 10,
    first_seed: int = 0,
    out: str | PathLike[str] | None = None,
    preset: str = "default",
    sweep: Mapping[str, Sequence[Any]] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    backend: str = "auto",
    device: str = "cpu",
    workers: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Train every seed, evaluate each, and write a run folder.

    Args:
        algorithm: a name such as "ppo", "file.py:NAME", or an algorithm of your own.
        env: a Gymnasium id, "file.py:name", "module:name", or a function that makes an env.
        seeds: how many, counted from `first_seed`; or a list of them.
        out: a new or empty folder. The default is a new one under runs/.
        preset: "default", "cleanrl" or "sb3".
        sweep: values to try for some settings. Every combination gets every seed.
        env_kwargs: arguments for the env.
        backend: "auto", "native" or "gymnasium".
        device: "cpu", "cuda" or "cuda:N".
        workers: processes to train in. The default is one per core.
        quiet: show no progress.
        settings: any setting that `seedbed list settings` shows, such as steps=500_000.
    """
    job = plan_job(
        algorithm,
        env,
        seeds=read_seeds(seeds, first_seed),
        settings=settings,
        preset=preset,
        sweep=sweep,
        env_kwargs=env_kwargs,
        backend=backend,
    )
    path = _free_folder(job) if out is None else Path(out).expanduser()
    cut_shards([job], workers, device)  # refuses a job that is too large before anything is written
    refuse_if_taken(path)
    train_jobs({path: job}, workers, device, quiet)
    return Result(path)


def train_jobs(jobs: Mapping[Path, Job], workers: int | None, device: str, quiet: bool) -> None:
    """Train each job into its folder. A folder that exists gets only the seeds that it lacks."""
    writers: list[RunWriter] = []

    def record(shard: Shard, news: Progress | Ending) -> None:
        by_job: dict[int, list[Any]] = defaultdict(list)
        if isinstance(news, Progress):
            for place, row in news.rows.items():
                by_job[shard.jobs[place]].append((shard.runs[place], row))
            for index, rows in by_job.items():
                writers[index].add_rows(news.step, news.seconds, rows)
            display.update(shard, news)
        else:
            endings = zip(shard.runs, news.outcomes, news.checkpoints, strict=True)
            for index, ending in zip(shard.jobs, endings, strict=True):
                by_job[index].append(ending)
            for index, runs in by_job.items():
                writers[index].end_runs(news.span, runs)

    with ExitStack() as stack:
        for path, job in jobs.items():
            if (path / "run.json").exists():
                writer = RunWriter.extend(RunFolder(path), job, device)
            else:
                writer = RunWriter.create(path, job, device)
            stack.callback(_draw_curve, writer)
            writers.append(stack.enter_context(closing(writer)))
        shards, workers = cut_shards([writer.job for writer in writers], workers, device)
        display = stack.enter_context(ProgressDisplay(shards, quiet))
        display.say(_announcement(writers, workers))
        run_shards(shards, workers, record)


def _announcement(writers: Sequence[RunWriter], workers: int) -> str:
    job, count = writers[0].job, sum(len(writer.job.runs) for writer in writers)
    runs = f"{count} run{'s' * (count != 1)}"
    where = f"in {workers} worker{'s' * (workers != 1)}"
    if len(writers) > 1:
        return f"Training {runs} of {len(writers)} configurations {where}"
    return (
        f"Training {runs} of {job.algorithm.name} on {job.env.name} "
        f"({job.env.backend} backend, {job.preset} preset) {where}"
    )


def _draw_curve(writer: RunWriter) -> None:
    if not writer.is_empty:
        Result(writer.path).plot(writer.path / "curve.png")


def folder_name(text: str) -> str:
    """The text with only such characters as every file system takes."""
    return re.sub(r"[^A-Za-z0-9_.=,+-]+", "_", text).strip(".") or "_"


def _free_folder(job: Job) -> Path:
    stem = folder_name(f"{job.algorithm.name}-{Path(job.env.name).name}")[:100]
    names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(path for name in names if not (path := Path("runs", name)).exists())
