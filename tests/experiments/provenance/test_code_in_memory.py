"""A script or notebook keeps what it has set, imported and counted while its code is tracked."""

import importlib
import os
import sys
from pathlib import Path

import gymnasium
import pytest
import torch

import seedbed
from code_helpers import (
    algorithm_marking,
    env_paying,
    own_imports,  # noqa: F401
    pays,
    run_study,
    train,
    write,
)
from seedbed.experiments.provenance.fingerprint import Fingerprint
from seedbed.experiments.training import folder_figures

IN_MEMORY = "What trains is the code in memory"


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(folder_figures, "_FIGURES", {})


def imported(name):
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def notebook(text):
    namespace = {"__name__": "__main__"}
    exec(compile(text, "<cell>", "exec"), namespace)
    return namespace


def hashes(value):
    found = Fingerprint(value)
    return found.digest, found.contents


@pytest.mark.parametrize("env", ["mine:Mine", "Mine-v0", "mine:Mine-v0"])
def test_what_the_user_set_in_a_module_trains(env):
    write("mine.py", "SCALE = 1\n" + env_paying("SCALE"))
    mine = imported("mine")
    mine.SCALE = 100
    gymnasium.register("Mine-v0", "mine:Mine")
    assert pays(train("ppo", env, "run")) == [100]
    assert sys.modules["mine"] is mine


@pytest.mark.slow
def test_workers_get_a_constant_that_was_set_in_an_old_helper(capsys):
    write("config.py", "SCALE = 1\n")
    os.utime("config.py", (0, 0))
    write("mine.py", "import config\n" + env_paying("config.SCALE"))
    imported("config").SCALE = 100
    gymnasium.register("Mine-v0", "mine:Mine")
    assert pays(train("ppo", "Mine-v0", "run", seeds=2, workers=2)) == [100, 100]
    assert capsys.readouterr().err.count(IN_MEMORY) == 1


def test_an_edited_helper_is_imported_again_only_if_seedbed_imported_all_that_use_it(capsys):
    write("mine.py", "from pay import PAY\n" + env_paying("PAY"))
    write("other.py", "from pay import PAY\n" + env_paying("-PAY"))
    write("pay.py", "PAY = 1")
    assert pays(train("ppo", "mine:Mine", "a")) == [1] and not capsys.readouterr().err
    write("pay.py", "PAY = 2")
    assert pays(train("ppo", "mine:Mine", "b")) == [2]
    [note] = capsys.readouterr().err.splitlines()
    assert "pay.py was edited" in note and note.endswith("mine, pay.")

    imported("other")
    assert pays(train("ppo", "other:Mine", "c")) == [-2] and not capsys.readouterr().err
    write("pay.py", "PAY = 3")
    assert pays(train("ppo", "other:Mine", "d")) == [-2]
    assert IN_MEMORY in capsys.readouterr().err and IN_MEMORY in Path("d/run.json").read_text()


def test_an_edit_of_a_module_that_the_user_imported_is_said_not_to_train(capsys):
    write("mine.py", "from pay import PAY\n" + env_paying("PAY"))
    write("pay.py", "PAY = 1")
    imported("mine")
    write("pay.py", "PAY = 20")
    assert pays(train("ppo", "mine.py:Mine", "a")) == [1]
    assert "pay.py has changed since Python imported it" in capsys.readouterr().err

    write("pay.py", "PAY = 300")
    importlib.reload(sys.modules["pay"])
    assert pays(train("ppo", "mine.py:Mine", "b")) == [300] and not capsys.readouterr().err
    assert pays(train("ppo", "mine:Mine", "c")) == [1]
    assert "mine.py was imported before pay.py was reloaded" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("statement", "is_said"), [("Mine.made += 1", False), ("log = LOG; log += [1]", True)]
)
def test_an_env_that_counts_gets_a_verdict(statement, is_said):
    counting = f"\n    made = 0\n    def __init__(self):\n        {statement}\nLOG = []"
    env = notebook(env_paying(1) + counting)["Mine"]
    runs = [train("ppo", env, name, seeds=10) for name in "ab"]
    comparison = seedbed.compare(*runs, labels=["a", "b"], test="matches", margin=0.5)
    assert comparison.verdict == "supported" and "Mixed" not in str(comparison)
    assert ("Different data" in str(comparison)) == is_said


STATE = """
from types import SimpleNamespace
N, LOG, STATS, ARGS, PAY = 0, [], dict(n=0), SimpleNamespace(n=0), 1
def make():
    calls = 0
    class Env:
        made = 0
        def step(self, log=[]):
            global N
            nonlocal calls
            {}
            return PAY, N, calls, len(LOG), STATS["n"], ARGS.n
    return Env()
"""


@pytest.mark.parametrize(
    ("statement", "is_left_out"),
    [
        ("N += 1", True),
        ("calls += 1", True),
        ("Env.made = Env.made + 1", True),
        ("Env.last = 1", True),
        ("ARGS.n += 1", True),
        ("LOG.append(1)", True),
        ("type(self).made += 1", False),
        ("self.made += 1", False),
        ("STATS['n'] += 1", False),
        ("log.append(1)", False),
    ],
)
def test_running_is_no_edit_but_another_constant_is(statement, is_left_out):
    namespace = notebook(STATE.format(statement))
    env = namespace["make"]()
    code, contents = hashes(env)
    env.step()
    assert hashes(env)[0] == code and (hashes(env)[1] == contents) == is_left_out
    namespace["PAY"] = 2
    assert hashes(env)[0] != code


def test_a_function_in_a_dict_is_code():
    text = "PAYS = dict(a=lambda: {})\nstep = lambda name: PAYS[name]()"
    assert len({hashes(notebook(text.format(pay))["step"])[0] for pay in (1, 1, 2)}) == 2


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.bfloat16,
        torch.Tensor.requires_grad_,
        torch.Tensor.sum,
        lambda x: x.T[:, 0],
        lambda x: (x * 1j).conj(),
        lambda x: x.repeat(1000, 1).tolist(),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_tensor_counts_by_its_numbers(convert):
    first, same, other = (hashes(convert(torch.eye(3) * scale)) for scale in (1, 1, 2))
    assert first == same != other


def test_a_tensor_is_not_hashed_number_by_number(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "tolist", None)
    data = torch.zeros(500_000, 10)
    before = hashes(lambda: data)
    data[250_000, 5] = 1
    assert hashes(lambda: data) != before


@pytest.mark.parametrize(
    "script",
    [
        "if __name__ == '__main__':\n import plots",
        "def main():\n import plots\nif __name__ == '__main__':\n main()",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n import plots",
    ],
)
def test_an_import_that_never_runs_does_not_count(script, capsys):
    for folder in "xy":
        write(f"{folder}/idea.py", algorithm_marking(1) + script)
        write(f"{folder}/plots.py", f"TITLE = {folder!r}")
    more = "[arms.second]\nalgorithm = 'y/idea.py:IDEA'"
    keys = {"algorithms": ["x/idea.py:IDEA"], "envs": ["CartPole-v1"], "more": more}
    assert run_study(capsys, **keys)[::2] == (0, "")
    write("x/plots.py", "TITLE = 'new'")
    assert "changed" not in run_study(capsys, "--status", **keys)[1]
