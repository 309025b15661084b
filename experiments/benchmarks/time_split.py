"""As a script, trains in this process and prints, as JSON, where an env step's time goes.

    python time_split.py ppo CartPole-v1 --preset cleanrl --seeds 16 --steps 20k

The words are those of `seedbed train`. The figures are seconds per env step of one run:

    env       the env's step: the simulator, with seedbed's adapter or rules around it
    networks  the kernels of the networks' forward and backward passes
    acting    the rest of the rollout: sampling actions, and storing the steps
    update    the rest of learning from the rollout
    logging   all between two iterations: metrics, files and the display

They are wall time. With --cpu-time they are this process's CPU time, for a busy machine.
"""

import json
import runpy
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import ParamSpec, TypeVar
from unittest.mock import patch

from seedbed.agents.accel.cpu.program import Program, Step
from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.trainer import Trainer

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Clock = Callable[[], float]

_NETWORK_MODULES = ("seedbed.agents.accel.cpu.layers", "seedbed.agents.accel.cpu.products")
_iterate = Trainer.iterate
_steps = Program.steps


class _Stopwatch:
    """Adds up the parts of all iterations, but for those in which a trainer records its phases."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.steps = 0
        self.totals = dict.fromkeys(("env", "networks", "acting", "update", "logging"), 0.0)
        self._trainer: Trainer | None = None
        self._kinds: set[bool] = set()  # the values of `measure` that this trainer has recorded
        self._lap: dict[str, float] = defaultdict(float)  # of the iteration under way
        self._paused_at: float | None = None  # when a counted iteration has just ended

    def iterate(self, trainer: Trainer, measure: bool) -> None:
        if trainer is not self._trainer:
            self._attach(trainer)
        began = self.clock()
        if self._paused_at is not None:
            self.totals["logging"] += began - self._paused_at
        self._lap.clear()
        _iterate(trainer, measure)
        ended = self.clock()

        is_counted = measure in self._kinds
        self._kinds.add(measure)
        self._paused_at = ended if is_counted else None
        if is_counted:
            lap = self._lap
            self.steps += len(trainer.health.alive) * trainer.settings.steps_per_iteration
            self.totals["env"] += lap["env"]
            self.totals["networks"] += lap["networks"]
            in_update = lap["networks"] - lap["networks in rollout"]
            self.totals["acting"] += lap["rollout"] - lap["env"] - lap["networks in rollout"]
            self.totals["update"] += ended - began - lap["rollout"] - in_update

    def steps_of(self, program: Program) -> list[Step]:
        """A recording's steps, with those of the networks timed."""
        return [self._timed("networks", x) if _is_of_a_network(x) else x for x in _steps(program)]

    def _attach(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._kinds = set()
        self._paused_at = None
        vars(trainer.env)["step"] = self._timed("env", trainer.env.step)
        timed_collect = self._timed("rollout", trainer.collect)

        def collect() -> list[Rollout]:
            rollouts = timed_collect()
            self._lap["networks in rollout"] = self._lap["networks"]
            return rollouts

        vars(trainer)["collect"] = collect

    def _timed(
        self, part: str, function: Callable[Arguments, Returned]
    ) -> Callable[Arguments, Returned]:
        def timed(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
            began = self.clock()
            result = function(*args, **kwargs)
            self._lap[part] += self.clock() - began
            return result

        return timed


def _is_of_a_network(step: Step) -> bool:
    function = step.func if isinstance(step, partial) else step
    return str(getattr(function, "__module__", "")).startswith(_NETWORK_MODULES)


def main(words: list[str]) -> None:
    watch = _Stopwatch(time.process_time if "--cpu-time" in words else time.perf_counter)
    words = [word for word in words if word != "--cpu-time"]

    def iterate(trainer: Trainer, measure: bool = False) -> None:
        watch.iterate(trainer, measure)

    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(Trainer, "iterate", iterate),
        patch.object(Program, "steps", lambda program: watch.steps_of(program)),
        redirect_stdout(sys.stderr),
    ):
        sys.argv[1:] = ["train", *words, "--workers", "1", "--device", "cpu", "--out", scratch]
        try:
            runpy.run_module("seedbed", run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
    if not watch.steps:
        sys.exit("The first iterations are not timed, so give more --steps.")
    print(json.dumps({part: seconds / watch.steps for part, seconds in watch.totals.items()}))


if __name__ == "__main__":
    main(sys.argv[1:])
