"""Turn a study's declaration into one job for each arm and env."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from seedbed.agents.settings.core import ELSEWHERE, SETTINGS, Settings, read_settings, settings_with
from seedbed.envs.arguments import refuse_env_arguments
from seedbed.envs.errors import UsageError, unknown
from seedbed.envs.registry import find_env
from seedbed.experiments.commands.options import read_env_kwargs
from seedbed.experiments.planning import plan
from seedbed.experiments.storage.files import folder_name
from seedbed.experiments.storage.run_folder import name_values
from seedbed.experiments.storage.study_folder import SB3, SEEDBED, Cell
from seedbed.experiments.studies.bare_words import in_python
from seedbed.experiments.studies.sb3_arm import check_sb3_job
from seedbed.experiments.studies.toml_file import check_keys, check_names, take, within

MAX_CELLS = 5000  # each is checked before any is trained, and gets a run folder
_MAX_NAME = 1000  # characters of an arm's name, which each swept value repeats
KEYS = (
    *("algorithms", "arms", "envs", "per_env", "seeds", "first_seed"),
    *("preset", "backend", "env_kwargs", "settings", "sweep"),
)
_ARM_KEYS = ("algorithm", "library", "preset", "first_seed", "env_kwargs", "per_env", "start_from")
_ENV_KEYS = ("env_kwargs", "backend", "seeds", "arms")


@dataclass(frozen=True)
class Study:
    file: Path
    text: str
    cells: Sequence[tuple[Cell, plan.Job]]
    working_folder: Path | None = None  # where the envs run, if the file says so

    @property
    def jobs(self) -> list[plan.Job]:
        return [job for _, job in self.cells]

    @contextmanager
    def in_working_folder(self, root: Path) -> Iterator[Path]:
        """Enter the study's working folder, if it has one. Yields `root` as seen from there."""
        if self.working_folder is None:
            yield root
            return
        root = root.absolute()
        with chdir(self.working_folder):
            yield root


def plan_study(
    file: Path,
    text: str,
    declared: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    device: str = "cpu",
) -> Study:
    """Later layers win: shared settings, the env's, the swept value, the arm's, the arm's for
    that env, `overrides`.

    Paths are relative to the study's file, or to its `working_folder`.
    """
    top = dict(declared)
    with within(file):
        working_folder = _working_folder(file, top)
    with within(file), chdir(working_folder or file.parent):
        cells = _plan_cells(top, dict(overrides or {}), device)
        if len({cell.folder.lower() for cell, _ in cells}) < len(cells):
            raise UsageError("Two arms or envs have the same name, apart from letter case.")
    return Study(file, text, cells, working_folder)


def _working_folder(file: Path, top: dict[str, Any]) -> Path | None:
    if "working_folder" not in top:
        return None
    folder = file.parent / take(top, "working_folder", str)
    if not folder.is_dir():
        raise UsageError(f"The working_folder {folder} does not exist. Say where it is now.")
    return folder.absolute()


def _plan_cells(
    top: dict[str, Any], overrides: dict[str, Any], device: str
) -> list[tuple[Cell, plan.Job]]:
    schema = schema_of(top)
    names, _settings = [setting.name for setting in fields(schema)], partial(_read_settings, schema)
    _refuse_env_arguments(top, names)
    meant = ELSEWHERE | {"seed": "seeds", "env": "envs"}
    check_keys(top, (*KEYS, "working_folder", *names), meant)
    arms = _read_arms(top, names)
    envs = _read_envs(top, names, arms)
    sweep = plan.read_sweep(take(top, "sweep", dict, {}), schema)
    listed = take(top, "settings", dict, {})
    if twice := listed.keys() & top.keys():
        raise UsageError(f"{min(twice)} is given both at the top and under [settings].")
    shared = _settings(listed | {key: value for key, value in top.items() if key in names})
    _check_size(top, envs, n_points=math.prod(map(len, sweep.values())))
    points = plan.grid(sweep)

    cells, idle = {}, {*shared, *sweep}
    for env, for_env in envs.items():
        backend = take(for_env, "backend", str, top.get("backend", "auto"))
        kwargs = take_env_kwargs(dict(top)) | take_env_kwargs(for_env)
        chosen = for_env.pop("arms")
        count = for_env.pop("seeds", top.get("seeds", 10))
        count = overrides.get("seeds", count)
        env_seeds = plan.read_seeds(count, top.get("first_seed", 0))
        source, common = find_env(env, kwargs, backend), shared | _settings(for_env)
        if both := common.keys() & sweep.keys():
            raise UsageError(f"{min(both)} is both set and swept; choose one.")
        for name in chosen:
            with within(f"{name} on {env}"):
                arm = dict(arms[name])
                here = take(arm, "per_env", dict, {})
                check_names("env under the arm's per_env:", here, envs)
                here = _settings(take(here, env, dict, {}))
                origin = take(arm, "start_from", str, "") or None
                own_kwargs = kwargs | take_env_kwargs(arm)
                algorithm, library = take(arm, "algorithm", str, name), arm.pop("library", SEEDBED)
                if library not in (SEEDBED, SB3):
                    raise unknown("library", library, (SEEDBED, SB3))
                preset = take(arm, "preset", str, top.get("preset", "default"))
                first = arm.pop("first_seed", None)
                own_seeds = env_seeds if first is None else plan.read_seeds(len(env_seeds), first)
                found, own = plan.find_algorithm(algorithm), _settings(arm) | here
                for point in points:
                    # What this arm has no use for is meant for another, and makes no new cell.
                    foreign = set(names) - {*SETTINGS, *found.settings}
                    given = {k: v for k, v in (common | point).items() if k not in foreign} | own
                    resolved = plan.resolve(found, source, preset, given)
                    unused = found.unused(resolved, source.spaces) | foreign
                    idle &= unused
                    point = {k: v for k, v in point.items() if k not in {*unused, *own}}
                    settings = {k: v for k, v in common.items() if k not in unused}
                    job = plan.plan_job(
                        algorithm,
                        env,
                        seeds=own_seeds,
                        settings=settings
                        | point
                        | own
                        | {k: v for k, v in overrides.items() if k != "seeds"},
                        preset=preset,
                        env_kwargs=own_kwargs,
                        device=device,
                        backend="gymnasium" if library == SB3 else backend,
                    )
                    job = replace(job, start_from=origin)
                    if library == SB3:
                        check_sb3_job(job)
                    label = f"{name} {name_values(point)}".strip()
                    folder = cell_folder(env, label)
                    cells[env, label] = (Cell(label, env, library, folder, list(own_seeds)), job)
    for (env, label), (cell, job) in cells.items():
        if job.start_from:
            starts = [c.arm for c, j in cells.values() if c.env == env and not j.start_from]
            check_names(f"arm for {label} to start from:", [job.start_from], starts)
            origin_cell = cells[env, job.start_from][0]
            if SB3 in (cell.library, origin_cell.library) or {*cell.seeds} - {*origin_cell.seeds}:
                raise UsageError(f"{label} needs seedbed's runs of its own seeds to start from.")
    if idle:
        raise UsageError(f"{min(idle)} would have no effect on any of the algorithms.")
    return list(cells.values())


def _check_size(top: Mapping[str, Any], envs: Mapping[str, Any], n_points: int) -> None:
    shared_seeds = plan.read_seeds(top.get("seeds", 10), top.get("first_seed", 0))
    n_cells = n_runs = 0
    for table in envs.values():
        seeds = plan.read_seeds(table["seeds"]) if "seeds" in table else shared_seeds
        n_cells += len(table["arms"]) * n_points
        n_runs += len(table["arms"]) * n_points * len(seeds)
    if n_runs > plan.MAX_RUNS:
        raise UsageError(f"The study has more than the limit of {plan.MAX_RUNS:,} runs.")
    if n_cells > MAX_CELLS:
        raise UsageError(
            f"The study has {n_cells:,} combinations of arm, env and swept values, and the limit "
            f"is {MAX_CELLS:,}. Split it, or search with `seedbed tune`."
        )
    if not n_cells:
        raise UsageError("[per_env] leaves no arm to train on any env.")


def take_env_kwargs(table: dict[str, Any]) -> dict[str, Any]:
    """A table; or a list of NAME=VALUE as for --env-kwargs, which can hold what TOML cannot."""
    if isinstance(table.get("env_kwargs"), list):
        return read_env_kwargs(map(str, take(table, "env_kwargs", list)))
    return in_python(take(table, "env_kwargs", dict, {}))


def _refuse_env_arguments(top: Mapping[str, Any], settings: Sequence[str]) -> None:
    """Name an env's argument that stands in any table of settings. Types are checked later."""

    def table(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
        return found if isinstance(found := parent.get(key), dict) else {}

    def subtables(parent: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
        return [found for found in table(parent, key).values() if isinstance(found, dict)]

    arms = subtables(top, "arms")
    tables = [top, table(top, "settings"), *arms, *subtables(top, "per_env")]
    tables += [on_env for arm in arms for on_env in subtables(arm, "per_env")]
    given = [name for each in tables for name in table(each, "env_kwargs")]
    known = {*KEYS, *_ARM_KEYS, *_ENV_KEYS, *settings}
    fixed = [name for each in tables for name in each if name not in known]
    sweep = table(top, "sweep")
    swept = [*(name for name in sweep if name not in known), *table(sweep, "env_kwargs")]
    for env in take(dict(top), "envs", list, []):
        refuse_env_arguments(fixed, env, given)
        refuse_env_arguments(swept, env, [*given, *table(sweep, "env_kwargs")], varied=True)


def schema_of(declared: Mapping[str, Any]) -> type[Settings]:
    """seedbed's settings, and the own ones of every algorithm that a study names."""
    top, own = dict(declared), dict[str, float]()
    sources, tables = take(top, "algorithms", list, []), take(top, "arms", dict, {})
    if len(tables) > MAX_CELLS:
        raise UsageError(f"The study has {len(tables):,} arms, and the limit is {MAX_CELLS:,}.")
    arms = [arm.get("algorithm", name) for name, arm in tables.items() if isinstance(arm, dict)]
    for source in (*sources, *arms):
        with suppress(UsageError):  # planning the arm says it again, with the arm's name
            own |= dict.fromkeys(plan.find_algorithm(source).settings, 0.0)
    return settings_with(own)


def _read_arms(top: dict[str, Any], settings: Sequence[str]) -> dict[str, dict[str, Any]]:
    named = [
        (plan.find_algorithm(a).name, {"algorithm": a}) for a in take(top, "algorithms", list, [])
    ]
    tables = take(top, "arms", dict, {})
    for name in list(tables):
        if len(name) > _MAX_NAME:
            raise UsageError(f"The limit for the name of an arm is {_MAX_NAME:,} characters.")
        named.append((name, take(tables, name, dict)))
        with within(f"[arms.{name}]"):
            check_keys(named[-1][1], (*_ARM_KEYS, *settings), ELSEWHERE)
    if not named:
        raise UsageError('Name what to train, as in: algorithms = ["ppo", "spo"]')
    if len(dict(named)) < len(named):
        raise UsageError("An algorithm or arm is named twice.")
    return dict(named)


def _read_envs(
    top: dict[str, Any], settings: Sequence[str], arms: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Each env's own table, in which `arms` lists those that run on it."""
    names, tables = take(top, "envs", list), take(top, "per_env", dict, {})
    if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
        raise UsageError('envs must name each env once, as in: envs = ["CartPole-v1"]')
    check_names("env under [per_env]:", tables, names)
    envs = {name: take(tables, name, dict, {}) for name in names}
    for name, table in envs.items():
        with within(f"[per_env.{name}]"):
            check_keys(table, (*_ENV_KEYS, *settings), ELSEWHERE)
            chosen = take(table, "arms", list, list(arms), most=MAX_CELLS)
            check_names("arm", chosen, arms)
            table["arms"] = list(dict.fromkeys(chosen))
    return envs


def _read_settings(schema: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in values.items():
        if (
            isinstance(value, list)
            and name in SETTINGS
            and not isinstance(SETTINGS[name].default, tuple)
        ):
            raise UsageError(f"{name} has a list of values. To try each, move it under [sweep].")
    return read_settings(values, schema)


def cell_folder(env: str, arm: str) -> str:
    return f"{_folder(env)}/{_folder(arm)}"


def _folder(name: str) -> str:
    """Names that differ only in what a file name cannot hold still get folders of their own."""
    safe = folder_name(name)
    if safe == name.replace(" ", "_") and len(safe) <= 100:
        return safe
    return f"{safe[:100]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
