"""Notice a checkpoint that is not the one that its run wrote."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from seedbed.agents.saving.checkpoints import DamagedCheckpoint, State, read_checkpoint
from seedbed.agents.saving.keys import iteration_of
from seedbed.envs.errors import UsageError
from seedbed.envs.messages import warn
from seedbed.envs.streams import is_position_of_seed
from seedbed.envs.user_code.files import digest
from seedbed.experiments.storage.records import Outcome
from seedbed.experiments.storage.run_folder import RunFolder, checkpoint_path


def refuse_foreign(folder: RunFolder, run: Outcome, file: Path, state: State) -> None:
    """Raise unless `file`, whose content is `state`, is a checkpoint that `run` saved."""
    digests = folder.written(run).get("checkpoints")
    if digests is not None:
        is_own = digest(file.read_bytes()) in digests
    else:
        # Version 0.1.0 kept no digests, but the stream of actions still tells the seed.
        position = state.get("collector.players.0.stream.position")
        is_own = position is None or is_position_of_seed(
            run["seed"], "actions", int(position.sum())
        )
    if not is_own:
        raise UsageError(
            f"{file} is not what run {run['run']} (seed {run['seed']}) saved: it comes from "
            "another run or folder, or was altered."
        )


def check_latest(folder: RunFolder, run: Outcome) -> None:
    """Refuses a checkpoint that is damaged or foreign, or is not the last of a finished run."""
    file = checkpoint_path(folder.path, run["run"])
    state = read_checkpoint(file)
    if run["status"] != "finished":  # it may have saved again since the folder was opened
        folder = RunFolder(folder.path)
    refuse_foreign(folder, run, file, state)
    steps = iteration_of(state) * folder.core_settings(run).steps_per_iteration
    steps -= int(state.get("episodes.idle_steps", 0))
    if run["status"] == "finished" and steps != run["steps"]:
        raise UsageError(
            f"{file} was saved at step {steps:,}, and run {run['run']} (seed {run['seed']}) ended "
            f"at step {run['steps']:,}."
        )


def warn_of_foreign(folder: RunFolder, runs: Iterable[Outcome]) -> None:
    """Commands that only read warn and go on, since weights may have been altered on purpose."""
    for run in runs:
        try:
            with suppress(DamagedCheckpoint):  # the code that loads it reports that
                check_latest(folder, run)
        except UsageError as error:
            warn(str(error))
