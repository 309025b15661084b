"""Test a paper's claim, or one of your own.

examples:
  seedbed claim list
  seedbed claim run null-control
  seedbed claim run my_claim.toml --quick
"""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.commands.options import (
    add_accept_mixed_code,
    add_machine_options,
    read_machine,
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", default="list", metavar="list|run")
    add("name", nargs="?", metavar="NAME", help="a claim from the list, or a .toml file")
    add("--quick", action="store_true", help="a smoke run of one rollout, which gives no verdict")
    add(
        "--out", type=Path, default="results", metavar="DIR", help="for verdicts (default: results)"
    )
    add("--runs", type=Path, default="runs", metavar="DIR", help="for run folders (default: runs)")
    add("--paper", action="store_true", help="the paper's own scale, for a claim that declares it")
    add("--json", action="store_true", help="print the verdict as JSON")
    add_accept_mixed_code(parser)
    add_machine_options(parser)


def run(arguments: Namespace) -> None:
    if arguments.action == "list":
        _list(arguments.out)
    elif arguments.action != "run":
        raise unknown("action", arguments.action, ("list", "run"))
    elif arguments.name is None:
        raise UsageError("Say which claim to run. `seedbed claim list` shows them.")
    else:
        _run(arguments)


def _list(results: Path) -> None:
    from seedbed.experiments.claims.claim import BUILT_IN, find_claim
    from seedbed.experiments.claims.pages import stored_verdicts
    from seedbed.experiments.figures.tables import Table
    from seedbed.experiments.studies.toml_file import read_toml

    stored, rows = {result["name"]: result for result in stored_verdicts(results)}, []
    for name, file in BUILT_IN.items():
        result = stored.pop(name, None)
        verdict = "not run here" if result is None else result["verdict"] or "no verdict"
        with suppress(UsageError):  # an extra that the claim needs may be missing
            if result and result["hash"] != find_claim(name).hash:
                verdict += " (of an earlier declaration)"
        rows.append((name, verdict, read_toml(file)[0]["statement"]))
    rows += [(name, r["verdict"] or "no verdict", r["statement"]) for name, r in stored.items()]
    print(Table(("Claim", f"Verdict in {results}", "Statement"), rows).text())


def _run(arguments: Namespace) -> None:
    from seedbed.experiments.claims import pages
    from seedbed.experiments.claims.claim import find_claim
    from seedbed.experiments.claims.judge import judge
    from seedbed.experiments.files import make_folder, to_json
    from seedbed.experiments.studies.runner import run_study

    quick, machine = arguments.quick, read_machine(arguments)
    claim = find_claim(arguments.name, quick, arguments.paper, machine.device)
    machine = machine.chosen_for(claim.study.jobs)
    command = shlex.join(
        [
            "seedbed",
            "claim",
            "run",
            arguments.name,
            *["--quick"] * quick,
            *["--paper"] * arguments.paper,
            *["--accept-mixed-code"] * arguments.accept_mixed_code,
        ]
    )
    # Named by what is trained, so that a changed declaration never meets the old runs.
    runs = arguments.runs / "claims" / f"{claim.name}-{claim.training_hash[:8]}"
    out = runs / "quick" if quick else arguments.out / "claims" / claim.name
    if not quick:
        make_folder(arguments.out)
    run_study(claim.study, runs, command, machine)
    result = judge(claim, runs, out, command, machine.device, quick, arguments.accept_mixed_code)
    if not quick and not pages.write_results_page(arguments.out):
        print(
            f"{arguments.out / 'README.md'} is not seedbed's, and is left alone.", file=sys.stderr
        )
    if arguments.json:
        print(to_json(result), end="")
    elif quick:
        print(f"{claim.name} runs from end to end. A quick run gives no verdict.\nFiles: {out}")
    else:
        print(f"{pages.verdict_as_text(result)}\n\nResults: {out}")
