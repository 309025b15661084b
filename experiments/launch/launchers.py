"""The three ways to run shards: in processes here, on a Ray cluster, or over torchrun's ranks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from seedbed.agents.ops import ranks
from seedbed.experiments.launch import on_ranks
from seedbed.experiments.launch.local import Listener, run_shards
from seedbed.experiments.launch.machines import Machine
from seedbed.experiments.launch.shards import Capacity, Shard, cut_shards, local_room
from seedbed.experiments.planning.plan import Job


@dataclass(frozen=True)
class Launcher:
    machine: Machine  # with its device chosen
    room: Capacity
    run: Callable[[Sequence[Shard], int, Listener], None]

    def cut(self, jobs: Sequence[Job]) -> tuple[list[Shard], int]:
        return cut_shards(jobs, self.room, self.machine.device)

    def describe(self, shards: Sequence[Shard], workers: int) -> str:
        device = f" on {self.machine.device}" * (self.machine.device != "cpu")
        if ranks.size > 1:
            return f"over {ranks.size} ranks{device}"
        if self.machine.ray:
            return f"in {len(shards)} Ray task{'s' * (len(shards) != 1)}{device}"
        return f"in {workers} worker{'s' * (workers != 1)}{device}"


@contextmanager
def launcher_for(machine: Machine, jobs: Sequence[Job]) -> Iterator[Launcher]:
    """It refuses jobs that are too large, before anything is written."""
    machine = machine.chosen_for(jobs)
    with ExitStack() as stack:
        if machine.ray:
            from seedbed.experiments.launch import on_ray

            launcher = Launcher(machine, stack.enter_context(on_ray.connected(machine)), on_ray.run)
        else:
            run = on_ranks.lead if ranks.size > 1 else run_shards
            launcher = Launcher(machine, local_room(machine), run)
        launcher.cut(jobs)
        yield launcher
