"""Find runs that are taken together though their env was read in different ways.

A reading is how an adapter took an env's rewards or observations. See envs/reading.py.
"""

from collections.abc import Collection, Sequence

from seedbed.envs.reading import WAYS, usual_way
from seedbed.experiments.analysis.arms import Arm, Record, by_env
from seedbed.experiments.analysis.mixes import name_seeds


def reading_differences(arms: Sequence[Arm], aspects: Collection[str] = WAYS) -> list[str]:
    """For arms on one env, a clause for each aspect in which their runs differ.

    A folder of adapter version 1 records no reading. So an aspect counts only if another run
    shows that it arises for this env.
    """
    clauses = []
    for aspect in aspects:
        if not any(aspect in record.reading for arm in arms for record in arm.records):
            continue
        parts = []
        for way in WAYS[aspect]:
            if runs := _runs_read_as(way.name, aspect, arms):
                parts.append(f"{way.meaning} for {' and '.join(runs)}")
        if len(parts) > 1:
            clauses.append(", but ".join(parts))
    return clauses


def reading_notes(arms: Sequence[Arm]) -> list[str]:
    return [
        f"{env} was read in two ways: {clause}."
        for env, group in by_env(arms).items()
        for clause in reading_differences(group)
    ]


def _runs_read_as(way: str, aspect: str, arms: Sequence[Arm]) -> list[str]:
    """Each arm's label, with the seeds if it has other runs too."""
    named = []
    for arm in arms:
        known = [record for record in arm.records if record.adapter_version]
        seeds = [record.name for record in known if _way_of(record, aspect) == way]
        if seeds:
            is_whole = len(seeds) == len(known)
            named.append(arm.label if is_whole else f"{arm.label} ({name_seeds(seeds)})")
    return named


def _way_of(record: Record, aspect: str) -> str:
    assert record.adapter_version
    return record.reading.get(aspect, usual_way(aspect, record.adapter_version).name)
