"""Train one shard from its start or its checkpoints to the end, and report on the way."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from seedbed.agents.checkpoints import checkpoints_of, decode_checkpoint, restore
from seedbed.agents.evaluation import Evaluation, evaluate
from seedbed.agents.settings import Settings
from seedbed.agents.trainer import Trainer
from seedbed.envs.teams import sides_of
from seedbed.experiments.training.shards import Shard
from seedbed.marl.algorithms import fit_to

HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Progress:
    step: int
    seconds: float  # since this process began to train the shard
    rows: dict[int, dict[str, float]] = field(default_factory=dict)  # by place in the shard


@dataclass(frozen=True)
class Snapshot:
    outcomes: list[dict[str, Any]]  # one per run, with the keys of summary.json
    checkpoints: list[bytes]
    span: tuple[float, float]  # when this process began to train, and now, by the wall clock
    is_last: bool = False


Report = Callable[[Progress | Snapshot], None]


def train_shard(shard: Shard, report: Report, should_stop: Callable[[], bool]) -> None:
    settings, seeds = shard.runs[0].settings, [run.seed for run in shard.runs]
    with one_thread():
        with _trainer(shard) as trainer:
            snapshot = _train(trainer, shard.start, report, should_stop)
        evaluation = None
        if not should_stop() and trainer.health.alive.any():
            episodes = settings.n_eval_episodes
            with closing(shard.env.make(seeds, episodes, "evaluation", shard.device)) as env:
                evaluation = evaluate(trainer.policies, env, settings, seeds, should_stop)

    # An interrupted shard stays whole, diverged runs included, so that it resumes exactly.
    if evaluation or not trainer.health.alive.any():
        for run, outcome in enumerate(snapshot.outcomes):
            outcome |= _ending(trainer, evaluation, run)
    report(Snapshot(snapshot.outcomes, snapshot.checkpoints, snapshot.span, is_last=True))


@contextmanager
def _trainer(shard: Shard) -> Iterator[Trainer]:
    runs, seeds = [run.settings for run in shard.runs], [run.seed for run in shard.runs]
    settings, start = runs[0], shard.start
    states = [decode_checkpoint(run.saved[start], run.number) for run in shard.runs if start]
    exact = not start or any(name.startswith("env.") for name in states[0])
    purpose = "train" if exact else f"train from {start}"
    with closing(shard.env.make(seeds, settings.n_envs, purpose, shard.device)) as env:
        trainer = Trainer(fit_to(shard.algorithm, env.spaces), env, runs, seeds)
        # The call that records a phase can round unlike later ones, so it is got out of the way.
        kinds = {_logs(settings, i) for i in range(1, start + 1)}
        for measure in sorted(kinds) if exact and start < settings.n_iterations else ():
            trainer.iterate(measure)
            if measure:
                trainer.metrics()
        if states:
            restore(trainer, states)
        yield trainer


def _train(
    trainer: Trainer, done: int, report: Report, should_stop: Callable[[], bool]
) -> Snapshot:
    settings, health, wall_start = trainer.settings, trainer.health, time.time()
    began = reported = saved = time.perf_counter()

    def snapshot() -> Snapshot:
        steps = health.iterations.flatten() * settings.steps_per_iteration
        outcomes = [{"steps": n} for n in (steps - trainer.episodes.idle_steps).tolist()]
        span = (wall_start, time.time())
        return Snapshot(outcomes, checkpoints_of(trainer, done), span)

    while done < settings.n_iterations and not should_stop():
        done += 1
        logs = _logs(settings, done)
        trainer.iterate(measure=logs)

        now, rows = time.perf_counter(), {}
        if logs or now > reported + HEARTBEAT_SECONDS:
            alive = health.alive.flatten().nonzero().flatten().tolist()
            if not alive:
                break
            if logs:
                metrics = trainer.metrics().items()
                rows = {run: {name: column[run] for name, column in metrics} for run in alive}
            report(Progress(done * settings.steps_per_iteration, now - began, rows))
            reported = now
        if now > saved + settings.checkpoint_seconds and done < settings.n_iterations:
            report(snapshot())
            saved = time.perf_counter()
    return snapshot()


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
