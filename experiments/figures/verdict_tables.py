"""Findings in words, tables and plain data."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from seedbed.experiments.analysis.findings import Finding, Row, Side
from seedbed.experiments.analysis.intervals import show
from seedbed.experiments.analysis.verdicts import INCONCLUSIVE, MAX_SEEDS
from seedbed.experiments.figures.tables import Table, one_line
from seedbed.experiments.storage.files import plain

NO_VERDICT = "no verdict"


def finding_as_data(finding: Finding) -> dict[str, Any]:
    question = finding.question
    data = {
        "claim": str(question),
        "a": question.a,
        "b": question.b,
        "test": question.test,
        "metric": question.metric.name,
        "metric_title": finding.metric_title,
        "interval_level": finding.level,
        "verdict": finding.verdict,
        "rows": [asdict(row) for row in finding.rows],
        "warnings": finding.warnings,
    }
    return plain(data)


def verdict_table(findings: Sequence[Finding]) -> Table:
    header = (
        *("Claim", "Env", "Runs A / B", "Mean A / B", "IQM A / B"),
        *("Difference", "P(A better)", "Verdict"),
    )
    rows = [(str(f.question), *_cells(row)) for f in findings for row in f.rows]
    return Table(header, rows, method(findings))


def verdict_numbers(findings: Sequence[Finding]) -> Table:
    """The same rows with one number to a cell, for a spreadsheet."""
    sides = [f"{side}_{name}" for side in "ab" for name in Side.__annotations__]
    header = ("a", "b", "test", "metric", "env", *sides, "difference", "low", "high", "level")
    header += ("probability_of_improvement", "margin", "verdict", "reason", "seeds_needed")
    rows = []
    for finding in findings:
        question = finding.question
        for row in finding.rows:
            b = asdict(row.b).values() if row.b else [None] * len(Side.__annotations__)
            rows.append(
                (
                    *(question.a, question.b, question.test, question.metric.name, row.env),
                    *(*asdict(row.a).values(), *b, *asdict(row.difference).values(), finding.level),
                    *(row.probability_of_improvement, row.margin),
                    *(row.verdict, row.reason, row.seeds_needed),
                )
            )
    return Table(header, rows)


def method(findings: Sequence[Finding]) -> str:
    count, level = sum(len(finding.rows) for finding in findings), findings[0].level
    titles = ", ".join(dict.fromkeys(finding.metric_title for finding in findings))
    kind = "paired t" if all(f.question.paired for f in findings) else "t"
    text = (
        f"Metric: {titles}. A positive difference favours A. Intervals: {level * 100:.4g}% {kind}"
    )
    if any(len(finding.deciding) < len(finding.rows) for finding in findings):
        text += " for one env, stratified bootstrap for all"
    if count > 1:
        text += f", so that all {count} hold together at {(1 - (1 - level) * count) * 100:.4g}%"
    return text + "."


def explain(finding: Finding) -> list[str]:
    """The verdict, then what stands in the way of one."""
    lines = [f"{finding.question}: {finding.verdict or NO_VERDICT}"]
    for row in finding.deciding:
        where = f"{row.env}: " if len(finding.deciding) > 1 else ""
        if row.reason:
            lines.append(f"{where}No verdict, because {row.reason}.")
        elif row.verdict == INCONCLUSIVE:
            count = f"About {row.seeds_needed}" if row.seeds_needed else f"Over {MAX_SEEDS:,}"
            lines.append(
                f"{where}{count} seeds per arm would settle it (80% power at the observed gap). "
                "Fix that number beforehand, and use new seeds."
            )
    return [one_line(line) for line in (*lines, *(f"Warning: {w}" for w in finding.warnings))]


def verdict_text(findings: Sequence[Finding]) -> str:
    table, blocks, first = verdict_table(findings), [], 0
    for finding in findings:
        headline, *details = explain(finding)
        rows = [row[1:] for row in table.rows[first : first + len(finding.rows)]]
        first += len(rows)
        body = Table(table.header[1:], rows).text().splitlines()
        blocks.append("\n  ".join([headline, *body, *details]))
    return "\n\n".join([*blocks, one_line(table.caption)])


def _cells(row: Row) -> tuple[str, ...]:
    sides = [side for side in (row.a, row.b) if side]
    width = row.difference.high - row.difference.low
    notes = [row.size, row.margin and f"margin {row.margin:.3g}"]
    remark = ", ".join(str(note) for note in notes if note)
    return (
        row.env,
        " / ".join(map(_counts, sides)),
        " / ".join(show(side.mean, width) for side in sides),
        " / ".join(show(side.iqm, width) for side in sides),
        str(row.difference),
        show(row.probability_of_improvement, 0.1),
        (row.verdict or NO_VERDICT) + (f" ({remark})" if remark else ""),
    )


def _counts(side: Side) -> str:
    counts = {"diverged": side.diverged, "interrupted": side.interrupted}
    failed = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    return f"{side.planned} ({failed})" if failed else str(side.planned)
