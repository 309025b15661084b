"""Take a claim through its stages: the search, the pilot, and the runs that decide.

Each stage is a study folder, so a claim that was stopped goes on where it was.
"""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TypedDict

from seedbed.envs.errors import TrainingError, UsageError
from seedbed.envs.messages import inform, note, warn, without_repeats
from seedbed.experiments.analysis.cautions import about_direction
from seedbed.experiments.claims import pilot
from seedbed.experiments.claims.claim import Claim
from seedbed.experiments.claims.fingerprint import numbers_in, take_fingerprint, what_moved
from seedbed.experiments.claims.tuning import Search, best_settings, tune
from seedbed.experiments.claims.verdict import Fingerprint, conforming
from seedbed.experiments.launch.machines import Machine
from seedbed.experiments.readers.seedbed_studies import read_study_folder
from seedbed.experiments.storage.files import make_folder, read_json, to_json, write_atomically
from seedbed.experiments.studies.runner import train_study

TUNING, PILOT, RUNS = "tuning", "pilot", "runs"


class _Record(TypedDict):
    """A workspace's file."""

    fingerprint: Fingerprint | None
    core_seconds: dict[str, float]


@dataclass
class Workspace:
    """Where a claim's stages train, and what is known of them beside their runs."""

    root: Path  # the study folder of the runs that decide. The others lie beside it
    fingerprint: Fingerprint | None = None  # of the code that trained them, if that is known
    core_seconds: dict[str, float] = field(default_factory=dict)  # by stage, on this machine

    def folder(self, stage: str) -> Path:
        return self.root if stage == RUNS else self._beside(stage)

    @property
    def file(self) -> Path:
        return self._beside("json")

    @contextmanager
    def timing(self, stage: str) -> Iterator[Path]:
        """Yields the stage's folder. Work that finds nothing left to train is not counted."""
        folder = self.folder(stage)
        self.save()
        began, before = _core_seconds(), _latest_training(folder)
        try:
            yield folder
        finally:
            if _latest_training(folder) != before:
                spent = _core_seconds() - began
                self.core_seconds[stage] = self.core_seconds.get(stage, 0.0) + spent
                self.save()

    def save(self) -> None:
        make_folder(self.root.parent)
        record = {"fingerprint": self.fingerprint, "core_seconds": self.core_seconds}
        write_atomically(self.file, to_json(record))

    def load(self) -> "Workspace":
        record = conforming(self.file, read_json(self.file), _Record)
        return Workspace(self.root, record["fingerprint"], record["core_seconds"])

    def _beside(self, ending: str) -> Path:
        return self.root.with_name(f"{self.root.name}.{ending}")


@dataclass(frozen=True)
class Prepared:
    """A claim that is ready for the runs that decide."""

    claim: Claim  # with its tuned settings in `study`, and its margins in `checks`
    searches: Sequence[Search] = ()
    plan: pilot.Plan | None = None


def runs_folder(claim: Claim, runs: Path) -> Path:
    """Named by what is trained, so that a changed declaration never meets the old runs."""
    return runs / "claims" / f"{claim.runs_name}-{claim.training_hash[:8]}"


def open_workspace(claim: Claim, runs: Path, machine: Machine) -> Workspace:
    """The one whose runs today's code would repeat. Any others are left as they are."""
    first = runs_folder(claim, runs)
    fingerprint = _fingerprint_if_possible(claim, machine)
    later = (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))
    change = None
    for root in itertools.chain([first], later):
        space = Workspace(root)
        if space.file.exists():
            space = space.load()
            moved = fingerprint and what_moved(space.fingerprint or {}, numbers_in(fingerprint))
            if not moved:
                return space
            change = f"{root} is of other code or another first seed, so it is not used: {moved}."
        elif (root / "study.json").exists():
            return space  # the first release trained it, and kept no fingerprint
        else:
            break
    if change:
        note(change)
    return Workspace(root, fingerprint)


def _fingerprint_if_possible(claim: Claim, machine: Machine) -> Fingerprint | None:
    try:
        return take_fingerprint(claim.design, "cpu" if machine.ray else machine.device)
    except (UsageError, TrainingError) as error:
        warn(f"The quick run failed, so nothing will tell if this verdict turns stale. {error}")
        return None


def prepare(
    claim: Claim, space: Workspace, command: str, machine: Machine, with_pilot: bool
) -> Prepared:
    for question in filter(None, (check.question for check in claim.deciding)):
        for caution in about_direction(question):
            warn(caution)
    searches: Sequence[Search] = ()
    if claim.tuning:
        _announce("Tuning, on other seeds", machine)
        with space.timing(TUNING) as folder, without_repeats():
            searches = tune(claim.design, claim.tuning, folder, command, machine)
        design = claim.design.with_settings(best_settings(claim.tuning, searches, claim.study))
        claim = replace(claim, design=design, study=design.study())
    if not with_pilot:
        return Prepared(claim, searches)
    _announce("A pilot, on other seeds", machine)
    study = claim.design.on_seeds_from(pilot.FIRST_SEED).study(seeds=claim.pilot_seeds)
    with space.timing(PILOT) as folder:
        train_study(study, folder, command, machine, with_figures=False)
    arms = read_study_folder(folder)
    claim = pilot.with_margins(claim, arms)
    return Prepared(claim, searches, pilot.make_plan(claim, arms))


def needs_pilot(claim: Claim) -> bool:
    """Whether `claim run` trains one. `claim plan` always does."""
    if any(check.margin_share for check in claim.checks):
        return True
    return _must_have_power(claim) and any(check.question for check in claim.deciding)


def obstacle_to(prepared: Prepared) -> str | None:
    """Why `claim run` refuses to go on after the pilot."""
    return prepared.plan.obstacle() if prepared.plan and _must_have_power(prepared.claim) else None


def _must_have_power(claim: Claim) -> bool:
    return claim.is_strict and not claim.is_exploratory


def minutes_of_runs(prepared: Prepared, space: Workspace, cores: int) -> float | None:
    """For the runs that decide, at the pilot's pace. Their larger batches will be faster."""
    if PILOT not in space.core_seconds:
        return None
    cells = prepared.claim.study.cells
    seeds = [len(cell.seeds) for cell, _ in cells]
    budgets = [job.runs[0].settings.steps for _, job in cells]
    factor = fmean(seeds, budgets) / prepared.claim.pilot_seeds
    return factor * space.core_seconds[PILOT] / 60 / cores


def train_deciding_runs(claim: Claim, space: Workspace, command: str, machine: Machine) -> None:
    with space.timing(RUNS) as folder:
        train_study(claim.study, folder, command, machine)


def _announce(stage: str, machine: Machine) -> None:
    if not machine.quiet:
        inform(stage)


def _core_seconds() -> float:
    """Of this process, and of its workers that have ended."""
    return sum(os.times()[:4])


def _latest_training(folder: Path) -> float:
    """When a run last wrote its outcome."""
    files = itertools.chain(folder.glob("*/*/summary.json"), folder.glob("*/*/*/result.json"))
    return max((file.stat().st_mtime for file in files), default=0.0)
