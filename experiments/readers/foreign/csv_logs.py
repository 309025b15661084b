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
from seedbed.experiments.readers.foreign.run_names import Guess, split_names
from seedbed.experiments.readers.foreign.sb3_logs import monitor_log
from seedbed.experiments.readers.foreign.spreadsheet import is_monitor, read_sheet
from seedbed.experiments.storage.run_folder import STATUSES

MAX_RUNS = 10_000
_MAX_KINDS = 100  # a column with more distinct values is a metric, and sorts no rows into kinds
_WANDB_STEP = "W&B's own step counter"
_WANDB_WARNING = f"The x axis is {_WANDB_STEP}, not env steps; export against global_step."

# By role (env, arm, run or status): the name of the column that holds it, or that column's labels.
_Keys = dict[str, str]
_Labels = dict[str, pd.Series]


def read_csv_logs(file: Path) -> list[Log]:
    """Every run in the file, which may be a monitor file, a W&B chart or a plain table."""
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
    found = {role: first_of(names, table) for role, names in KEY_NAMES.items()}
    keys = {role: name for role, name in found.items() if name}
    metrics = [name for name in table if name != step and table[name].dtype.kind in "iuf"]
    if not metrics:
        raise UsageError(f"{file} has no column of numbers to read as a metric.")
    notes = _on_spare_labels(table, keys)
    for name in filter(None, (step, *keys.values())):
        notes += _on_empty_cells(file, table, name, metrics, is_step=name == step)
    table = table.dropna(subset=[name for name in (step, *keys.values()) if name])
    labels = {role: _one_spelling(table[name]) for role, name in keys.items()}

    if step is None:
        logs = _scores_only(file, table[metrics], labels)
        return [replace(log, notes=notes) for log in logs]
    odd = (table[step] % 1 != 0) | (table[step] < 0)
    if odd.any():
        raise UsageError(f"{file}, line {odd.idxmax()}: {step!r} must be a whole number of steps.")
    if "run" not in keys and all(re.search(r"(seed|run)\W?_?\d+$", simplify(m)) for m in metrics):
        return [replace(log, notes=notes) for log in _run_per_column(table, step, metrics)]

    _refuse_hidden_groups(file, table, [step, *keys.values()])
    whole = _curves(table, step, metrics)
    whole = replace(whole, notes=[*whole.notes, *notes])
    if step == "_step":
        whole = _on_wandb_steps(whole)
    logs = _split_into_runs(file, whole, labels)
    _refuse_hidden_sweep(file, table, keys)
    return logs


def _on_spare_labels(table: pd.DataFrame, keys: _Keys) -> list[str]:
    # seedbed's own metrics.csv has both run and seed, which say the same.
    spare = [n for n in table if simplify(n) in LABELS - {"seed"} and n not in keys.values()]
    if not spare:
        return []
    return [f"Runs are told apart by {listed(keys.values())}, not by {listed(spare)}."]


def _on_empty_cells(
    file: Path, table: pd.DataFrame, name: str, metrics: list[str], is_step: bool
) -> list[str]:
    """Refuse a row that has numbers but lacks this step or label, except in W&B's history."""
    empty = table[name].isna() & table[metrics].notna().any(axis=1)
    if not empty.any():
        return []
    if is_step and (simplify(name) == "global_step" or "_step" in table):
        return [f"Rows without {name!r} are left out."]
    raise UsageError(f"{file}, line {empty.idxmax()}: the column {name!r} is empty.")


def _run_per_column(table: pd.DataFrame, step: str, columns: list[str]) -> list[Log]:
    """From a wide table, whose columns such as ppo_seed1 each hold one run's returns."""
    logs = []
    for name, guess in zip(columns, split_names([[name] for name in columns]), strict=True):
        curve = pd.DataFrame({"step": table[step], "episode_return": table[name]})
        logs.append(Log(curve, name, guess.arm or None, guess.env))
    return logs


def _curves(table: pd.DataFrame, step: str, metrics: list[str]) -> Log:
    """The rows of all runs, under seedbed's names. A lone unknown metric is the return."""
    data, notes = in_our_terms(table[[name for name in metrics if name != "step"]])
    if len(metrics) == 1 and not {"episode_return", "eval_return", "seconds"} & set(data):
        notes.append(f"The training return is {metrics[0]!r}.")
        data["episode_return"] = data.iloc[:, 0]
    data["step"] = table[step]
    return Log(data, notes=notes)


def _on_wandb_steps(log: Log) -> Log:
    return replace(log, facts={"x axis": _WANDB_STEP}, notes=[*log.notes, _WANDB_WARNING])


def _split_into_runs(file: Path, whole: Log, labels: _Labels) -> list[Log]:
    logs = []
    for own_labels, rows in _groups(file, whole.table, labels):
        moves = np.diff(rows["step"].to_numpy())
        if (moves > 0).any() and (moves < 0).any() and rows["step"].duplicated().any():
            raise UsageError(
                f"{file}, line {rows.index[(moves < 0).argmax() + 1]}: the steps start again. "
                "If the file holds several runs, give each its own value in a column named seed."
            )
        logs.append(_labelled(file, replace(whole, table=rows), own_labels))
    return logs


def _scores_only(file: Path, table: pd.DataFrame, labels: _Labels) -> list[Log]:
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
    again = keys.duplicated()
    if again.any():
        raise UsageError(
            f"{file}, line {again.idxmax()}: this run already has a row. A curve needs a column "
            "named step; the episodes of one run are not separate samples."
        )
    ours, _ = in_our_terms(table)
    if final := first_of(("eval_return", "episode_return"), ours):
        table = table.assign(eval_return=ours[final])
    no_curve = pd.DataFrame({"step": []})
    return [
        _labelled(file, Log(no_curve, scores=row), {role: x[line] for role, x in labels.items()})
        for line, row in table.to_dict("index").items()
    ]


def _one_spelling(column: pd.Series) -> pd.Series:
    """Labels that differ only in case, spacing or form get their most common spelling."""
    spellings = {}
    by_key: dict[str, str] = {}
    for label in column.value_counts().index:
        text = re.sub(r"^(\d+)[.,]0+$", r"\1", str(label).strip())  # a seed saved as 3.0
        key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        spellings[label] = by_key.setdefault(key, text)
    return column.map(spellings)


def _groups(
    file: Path, data: pd.DataFrame, labels: _Labels
) -> list[tuple[dict[str, str], pd.DataFrame]]:
    """Each run's labels, as its last row has them, and its rows."""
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
    if not few:
        return
    repeats = table.duplicated(keys).sum()
    if repeats < len(table) / 4:
        return
    for name in few:
        if table.duplicated([*keys, name]).sum() < repeats / 2:
            raise UsageError(
                f"In {file}, rows with the same step differ in the column {name!r}. Name it arm, "
                "seed or env; or keep the rows of one kind; or remove it to have them averaged."
            )


def _refuse_hidden_sweep(file: Path, table: pd.DataFrame, keys: _Keys) -> None:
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
    x = table.columns[0]
    if simplify(x) not in STEP_NAMES:
        raise UsageError(f"{file} is charted against {x!r}. Export it against global_step.")
    notes = []
    runs: dict[str, dict[str, pd.Series]] = {}
    for name in table.iloc[:, 1:].select_dtypes("number"):
        run, _, metric = name.rpartition(" - ")
        if metric.upper().endswith("__MIN"):
            mean = name[: -len("__MIN")]
            if mean in table and (table[name] < table[mean]).any():
                notes = [
                    "The export holds means of several values. If the chart was grouped, its "
                    "lines are not single runs; export it ungrouped."
                ]
        elif metric != "_step" and not metric.upper().endswith("__MAX"):
            runs.setdefault(run, {})[metric] = table[name]

    logs = []
    for (run, columns), guess in zip(runs.items(), _split_wandb_names(list(runs)), strict=True):
        own_step = first_of(STEP_NAMES, columns)
        steps = columns.pop(own_step) if own_step else table[x]
        data, on_names = in_our_terms(pd.DataFrame(columns).dropna(how="all"))
        data = data.assign(step=steps.reindex(data.index))
        log = Log(data, run, guess.arm or None, guess.env, notes=on_names + notes)
        if not own_step and simplify(x) in ("step", "_step"):
            log = _on_wandb_steps(log)
        logs.append(log)
    return logs


def _split_wandb_names(runs: list[str]) -> list[Guess]:
    """Names that W&B made up, such as vivid-sun-12, say nothing about the arm."""
    look_made_up = all(re.fullmatch(r"[a-z]+-[a-z]+-\d+", run) for run in runs)
    all_differ = len({run.rpartition("-")[0] for run in runs}) == len(runs)
    if look_made_up and all_differ:
        return [Guess("", None)] * len(runs)
    return split_names([[run] for run in runs])
