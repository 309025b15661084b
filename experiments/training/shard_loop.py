"""Train one shard from start to finish, and report on the way."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from seedbed.agents.checkpoints import checkpoints_of
from seedbed.agents.evaluation import evaluate
from seedbed.agents.trainer import Trainer
from seedbed.experiments.training.shards import Shard

HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Progress:
    step: int
    seconds: float  # since this shard began to train
    rows: dict[int, dict[str, float]] = field(default_factory=dict)  # by place in the shard


@dataclass(frozen=True)
class Ending:
    outcomes: list[dict[str, Any]]  # one per run, with the keys of summary.json
    checkpoints: list[bytes]
    span: tuple[float, float]  # when training began and ended, by the wall clock


Report = Callable[[Progress | Ending], None]


def train_shard(shard: Shard, report: Report, should_stop: Callable[[], bool]) -> None:
    settings, seeds = shard.runs[0].settings, [run.seed for run in shard.runs]
    with _one_thread():
        with closing(shard.env.make(seeds, settings.n_envs, "train", shard.device)) as env:
            trainer = Trainer(shard.algorithm, env, [run.settings for run in shard.runs], seeds)
            began = time.time()
            _train(trainer, report, should_stop)
            span = (began, time.time())
            checkpoints = checkpoints_of(trainer)

        evaluation = None
        if not should_stop() and trainer.health.alive.any():
            episodes = settings.n_eval_episodes
            with closing(shard.env.make(seeds, episodes, "evaluation", shard.device)) as env:
                evaluation = evaluate(trainer.policy, env, settings, seeds, should_stop)

    outcomes = []
    for run, iterations in enumerate(trainer.health.iterations.flatten().tolist()):
        outcome: dict[str, Any] = {"steps": iterations * settings.steps_per_iteration}
        if reason := trainer.health.reason(run):
            outcome |= {"status": "diverged", "reason": reason}
        elif evaluation is None:
            outcome |= {"status": "interrupted"}
        elif not math.isfinite(score := float(evaluation.returns[run].mean())):
            outcome |= {"status": "diverged", "reason": "the evaluation met a non-finite value"}
        else:
            capped = int(evaluation.capped[run].sum())
            outcome |= {"status": "finished", "eval_return": score, "eval_capped": capped}
        outcomes.append(outcome)
    report(Ending(outcomes, checkpoints, span))


def _train(trainer: Trainer, report: Report, should_stop: Callable[[], bool]) -> None:
    settings, total = trainer.settings, trainer.settings.n_iterations
    began = reported = time.perf_counter()
    for iteration in range(1, total + 1):
        if should_stop():
            return
        logs = iteration * settings.n_logs // total > (iteration - 1) * settings.n_logs // total
        trainer.iterate(measure=logs)

        now, rows = time.perf_counter(), {}
        if logs or now > reported + HEARTBEAT_SECONDS:
            alive = trainer.health.alive.flatten().nonzero().flatten().tolist()
            if not alive:
                return
            if logs:
                metrics = trainer.metrics().items()
                rows = {run: {name: column[run] for name, column in metrics} for run in alive}
            report(Progress(iteration * settings.steps_per_iteration, now - began, rows))
            reported = now


@contextmanager
def _one_thread() -> Iterator[None]:
    """Shards share the cores between them. One thread also keeps the order of sums fixed."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the optimiser's moments of idle weights would crawl
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
