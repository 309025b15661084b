"""A study folder as arms. A run that is planned but has not ended counts as interrupted."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from seedbed.experiments.analysis.arms import Arm, Record
from seedbed.experiments.readers.own_csv import read_own_csv
from seedbed.experiments.readers.seedbed_runs import read_run_folder
from seedbed.experiments.storage.files import read_json
from seedbed.experiments.storage.run_folder import RunFolder, checked
from seedbed.experiments.storage.study_folder import SB3, Cell, read_index


def read_study_folder(root: Path) -> list[Arm]:
    index, cells = read_index(root)
    nothing = pd.DataFrame({"step": [], "seconds": [], "episode_return": []})
    arms = []
    for cell in cells:
        arm = Arm(cell.arm, cell.env, [], str(root))
        if cell.library == SB3:
            arm = _with_sb3_runs(arm, root, cell)
        elif (root / cell.folder / "run.json").exists():
            arm = read_run_folder(RunFolder(root / cell.folder))[0]
        found = {record.name: record for record in arm.records}
        records = [found.get(str(s)) or Record(str(s), nothing, "interrupted") for s in cell.seeds]
        arm = replace(arm, command=index["command"], study=(index["file"], index["text"]))
        arms.append(replace(arm, label=cell.arm, records=records, source=str(root)))
    return [_beside(arm, [other for other in arms if other.env == arm.env]) for arm in arms]


def _beside(arm: Arm, others: Sequence[Arm]) -> Arm:
    """An env argument that only some arms have is part of those arms, and makes no other env."""
    given = [other.facts["env arguments"] for other in others if "env arguments" in other.facts]
    if "env arguments" not in arm.facts or all(kwargs == given[0] for kwargs in given):
        return arm
    own = arm.facts["env arguments"]
    shared = {k: v for k, v in own.items() if all(k in x and x[k] == v for x in given)}
    words = ", ".join(f"{k}={v}" for k, v in own.items() if k not in shared) or "the default"
    return replace(arm, facts={**arm.facts, "env arguments": shared, "an env argument": words})


def _with_sb3_runs(arm: Arm, root: Path, cell: Cell) -> Arm:
    for seed in cell.outcomes(root):
        folder = cell.sb3_run(root, seed)
        expected = {"settings": dict, "version": str, "eval_return": float}
        run = checked(folder / "result.json", read_json(folder / "result.json"), expected)
        table = read_own_csv(folder / "episodes.csv", ("step", "episode_return"))
        # Stable-Baselines3 sums the outermost reward and flattens stacks, as version 1 did.
        scores = {"eval_return": run["eval_return"]}
        record = Record(str(seed), table, scores=scores, adapter_version=1)
        greedy = run["settings"].get("eval_deterministic")
        facts = {"SB3 version": run["version"], "evaluation": "greedy" if greedy else "sampled"}
        arm = replace(arm, records=[*arm.records, record], settings=run["settings"], facts=facts)
    return replace(arm, code={str(seed): x for seed, x in cell.code(root).items()})
