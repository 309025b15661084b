"""Train jobs into their folders."""

import errno
import hashlib
import itertools
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from seedbed.agents.algorithm import Algorithm
from seedbed.envs.errors import TrainingError
from seedbed.experiments.launch.launchers import Launcher, launcher_for
from seedbed.experiments.launch.machines import Machine
from seedbed.experiments.launch.shard_loop import Progress, Snapshot
from seedbed.experiments.launch.shards import Shard
from seedbed.experiments.planning.plan import Job, plan_job, read_seeds
from seedbed.experiments.planning.warm_start import with_origins
from seedbed.experiments.result import Result
from seedbed.experiments.storage.files import check_writable, folder_name, locked, with_home
from seedbed.experiments.training.progress import ProgressDisplay
from seedbed.experiments.training.run_writer import RunWriter, refuse_if_taken

# A run folder gets a figure for each of these columns that it has.
_FIGURES = {
    "episode_return": "curve.png",
    "episode_success": "success.png",
    "episode_cost": "cost.png",
    "multiplier": "multiplier.png",
}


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
    device: str = "auto",
    workers: int | None = None,
    quiet: bool = False,
    start_from: str | PathLike[str] | None = None,
    ray: str | None = None,
    **settings: Any,
) -> Result:
    """Train every seed, evaluate each, and write a run folder.

    Args:
        algorithm: a name such as "ppo", "file.py:NAME", or an algorithm of your own.
        env: a Gymnasium or PettingZoo id, "file.py:name", "module:name", or a function that
            makes an env.
        seeds: how many, counted from `first_seed`; or a list of them.
        out: a new or empty folder. The default is a new one under runs/.
        preset: "default", "cleanrl" or "sb3".
        sweep: values to try for some settings. Every combination gets every seed.
        env_kwargs: arguments for the env.
        backend: "auto", "native", "mujoco", "mujoco-warp", "gymnasium" or "pettingzoo".
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: cores to train on. The default is all of them.
        quiet: show no progress.
        start_from: a run folder, whose final state each seed starts from.
        ray: the address of a Ray cluster to train on.
        settings: any setting that `seedbed list settings` shows, such as steps=500_000.
    """
    machine = Machine(workers, device, quiet, ray)
    job = plan_job(
        algorithm,
        env,
        seeds=read_seeds(seeds, first_seed),
        settings=settings,
        preset=preset,
        sweep=sweep,
        env_kwargs=env_kwargs,
        backend=backend,
        device=machine.device,
    )
    if start_from is not None:
        command = f"{job.command} --start-from {shlex.quote(str(start_from))}"
        job = replace(job, command=command, start_from=str(start_from))
        job = with_origins(job, Path(start_from).expanduser())
    path = _free_folder(job) if out is None else with_home(out)
    check_writable(path)
    with launcher_for(machine, [job]) as launcher:
        refuse_if_taken(path)
        train_jobs({path: job}, launcher)
    return Result(path)


def train_jobs(jobs: Mapping[Path, Job], launcher: Launcher, may_exist: bool = False) -> None:
    """Train each job into its folder. With `may_exist`, a folder gets only what it lacks."""
    with _reporting_a_full_disk(), ExitStack() as stack:
        writers = []
        for path, job in jobs.items():
            stack.enter_context(locked(path))
            writers.append(RunWriter(path, job, launcher.machine.device, may_exist))
        if not (writers := [writer for writer in writers if writer.job.runs]):
            return
        shards, workers = launcher.cut([writer.job for writer in writers])
        try:
            _begin(writers, shards)
            with ProgressDisplay(shards, launcher.machine.quiet) as display:
                display.say(_announcement(writers, launcher.describe(shards, workers)))
                display.note(note for writer in writers for note in writer.job.env.notes)
                launcher.run(shards, workers, partial(_record, writers, display))
        except (KeyboardInterrupt, OSError):
            raise
        except Exception:
            for writer in writers:
                if writer.is_empty:
                    writer.discard()
            raise
        finally:
            for writer in writers:
                if not writer.is_empty:
                    writer.logs.tidy({})
                    result = Result(writer.path)
                    for column in _FIGURES.keys() & writer.logs.columns:
                        result.plot(writer.path / _FIGURES[column], metric=column)


def _begin(writers: Sequence[RunWriter], shards: Sequence[Shard]) -> None:
    starts: dict[int, list[Any]] = defaultdict(list)
    for shard in shards:
        pairs = list(zip(shard.jobs, shard.runs, strict=True))
        members = [
            (writers[job].path.name if len(writers) > 1 else "", r.number) for job, r in pairs
        ]
        name = shard.runs[0].batch or hashlib.sha256(repr(members).encode()).hexdigest()[:8]
        for job, run in pairs:
            starts[job].append((run, shard.start, name))
    for job, writer in enumerate(writers):
        writer.begin(starts[job])


def _record(
    writers: Sequence[RunWriter], display: ProgressDisplay, shard: Shard, news: Progress | Snapshot
) -> None:
    for job in set(shard.jobs):
        writers[job].add_notes(news.notes)
    display.note(news.notes)
    by_job: dict[int, list[Any]] = defaultdict(list)
    if isinstance(news, Progress):
        for place, row in news.rows.items():
            by_job[shard.jobs[place]].append((shard.runs[place], row))
        for job, rows in by_job.items():
            writers[job].add_rows(news.step, news.seconds, rows)
            if callback := writers[job].job.algorithm.callback:
                for run, row in rows:
                    keys = {
                        "run": run.number,
                        "seed": run.seed,
                        "step": news.step - row["idle_steps"],
                    }
                    callback(keys | {name: row[name] for name in writers[job].logs.columns})
        display.update(shard, news)
    else:
        states = zip(shard.runs, news.outcomes, news.checkpoints, strict=True)
        for job, state in zip(shard.jobs, states, strict=True):
            by_job[job].append(state)
        for job, runs in by_job.items():
            writers[job].save(news.span, runs)


@contextmanager
def _reporting_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TrainingError(
            f"Cannot write the results: {error.strerror}. The last checkpoints are intact. "
            "Make room, then resume."
        ) from None


def _announcement(writers: Sequence[RunWriter], where: str) -> str:
    job, count = writers[0].job, sum(len(writer.job.runs) for writer in writers)
    runs = f"{count} run{'s' * (count != 1)}"
    what = (
        f"{job.algorithm.name} on {job.env.name} ({job.env.backend} backend, {job.preset} preset)"
    )
    verb = "Continuing" if any(run.saved for w in writers for run in w.job.runs) else "Training"
    lines = [
        f"{verb} {runs} of {f'{len(writers)} configurations' if writers[1:] else what} {where}"
    ]
    lines += dict.fromkeys(note for writer in writers for note in writer.job.notes)
    if any(writer.restarted_runs() for writer in writers):
        lines.append("Note: this env's state cannot be saved, so its episodes restart here.")
    return "\n".join(lines)


def _free_folder(job: Job) -> Path:
    stem = folder_name(f"{job.algorithm.name}-{Path(job.env.name).name}")[:100]
    names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    return next(path for name in names if not (path := Path("runs", name)).exists())
