"""A run folder, opened for use from Python."""

import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seedbed.envs.teams import MultiAgentSpaces
from seedbed.experiments.storage.run_folder import RunFolder, checkpoint_path

if TYPE_CHECKING:
    import pandas as pd

    from seedbed.agents.saving.trained_policy import TrainedPolicy
    from seedbed.marl.team_policy import TeamPolicy


class Result:
    """What `train` and `load` return. Heavy libraries load only when a method needs them."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._folder = RunFolder(self.path)
        self._warned: set[str] = set()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        manifest = self._folder.manifest
        what = f"{len(self.runs)} runs of {manifest['algorithm']} on {manifest['env']}"
        return f"<seedbed.Result: {what}, in {self.path}>"

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Each run's entry in summary.json: run, seed, status, steps, returns, swept settings."""
        return self._folder.runs

    @property
    def scores(self) -> np.ndarray:
        """The final evaluation return of each run; NaN for one that did not finish."""
        self._warn(_describe_mixes(self._folder))
        return np.array([run["eval_return"] for run in self.runs], np.float64)

    @property
    def metrics(self) -> "pd.DataFrame":
        """The rows of metrics.csv, with each one's wall time as `seconds`."""
        from seedbed.experiments.readers.seedbed_runs import describe_lost_rows, read_metrics

        folder = RunFolder(self.path)  # it may have been trained further since it was opened
        metrics, lost = read_metrics(folder)
        self._warn(describe_lost_rows(folder, lost))
        return metrics

    def plot(
        self,
        path: str | PathLike[str],
        *,
        metric: str = "episode_return",
        x: str = "steps",
        smooth: int = 1,
    ) -> None:
        """Draw the learning curve as PNG, PDF or SVG, and save its numbers beside it as CSV."""
        from seedbed.experiments.figures.learning_curves import draw_curves
        from seedbed.experiments.readers.seedbed_runs import read_run_folder
        from seedbed.experiments.readers.sources import notes_of

        arms = read_run_folder(self._folder)
        draw_curves(arms, metric, x, smooth).save(Path(path))
        self._warn(notes_of(arms))

    def policy(
        self, seed: int | None = None, *, run: int | None = None, algorithm: Any = None
    ) -> "TrainedPolicy | TeamPolicy":
        """The final policy of a seed. In a sweep, where seeds repeat, give the run's number.

        `algorithm` is needed only for a network of your own, if the folder cannot name it.
        """
        from seedbed.marl.team_policy import TeamPolicy

        agents = load_agents(self._folder, self._folder.find_run(seed, run), algorithm)
        return (
            TeamPolicy(agents)
            if isinstance(self._folder.spaces(), MultiAgentSpaces)
            else agents[""]
        )

    def _warn(self, texts: Sequence[str]) -> None:
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                print(f"Warning: {text}", file=sys.stderr)


def warn_of_faults(folder: RunFolder) -> None:
    """What a command that takes the checkpoints of all runs together must say."""
    from seedbed.experiments.storage.run_checkpoints import warn_of_foreign

    warn_of_foreign(folder, folder.runs)
    for text in _describe_mixes(folder):
        print(f"Warning: {text}", file=sys.stderr)


def _describe_mixes(folder: RunFolder) -> list[str]:
    from seedbed.experiments.analysis.mixes import mixes_in
    from seedbed.experiments.readers.seedbed_runs import arms_without_rows

    return [mix.text for mix in mixes_in(arms_without_rows(folder))]


def load_agents(
    folder: RunFolder, run: dict[str, Any], algorithm: Any = None
) -> dict[str, "TrainedPolicy"]:
    """Each agent's policy by its name. A single-agent env's has the empty name."""
    from seedbed.agents.saving.checkpoints import read_checkpoint
    from seedbed.agents.saving.trained_policy import agents_policies
    from seedbed.experiments.storage.run_checkpoints import warn_of_foreign

    warn_of_foreign(folder, [run])
    state, spaces = read_checkpoint(checkpoint_path(folder.path, run["run"])), folder.spaces()
    policies = agents_policies(
        state, spaces, folder.settings(run), run["seed"], network_of(folder, algorithm)
    )
    return dict(zip(getattr(spaces, "agents", [""]), policies, strict=True))


def network_of(folder: RunFolder, algorithm: Any) -> Any:
    """The user's own network, which takes their code to rebuild; None for seedbed's."""
    if not folder.manifest.get("own_network"):
        return None
    from seedbed.experiments.training.resuming import algorithm_of

    return algorithm_of(folder, algorithm)[0].network


def load(path: str | PathLike[str]) -> Result:
    """Open a run folder. Nothing in it is executed or unpickled."""
    return Result(path)
