"""Runs from a CSV file: plain tables, SB3's progress.csv and W&B's exports."""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.readers.foreign.columns import (
    KEY_NAMES,
    KNOWN,
    LABELS,
    STEP_NAMES,
    first_of,
    listed,
    simplify,
)
from seedbed.experiments.readers.foreign.logs import Log, in_our_terms, timed_from_its_start
from seedbed.experiments.readers.foreign.run_names import split_names
from seedbed.experiments.readers.foreign.sb3_logs import monitor_log
from seedbed.experiments.readers.foreign.spreadsheet import is_monitor, read_sheet
from seedbed.experiments.storage.run_folder import STATUSES

MAX_RUNS = 10_000
_MAX_KINDS = 100
_WANDB_STEP = "W&B's own step counter"
_WANDB_WARNING = f"The x axis is {_WANDB_STEP}, not env steps; export against global_step."


def read_csv_logs(file: Path) -> list[Log]:
    sheet = read_sheet(file)
    table = sheet.table
    if is_monitor(table):
        logs = [monitor_log([sheet])]
    elif table.empty:
        raise UsageError(f"{file} has a header but no rows.")
    elif any(name.upper().endswith("__MIN") for name in table):
        logs = _wandb_chart(file, table)
    else:
        logs = _plain(file, table)
    return [timed_from_its_start(replace(log, notes=[*log.notes, *sheet.notes])) for log in logs]


def _plain(file: Path, table: pd.DataFrame) -> list[Log]:
    step = first_of(STEP_NAMES, table)
    keys = {role: name for role, names in KEY_NAMES.items() if (name := first_of(names, table))}
    metrics = [name for name in table if name != step and table[name].dtype.kind in "iuf"]
    if not metrics:
        raise UsageError(f"{file} has no column of numbers to read as a metric.")
    dropped = []
    # seedbed's own metrics.csv has both run and seed, which say the same.
    spare = [n for n in table if simplify(n) in LABELS - {"seed"} and n not in keys.values()]
    if spare:
        dropped.append(f"Runs are told apart by {listed(keys.values())}, not by {listed(spare)}.")
    for name in filter(None, (step, *keys.values())):
        if (empty := table[name].isna() & table[metrics].notna().any(axis=1)).any():
            if name == step and (simplify(step) == "global_step" or "_step" in table):
                # W&B's history has rows that were logged without it.
                dropped.append(f"Rows without {step!r} are left out.")
                continue
            raise UsageError(f"{file}, line {empty.idxmax()}: the column {name!r} is empty.")
    table = table.dropna(subset=[name for name in (step, *keys.values()) if name])
    labels = {role: _one_spelling(table[name]) for role, name in keys.items()}
    if step is None:
        return [replace(log, notes=dropped) for log in _scores_only(file, table[metrics], labels)]
    if (odd := (table[step] % 1 != 0) | (table[step] < 0)).any():
        raise UsageError(f"{file}, line {odd.idxmax()}: {step!r} must be a whole number of steps.")

    steps = table[step].rename("step")
    if "run" not in keys and all(re.search(r"(seed|run)\W?_?\d+$", simplify(m)) for m in metrics):
        columns = {name: {"step": steps, "episode_return": table[name]} for name in metrics}
        return [
            Log(pd.DataFrame(data), name, arm or None, env, notes=dropped)
            for (name, data), (arm, env) in zip(
                columns.items(), split_names([[name] for name in columns]), strict=True
            )
        ]
    _refuse_hidden_groups(file, table, [step, *keys.values()])
    data, notes = in_our_terms(table[[name for name in metrics if name != "step"]])
    if len(metrics) == 1 and not {"episode_return", "eval_return", "seconds"} & set(data):
        notes.append(f"The training return is {metrics[0]!r}.")
        data["episode_return"] = data.iloc[:, 0]
    data["step"] = steps
    facts = {"x axis": _WANDB_STEP} if step == "_step" else {}
    template = Log(data, facts=facts, notes=notes + dropped + [_WANDB_WARNING] * bool(facts))

    logs = []
    for found, rows in _groups(file, data, labels):
        moves = np.diff(rows["step"].to_numpy())
        if (moves > 0).any() and (moves < 0).any() and rows["step"].duplicated().any():
            raise UsageError(
                f"{file}, line {rows.index[(moves < 0).argmax() + 1]}: the steps start again. "
                "If the file holds several runs, give each its own value in a column named seed."
            )
        logs.append(_labelled(file, replace(template, table=rows), found))
    _refuse_hidden_sweep(file, table, keys)
    return logs


def _scores_only(file: Path, table: pd.DataFrame, labels: dict[str, pd.Series]) -> list[Log]:
    """Without steps, each row is the result of one run."""
    if len(table) > MAX_RUNS:
        raise UsageError(
            f"{file} has no column of steps, and too many rows to be one for each run."
        )
    if "run" not in labels:
        raise UsageError(
            f"{file} needs a column named step if its rows are points on a curve, or one named "
            "seed if each row is the score of a run."
        )
    keys = pd.DataFrame({role: column for role, column in labels.items() if role != "status"})
    if (again := keys.duplicated()).any():
        raise UsageError(
            f"{file}, line {again.idxmax()}: this run already has a row. A curve needs a column "
            "named step; the episodes of one run are not separate samples."
        )
    ours = in_our_terms(table)[0]
    if final := first_of(("eval_return", "episode_return"), ours):
        table = table.assign(eval_return=ours[final])
    no_curve = pd.DataFrame({"step": []})
    return [
        _labelled(file, Log(no_curve, scores=row), {role: x[line] for role, x in labels.items()})
        for line, row in table.to_dict("index").items()
    ]


def _one_spelling(column: pd.Series) -> pd.Series:
    """Labels that differ only in case, spacing or form get their most common spelling."""
    spellings, by_key = {}, dict[str, str]()
    for label in column.value_counts().index:
        text = re.sub(r"^(\d+)[.,]0+$", r"\1", str(label).strip())  # a seed saved as 3.0
        key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        spellings[label] = by_key.setdefault(key, text)
    return column.map(spellings)


def _groups(
    file: Path, data: pd.DataFrame, labels: dict[str, pd.Series]
) -> list[tuple[dict[str, str], pd.DataFrame]]:
    roles = [role for role in labels if role != "status"]
    if not roles:
        return [({}, data)]
    groups = data.groupby([labels[role] for role in roles], sort=False, observed=True)
    if groups.ngroups > MAX_RUNS:
        raise UsageError(f"{file} has {groups.ngroups:,} runs, and the limit is {MAX_RUNS:,}.")
    return [({role: x[rows.index[-1]] for role, x in labels.items()}, rows) for _, rows in groups]


def _labelled(file: Path, log: Log, labels: dict[str, str]) -> Log:
    status = labels.get("status", "").lower() or None
    if status and status not in STATUSES:
        raise unknown(f"status in {file}:", status, STATUSES)
    name = labels.get("run", "")
    return replace(log, name=name, arm=labels.get("arm"), env=labels.get("env"), status=status)


def _refuse_hidden_groups(file: Path, table: pd.DataFrame, keys: list[str]) -> None:
    """Rows that share a step are averaged, which is wrong if some column sorts them into kinds."""
    few = [n for n in table if n not in keys and 1 < table[n].nunique() <= _MAX_KINDS]
    few = [name for name in few if simplify(name) not in KNOWN]
    if not few or (repeats := table.duplicated(keys).sum()) < len(table) / 4:
        return
    for name in few:
        if table.duplicated([*keys, name]).sum() < repeats / 2:
            raise UsageError(
                f"In {file}, rows with the same step differ in the column {name!r}. Name it arm, "
                "seed or env; or keep the rows of one kind; or remove it to have them averaged."
            )


def _refuse_hidden_sweep(file: Path, table: pd.DataFrame, keys: dict[str, str]) -> None:
    """A metrics.csv out of its folder does not say which runs had which settings."""
    seed = first_of(["seed"], table)
    if not seed or {"arm", "env"} & keys.keys():
        return
    if table[keys["run"]].nunique() > table[seed].nunique():
        raise UsageError(
            f"In {file} several runs share a seed, as in a sweep. Give the run folder, or add "
            "a column named arm."
        )


def _wandb_chart(file: Path, table: pd.DataFrame) -> list[Log]:
    """The first column is x. Then come `<run> - <metric>` and its __MIN and __MAX."""
    x, notes = table.columns[0], []
    runs: dict[str, dict[str, pd.Series]] = {}
    for name in table.iloc[:, 1:].select_dtypes("number"):
        run, _, metric = name.rpartition(" - ")
        if metric.upper().endswith("__MIN"):
            if name[:-5] in table and (table[name] < table[name[:-5]]).any():
                notes = [
                    "The export holds means of several values. If the chart was grouped, its "
                    "lines are not single runs; export it ungrouped."
                ]
        elif metric != "_step" and not metric.upper().endswith("__MAX"):
            runs.setdefault(run, {})[metric] = table[name]
    if simplify(x) not in STEP_NAMES:
        raise UsageError(f"{file} is charted against {x!r}. Export it against global_step.")

    # Names that W&B made up, such as vivid-sun-12, say nothing about the arm.
    made_up = all(re.fullmatch(r"[a-z]+-[a-z]+-\d+", run) for run in runs)
    made_up &= len({run.rpartition("-")[0] for run in runs}) == len(runs)
    guesses = [("", None)] * len(runs) if made_up else split_names([[run] for run in runs])
    logs = []
    for (run, columns), (arm, env) in zip(runs.items(), guesses, strict=True):
        own = first_of(STEP_NAMES, columns)
        steps = columns.pop(own) if own else table[x]
        data, named = in_our_terms(pd.DataFrame(columns).dropna(how="all"))
        counter = not own and simplify(x) in ("step", "_step")
        logs.append(
            Log(
                data.assign(step=steps.reindex(data.index)),
                *(run, arm or None, env),
                facts={"x axis": _WANDB_STEP} if counter else {},
                notes=named + notes + [_WANDB_WARNING] * counter,
            )
        )
    return logs
