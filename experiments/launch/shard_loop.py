"""Train one shard from its start or its checkpoints to the end, and report on the way."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from seedbed.agents.accel.cpu.cores import using_cores
from seedbed.agents.accel.cuda_graphs import own_stream
from seedbed.agents.experience.evaluation import Evaluation, evaluate
from seedbed.agents.ops import ranks
from seedbed.agents.saving.checkpoints import checkpoints_of, decode_checkpoint, restore
from seedbed.agents.saving.warm_start import inherit
from seedbed.agents.self_check import fallback_warning
from seedbed.agents.settings.core import Settings
from seedbed.agents.trainer import Trainer
from seedbed.envs.streams import skipping
from seedbed.envs.teams import sides_of
from seedbed.envs.user_code.files import SeenFiles
from seedbed.experiments.catalog import fit_to
from seedbed.experiments.launch.shards import Shard

HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Progress:
    step: int
    seconds: float  # since this process began to train the shard
    rows: dict[int, dict[str, float]] = field(default_factory=dict)  # by place in the shard
    notes: Sequence[str] = ()  # all so far


@dataclass(frozen=True)
class Snapshot:
    outcomes: list[dict[str, Any]]  # one per run, with the keys of summary.json
    checkpoints: list[bytes]
    span: tuple[float, float]  # when this process began to train, and now, by the wall clock
    iteration: int
    is_last: bool = False
    notes: Sequence[str] = ()  # of the final evaluation
    imports: SeenFiles | None = None  # the user's files that the training process has imported


Report = Callable[[Progress | Snapshot], None]


def train_shard(shard: Shard, report: Report, should_stop: Callable[[], bool]) -> None:
    settings, seeds = shard.runs[0].settings, [run.seed for run in shard.runs]
    with one_thread(), using_cores(shard.cores), own_stream(shard.device):
        with _trainer(shard) as (trainer, notes):
            snapshot = _train(trainer, shard.start, notes, report, should_stop)
        evaluation = None
        is_done = snapshot.iteration == settings.n_iterations
        if is_done and ranks.rank == 0 and not should_stop() and trainer.health.alive.any():
            episodes = settings.n_eval_episodes
            with closing(shard.env.make(seeds, episodes, "evaluation", shard.device)) as env:
                evaluation = evaluate(trainer.eval().policies, env, settings, seeds, should_stop)
                snapshot = replace(snapshot, notes=env.notes())

        # An interrupted shard stays whole, diverged runs included, so that it resumes exactly.
        if evaluation or not trainer.health.alive.any():
            for run, outcome in enumerate(snapshot.outcomes):
                outcome |= _ending(trainer, evaluation, run)
    report(replace(snapshot, is_last=True))


@contextmanager
def _trainer(shard: Shard) -> Iterator[tuple[Trainer, list[str]]]:
    """The trainer as the shard's runs begin or go on, and what the user should know of that."""
    runs, notes = [_own_share(run.settings, shard.device) for run in shard.runs], []
    if runs[0].fused and (warning := fallback_warning()):
        runs = [replace(run, fused=False) for run in runs]
        notes.append(warning)
    settings, start, seeds = runs[0], shard.start, [run.seed for run in shard.runs]
    states = [decode_checkpoint(run.saved[start], run.number) for run in shard.runs if start]
    origins = [decode_checkpoint(run.origin, run.number) for run in shard.runs if run.origin]
    exact = not start or any(name.startswith("env.") for name in states[0])
    purpose = "train on" if origins else "train"
    purpose = skipping(
        purpose if exact else f"{purpose} from {start}", ranks.rank * settings.n_envs
    )
    with closing(shard.env.make(seeds, settings.n_envs, purpose, shard.device)) as env:
        env.use_cores(shard.cores)
        trainer = Trainer(fit_to(shard.algorithm, env.spaces), env, runs, seeds)
        # The call that records a phase can round unlike later ones, so it is got out of the way.
        kinds = {_logs(settings, i) for i in range(1, start + 1)}
        for measure in sorted(kinds) if exact and start < settings.n_iterations else ():
            trainer.iterate(measure)
            if measure:
                trainer.metrics()
        if states:
            restore(trainer, states)
        elif origins:
            notes += inherit(trainer, origins, shard.runs[0].origin_settings)
        yield trainer, notes


def _own_share(settings: Settings, device: str) -> Settings:
    """The settings of this rank, for as many iterations as the whole run has."""
    n_envs, size = settings.n_envs // ranks.size, settings.minibatch_size
    return replace(
        settings,
        n_envs=n_envs,
        steps=settings.n_iterations * settings.n_steps * n_envs,
        minibatch_size=size and size // ranks.size,
        fused=settings.fused and device == "cpu",
    )


def _train(
    trainer: Trainer, start: int, notes: list[str], report: Report, should_stop: Callable[[], bool]
) -> Snapshot:
    done = start
    settings, health, wall_start = trainer.settings, trainer.health, time.time()
    began = reported = saved = time.perf_counter()

    steps_per_iteration = settings.steps_per_iteration * ranks.size

    def snapshot() -> Snapshot:
        trainer.collector.env.check()
        steps = health.iterations.flatten() * steps_per_iteration
        outcomes = [{"steps": n} for n in (steps - trainer.episodes.idle_steps).tolist()]
        return Snapshot(outcomes, checkpoints_of(trainer, done), (wall_start, time.time()), done)

    [stops] = ranks.on_any(should_stop())
    while done < settings.n_iterations and not stops:
        done += 1
        logs = _logs(settings, done)
        trainer.iterate(measure=logs)

        now, rows = time.perf_counter(), {}
        is_due = (now > reported + HEARTBEAT_SECONDS, now > saved + settings.checkpoint_seconds)
        reports, saves = ranks.on_any(*is_due)
        if logs or reports:
            trainer.collector.env.check()
            alive = health.alive.flatten().nonzero().flatten().tolist()
            if not alive:
                break
            if logs:
                metrics = trainer.metrics().items()
                rows = {run: {name: column[run] for name, column in metrics} for run in alive}
            reported = time.perf_counter()  # only now has a GPU caught up
            so_far = [*notes, *trainer.notes(), *(_lost_state(trainer) if start else ())]
            report(Progress(done * steps_per_iteration, reported - began, rows, so_far))
        if saves and done < settings.n_iterations:
            report(snapshot())
            saved = time.perf_counter()
        [stops] = ranks.on_any(should_stop())
    return snapshot()


def _lost_state(trainer: Trainer) -> list[str]:
    if (cause := trainer.unsaved_state()) is None:
        return []
    return [
        f"These runs do not go on exactly as they would have, because {cause}. A checkpoint holds "
        "only parameters and buffers, so keep such state in a buffer."
    ]


def _logs(settings: Settings, iteration: int) -> bool:
    count, total = settings.n_logs, settings.n_iterations
    return iteration * count // total > (iteration - 1) * count // total


def _ending(trainer: Trainer, evaluation: Evaluation | None, run: int) -> dict[str, Any]:
    if (reason := trainer.health.reason(run)) or not evaluation:
        return {"status": "diverged", "reason": reason}
    if not math.isfinite(score := float(evaluation.returns[run].mean())):
        return {"status": "diverged", "reason": "the evaluation met a non-finite value"}
    capped = int(evaluation.capped[run].sum())
    ending = {"status": "finished", "eval_return": score, "eval_capped": capped}
    ending |= evaluation.signal_means(run)
    sides = sides_of(trainer.collector.env.spaces).items()
    by_side = {side: float(evaluation.returns_of(agents)[run].nanmean()) for side, agents in sides}
    return ending | ({"eval_returns": by_side} if by_side else {})


@contextmanager
def one_thread() -> Iterator[None]:
    """Shards share the cores between them. One thread also keeps the order of sums fixed."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the optimiser's moments of idle weights would crawl
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
