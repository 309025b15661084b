"""What a search has tried, so that it goes on from the same trials whatever it is asked next.

A search's folder is a study's, and the record is that study's text. So it is written before each
batch trains, and only once the folder's runs are known to fit the command.
"""

import shlex
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path

from seedbed.envs.errors import UsageError
from seedbed.experiments.storage.run_folder import RunFolder, checked
from seedbed.experiments.storage.study_folder import Cell, read_index
from seedbed.experiments.studies.pairs import read_pairs
from seedbed.experiments.studies.study import cell_folder
from seedbed.experiments.studies.toml_file import parse_toml, toml_text

SEARCH_FILE = Path("search")  # stands where a study has the name of its file

_STORED = {
    "env": str,
    "seeds": int,
    "metric": str,
    "lower_is_better": bool,
    "space": dict,
    "trials": list,
}
# What a search without --search tried in the releases that kept no record.
_EARLIER_DEFAULT_SPACE = {
    "learning_rate": "1e-4:1e-2:log",
    "gamma": "0.9,0.95,0.98,0.99,0.995",
    "ent_coef": "1e-5:0.05:log",
}


@dataclass(frozen=True)
class SearchRecord:
    env: str
    seeds: int
    metric: str
    lower_is_better: bool
    space: Mapping[str, str]  # each range as it was typed
    trials: Sequence[Mapping[str, str]]  # each trial's values, as on a command line

    def text(self) -> str:
        head = {name: value for name, value in vars(self).items() if name != "trials"}
        return toml_text(head) + "".join(f"\n[[trials]]\n{toml_text(t)}" for t in self.trials)


def read_record(root: Path) -> SearchRecord | None:
    """None if the folder holds no search."""
    file = root / "study.json"
    if not file.exists():
        return None
    index, cells = read_index(root)
    if index["file"] != SEARCH_FILE.name or not cells:
        return None
    if not index["text"]:
        return _from_commands(root, index["command"], cells[0])
    stored = checked(file, parse_toml(index["text"], file), _STORED)
    for values in (stored["space"], *stored["trials"]):
        checked(file, values, dict.fromkeys(stored["space"], str))
    return SearchRecord(**{name: stored[name] for name in _STORED})


def _from_commands(root: Path, command: str, first: Cell) -> SearchRecord:
    """An older folder has no record, but the search's command and each trial's tell the same."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--search", nargs="+", action="extend", default=[])
    parser.add_argument("--metric", default="auc")
    parser.add_argument("--lower-is-better", "--lower_is_better", action="store_true")
    asked, others = parser.parse_known_args(_words(root, command))
    fixed = {_setting(word.partition("=")[0]) for word in others if word.startswith("--")}
    default = {name: text for name, text in _EARLIER_DEFAULT_SPACE.items() if name not in fixed}
    space = read_pairs("--search", asked.search) or default

    trials = []
    for number in count():
        folder = root / cell_folder(first.env, f"trial-{number}")
        if not (folder / "run.json").exists():
            break
        words = _words(root, RunFolder(folder).manifest["command"])
        given = {_setting(flag): value for flag, value in pairwise(words) if flag.startswith("--")}
        checked(folder / "run.json", given, dict.fromkeys(space, str))
        trials.append({name: given[name] for name in space})
    return SearchRecord(
        first.env, len(first.seeds), asked.metric, asked.lower_is_better, space, trials
    )


def _words(root: Path, command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        raise UsageError(f"The search in {root} is damaged: a command is cut off.") from None


def _setting(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")
