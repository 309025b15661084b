"""Turn a claim's runs into its verdict, figures and per-seed scores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from seedbed.envs.errors import UsageError
from seedbed.experiments.analysis.arms import Arm
from seedbed.experiments.analysis.findings import Finding, answer
from seedbed.experiments.analysis.mixes import mixes_in
from seedbed.experiments.analysis.question import Question, for_env
from seedbed.experiments.analysis.verdicts import all_of
from seedbed.experiments.claims import identity
from seedbed.experiments.claims.claim import Claim, Identity
from seedbed.experiments.figures.learning_curves import draw_curves
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.figures.verdict_tables import finding_as_data, verdict_table
from seedbed.experiments.readers.seedbed_studies import read_study_folder
from seedbed.experiments.storage.files import plain, to_json, write_atomically
from seedbed.experiments.storage.run_checkpoints import check_latest
from seedbed.experiments.storage.run_folder import RunFolder
from seedbed.experiments.storage.study_folder import SB3, Cell
from seedbed.experiments.training.manifest import describe_software

FORMAT_VERSION = 1


def judge(
    claim: Claim,
    runs: Path,
    out: Path,
    command: str,
    device: str,
    quick: bool,
    accept_mixed_code: bool = False,
) -> dict[str, Any]:
    """Write the results into `out`, and return the content of verdict.json."""
    arms, cells = read_study_folder(runs), [cell for cell, _ in claim.study.cells]
    questions = [check.asks for check in claim.checks if isinstance(check.asks, Question)]
    asked = [
        (replace(question, accept_mixed_code=accept_mixed_code), [*filter(question.concerns, arms)])
        for question in questions
    ]
    findings = answer(asked, claim.level) if questions else []
    identities = [check.asks for check in claim.checks if isinstance(check.asks, Identity)]
    for pair in identities:
        _check_weights(runs, [cell for cell in cells if cell.arm in (pair.a, pair.b)])
    gaps = [(pair, identity.weight_gaps(pair, runs, cells)) for pair in identities]

    answers = {id(q): _as_data(finding) for q, finding in zip(questions, findings, strict=True)}
    for pair, found in gaps:
        answers[id(pair)] = identity.identity_as_data(pair, found)
        if mixes := mixes_in([arm for arm in arms if arm.label in (pair.a, pair.b)]):
            answers[id(pair)]["warnings"] = [mix.text for mix in mixes]
            if not accept_mixed_code:
                answers[id(pair)]["verdict"] = None
    checks = [{"says": c.says, "decides": c.decides, **answers[id(c.asks)]} for c in claim.checks]
    for check in checks if quick else ():
        check["verdict"] = None

    drawings = {}
    for metric in claim.figures:
        having = [arm for arm in arms if metric.removeprefix("log:") in arm.metrics()]
        drawings[f"{metric.replace('log:', 'log_')}.png"] = draw_curves(having, metric)
    if gaps:
        drawings = {"weights.png": identity.draw_gaps(gaps)} | drawings
    for name, drawing in drawings.items():
        drawing.save(out / name)
    write_atomically(out / "scores.csv", _scores(arms, questions, gaps).csv())

    software = describe_software(device)
    for arm in arms:
        if "SB3 version" in arm.facts:
            software["versions"]["stable-baselines3"] = arm.facts["SB3 version"]
    result = {
        "format_version": FORMAT_VERSION,
        "name": claim.name,
        "verdict": all_of(check["verdict"] for check in checks if check["decides"]),
        **claim.texts,
        "seeds": sorted({len(cell.seeds) for cell in cells}),
        "command": command,
        "hash": claim.hash,
        "figures": list(drawings),
        "checks": checks,
        "table": vars(verdict_table(findings)) if findings else None,
        **software,
        "declaration": claim.declaration,
    }
    write_atomically(out / "verdict.json", to_json(result))
    return plain(result)


def _check_weights(runs: Path, cells: Sequence[Cell]) -> None:
    for cell in (cell for cell in cells if cell.library != SB3):
        folder = RunFolder(runs / cell.folder)
        for run in folder.runs:
            if run["seed"] in cell.seeds and run["status"] == "finished":
                check_latest(folder, run)


def _as_data(finding: Finding) -> dict[str, Any]:
    question, effects = finding.question, []
    for row in finding.deciding:
        effects.append(f"{row.env}: {row.difference}")
        if question.metric.is_log:  # the geometric means say more than their logarithms
            other = 10**row.b.mean if row.b else question.b
            effects[-1] += f", or {10**row.a.mean:.3g} against {other:.3g}"
    return finding_as_data(finding) | {"effect": "; ".join(effects)}


def _scores(
    arms: Sequence[Arm], questions: Sequence[Question], gaps: Sequence[tuple[Identity, Mapping]]
) -> Table:
    """One row per run. `seedbed compare` reads this file."""
    asked = dict.fromkeys(question.metric.name for question in questions)
    names = [*asked, *dict.fromkeys(f"weight gap to {pair.b}" for pair, _ in gaps)]
    rows = []
    for arm in arms:
        columns = {}
        for question in filter(lambda question: question.concerns(arm), questions):
            with suppress(UsageError):  # a column of other arms only
                floor = for_env(question.floors, arm.env)
                columns[question.metric.name] = question.metric.scores(arm, floor)
        for place, record in enumerate(arm.records):
            scores = {name: column[place] for name, column in columns.items()}
            for pair, found in (gap for gap in gaps if gap[0].a == arm.label):
                scores[f"weight gap to {pair.b}"] = found[arm.env, int(record.name)]
            rows.append((arm.label, arm.env, record.name, record.status, *map(scores.get, names)))
    return Table(("arm", "env", "seed", "status", *names), rows)
