"""Store what a release writes, and what it makes public, for later releases to be tested against.

With that release installed: python tests/compat/store.py tests/compat/format-N
The folder must hold own_code.py, study.toml and claim.toml. Once committed, it is never edited.
"""

import contextlib
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import seedbed
from seedbed.agents.settings.presets import PRESETS
from seedbed.envs.builtin import NATIVE
from seedbed.envs.mujoco import BATCHED
from seedbed.experiments.catalog import ALGORITHMS
from seedbed.experiments.claims.claim import BUILT_IN
from seedbed.experiments.cli import COMMANDS, main
from seedbed.experiments.readers.baselines import stored_cells
from seedbed.experiments.setting_index import setting_index

TINY = {
    **{"seeds": 2, "steps": 64, "n_envs": 2, "n_steps": 16, "n_epochs": 2, "minibatch_size": 16},
    **{"policy_layers": (4,), "value_layers": (4,), "learning_rate": 0.01, "n_eval_episodes": 2},
    **{"eval_max_steps": 30, "workers": 1, "quiet": True, "device": "cpu"},
}
WIDE = {"policy_layers": (32,), "value_layers": (32,)}  # as the MLP's kernels take them
SCALED = {"normalize_obs": True, "normalize_reward": True, "normalize_value": True}

# Each folder's algorithm, env, settings, and the shape of each agent's observation.
RUNS = {
    "discrete": ("ppo", "CartPole-v1", WIDE, (4,)),
    "box": ("ppo", "Pendulum-v1", SCALED | {"noise_correlation": 0.5}, (3,)),
    "a2c-sweep": ("a2c", "Acrobot-v1", {"sweep": {"gamma": [0.9, 0.99]}, "seeds": 1}, (6,)),
    "gru-cnn": (
        "ppo",
        "own_code.py:Dot",
        {"memory_size": 2, "seeds": 1, "env_kwargs": {"length": 3}},
        (5, 5, 1),
    ),
    "own-network": ("own_code.py:NETWORK", "CartPole-v1", {"policy_layers": None}, (4,)),
    "own-parts": ("own_code.py:PARTS", "Pendulum-v1", {"bonus": 0.2}, (3,)),
    "warm-start": ("ppo", "CartPole-v1", WIDE | {"start_from": "runs/discrete"}, (4,)),
    "team": ("mappo", "simple_spread_v4", {}, {"agent_0": (18,), "agent_2": (18,)}),
    "decentralized": (
        "decentralized-po",
        "simple_speaker_listener_v4",
        {"seeds": 1},
        {"speaker_0": (3,), "listener_0": (11,)},
    ),
    "cppo": ("cppo", "seedbed/PointMaze-v0", {"embedding_size": 4, "seeds": 1}, None),
    "lagrangian": ("ppo-lagrangian", "seedbed/HazardReach-v0", {"seeds": 1}, None),
    "ewma": ("ppo-ewma", "Pendulum-v1", {"seeds": 1}, (3,)),
}
RESUMED_COLUMNS = ["run", "step", "value_loss", "entropy", "ratio_deviation", "grad_norm"]


def printed(*words):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        assert main(list(words)) == 0
    return text.getvalue()


def observations(result, shape):
    """A batch of made-up observations, as lists."""
    rng = np.random.default_rng(0)
    if isinstance(shape, dict):
        return {agent: rng.normal(size=(8, *x)).round(2).tolist() for agent, x in shape.items()}
    if shape is None:
        spaces = json.loads((result.path / "run.json").read_text())["spaces"]
        shapes = {field["path"][0]: field["shape"] for field in spaces["observations"]["fields"]}
        return observations(result, shapes)
    if len(shape) == 3:
        return rng.integers(256, size=(8, *shape)).tolist()
    return rng.normal(size=(8, *shape)).round(2).tolist()


def store_run(name, algorithm, env, settings, shape):
    options = {key: value for key, value in (TINY | settings).items() if value is not None}
    result = seedbed.train(algorithm, env, out=f"runs/{name}", **options)
    obs = observations(result, shape)
    batch = {k: np.array(x) for k, x in obs.items()} if isinstance(obs, dict) else np.array(obs)
    actions = result.policy(run=0).predict(batch, deterministic=True)[0]
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(result.path, Path(scratch, name))
        rows = seedbed.resume(copy, steps=160, workers=1, quiet=True).metrics
    state = torch.load(result.path / "checkpoints" / "run-0.pt", weights_only=True)
    return {
        "algorithm": algorithm,
        "env": env,
        "scores": result.scores.tolist(),
        "observations": obs,
        "actions": {k: x.tolist() for k, x in actions.items()}
        if isinstance(actions, dict)
        else actions.tolist(),
        "resumed": rows[RESUMED_COLUMNS].to_dict("list"),
        "checkpoint_keys": sorted(state),
    }


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [
        f"{p.name} {p.kind.name} {'required' if p.default is p.empty else repr(p.default)}"
        for p in found
    ]


def public_interface():
    single, team = (seedbed.load(f"runs/{x}").policy(seed=0) for x in ("discrete", "team"))
    functions = [
        *("train", "resume", "load", "compare", "value_estimator", "Setting", "Estimate"),
        *("WarpEnv", "Result.plot", "Result.policy", "Comparison.to_dict", "Comparison.save_table"),
        *("Term.before_rollout", "Term.after_estimate", "Term.after_step", "Term.describe"),
        *("Estimator.forward", "Estimator.loss", "Sampler.forward"),
    ]
    signatures = {}
    for name in functions:
        function = seedbed
        for part in name.split("."):
            function = getattr(function, part)
        signatures[name] = parameters(function)
    helps = {command: printed(command, "--help") for command in COMMANDS}
    return {
        "names": seedbed.__all__,
        "signatures": signatures,
        "predict": {"discrete": parameters(single.predict), "team": parameters(team.predict)},
        "flags": {
            command: " ".join(sorted(set(re.findall(r"(?m)^  (--[a-z][a-z0-9-]*)", text))))
            for command, text in helps.items()
        },
        "listed": {
            "algorithms": " ".join(ALGORITHMS),
            "envs": " ".join([*NATIVE, *BATCHED]),
            "presets": " ".join(PRESETS),
            "settings": " ".join(setting_index()),
            "baselines": " ".join(sorted({f"baseline:{cell['label']}" for cell in stored_cells()})),
        },
        "own_flags": {name: " ".join(x.settings) for name, x in ALGORITHMS.items() if x.settings},
        "claims": " ".join(BUILT_IN),
    }


def store():
    expected = {"runs": {name: store_run(name, *run) for name, run in RUNS.items()}}
    printed("run", "study.toml", "--workers", "1", "--quiet")
    printed(
        *("tune", "ppo", "CartPole-v1", "--trials", "2", "--seeds", "1", "--steps", "512"),
        *("--n-steps", "16", "--policy-layers", "4", "--value-layers", "4", "--workers", "1"),
        *("--search", "learning_rate=1e-3:1e-1:log", "--quiet", "--out", "runs/search"),
    )
    with tempfile.TemporaryDirectory() as scratch:
        printed("claim", "run", "claim.toml", "--runs", scratch, "--workers", "1", "--quiet")
    expected["study"] = seedbed.compare("runs/study", metric="eval_return").to_dict()
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    Path("public.json").write_text(json.dumps(public_interface(), indent=1) + "\n")

    # Git ignores folders named runs, and pictures and locks hold nothing that is read again.
    Path("runs").rename("stored")
    for pattern in ("*.png", "*.svg", "*.pdf", ".lock"):
        for file in Path().rglob(pattern):
            file.unlink()
    shutil.rmtree("__pycache__", ignore_errors=True)


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        store()
