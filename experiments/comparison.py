"""Compare results, from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from seedbed.envs.errors import UsageError
from seedbed.experiments.analysis.arms import Arm, labels_of
from seedbed.experiments.analysis.findings import Finding, answer
from seedbed.experiments.analysis.mixes import mixes_in
from seedbed.experiments.analysis.question import LEVEL, ask
from seedbed.experiments.analysis.scores import Metric
from seedbed.experiments.analysis.verdicts import all_of
from seedbed.experiments.figures.saving import save_table
from seedbed.experiments.figures.tables import one_line
from seedbed.experiments.figures.verdict_tables import (
    finding_as_data,
    verdict_numbers,
    verdict_table,
    verdict_text,
)
from seedbed.experiments.readers.sources import notes_of, read_sources


class Comparison:
    """What `compare` returns. Print it for the table."""

    def __init__(
        self, findings: Sequence[Finding], notes: Sequence[str], mixes: Sequence[str]
    ) -> None:
        self._findings = findings
        self._notes = notes
        self._mixes = mixes

    @property
    def verdict(self) -> str | None:
        """One of supported, contradicted and inconclusive; None if no verdict can be given."""
        return all_of(finding.verdict for finding in self._findings)

    def to_dict(self) -> dict[str, Any]:
        """Every number, as `seedbed compare --json` prints it."""
        comparisons = [finding_as_data(finding) for finding in self._findings]
        return {"verdict": self.verdict, "comparisons": comparisons, "notes": list(self._notes)}

    def save_table(self, path: str | PathLike[str]) -> None:
        """Write the table as Markdown, CSV or LaTeX, by the file's ending."""
        table = verdict_table(self._findings)
        table = replace(table, caption=" ".join([table.caption, *self._mixes]))
        save_table(Path(path), table, verdict_numbers(self._findings))

    def __repr__(self) -> str:
        said = {warning for finding in self._findings for warning in finding.warnings}
        notes = [one_line(note) for note in self._notes if note not in said]
        return "\n".join([verdict_text(self._findings), *notes])


def compare(
    *sources: str | PathLike[str],
    metric: str | None = None,
    test: str = "beats",
    margin: float | Mapping[str, float] | None = None,
    level: float = 0.95,
    floor: float | Mapping[str, float] | None = None,
    anchors: Mapping[str, tuple[float, float]] | None = None,
    lower_is_better: bool = False,
    paired: bool = False,
    each_env: bool = False,
    arms: Sequence[str] = (),
    labels: Sequence[str] = (),
    format: str | None = None,
    accept_mixed_code: bool = False,
) -> Comparison:
    """Test the first arm against each of the others. docs/statistics.md has the method.

    Args:
        sources: run folders, results, studies, logs of other tools, or "baseline:NAME".
        metric: "eval_return" (the default where every run has one), "train_return", "auc", or
            "final:", "mean:" or "max:" and a logged column.
        test: "beats"; or, with a margin, "beats-by-margin", "matches", "matches-or-beats" or
            "differs".
        margin: the smallest difference that matters, in the metric's units; or one per env.
        level: the confidence with which all intervals hold together.
        floor: the score of a run that failed; or one per env.
        anchors: per env, the scores that count as 0 and 1 when envs are aggregated.
        lower_is_better: for a metric such as a loss.
        paired: compare the arms seed by seed.
        each_env: require the claim on every env instead of on their aggregate.
        arms: which arms to use, and in which order.
        labels: a name for each source.
        format: which files to read in another tool's folder.
        accept_mixed_code: give a verdict though your code changed between the runs.
    """
    found = read_sources(sources, labels, arms, format)
    if len(labels_of(found)) == 1 and len(sources) > 1 and not labels:  # on unlike envs
        found = [replace(arm, label=f"{arm.label} ({Path(arm.source).name})") for arm in found]
    options = {"test": test, "margin": margin, "floor": floor, "anchors": anchors}
    options |= {"lower_is_better": lower_is_better, "paired": paired, "each_env": each_env}
    options["accept_mixed_code"] = accept_mixed_code
    findings = first_against_the_rest(found, metric, level, options)
    return Comparison(findings, notes_of(found), [mix.text for mix in mixes_in(found)])


def first_against_the_rest(
    arms: Sequence[Arm], metric: str | None, level: Any, options: Mapping[str, Any]
) -> list[Finding]:
    first, *others = labels_of(arms)
    if not others:
        raise UsageError(f"There is only one arm, {first}. Give a second to compare it with.")
    chosen = Metric.choose(metric, arms)
    questions = [(ask(first, other, chosen, **options), arms) for other in others]
    return answer(questions, LEVEL.read("level", level))
