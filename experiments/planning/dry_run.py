"""Try a user's algorithm for one tiny iteration, so that its faults show at once, at their line."""

import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seedbed.agents.algorithm import Algorithm
from seedbed.agents.learner import Learner
from seedbed.agents.on_policy.diagnostics import columns_of
from seedbed.agents.on_policy.terms import Term, inputs_of
from seedbed.agents.settings.core import Settings
from seedbed.agents.trainer import Trainer
from seedbed.envs.errors import UsageError
from seedbed.envs.noise_env import NoiseEnv
from seedbed.envs.spaces import Spaces
from seedbed.experiments.catalog import fit_to

_SIZES: dict[str, Any] = {"n_envs": 5, "n_steps": 7, "n_epochs": 1, "minibatch_size": None}
# What the command line or a part's inputs already mean something else by.
_TAKEN = {
    *("algorithm", "backend", "device", "env", "out", "preset", "quiet", "ray", "run", "seeds"),
    *("sweep", "workers", "advantage", "policy", "progress", "ratio", "reward", "target", "value"),
}
_SEEDS, _OTHER_SEEDS = (0, 1, 2), (0, 3, 4)
_WARNED: dict[Any, Any] = {}


def dry_run(algorithm: Algorithm, spaces: Spaces, settings: Settings) -> None:
    _check_declaration(algorithm, spaces)
    settings = replace(settings, **_SIZES, fused=False, precision="float32")
    try:
        with torch.random.fork_rng(devices=[]):
            first, again = (_play(algorithm, spaces, settings, x) for x in (_SEEDS, _OTHER_SEEDS))
    except Exception as error:
        raise _at_the_users_line(error, algorithm) from error
    if not torch.allclose(first, again, rtol=1e-3, atol=1e-7, equal_nan=True):
        raise UsageError(
            f"In {algorithm.name}, one run's gradient depends on another run, so seeds would not "
            "be independent. Reduce over samples only, as in x.mean(dim=1, keepdim=True)."
        )


def _check_declaration(algorithm: Algorithm, spaces: Spaces) -> None:
    if not isinstance(algorithm.terms, list | tuple) or isinstance(algorithm.logs, str):
        raise UsageError(f"The terms and the logs of {algorithm.name} must be lists.")
    for term in algorithm.terms:
        if not (issubclass(term, Term) if isinstance(term, type) else inspect.isroutine(term)):
            raise UsageError(f"A term is a function or a subclass of seedbed.Term, unlike {term}.")
    if clashes := _TAKEN & {*algorithm.settings}:
        raise UsageError(f"{min(clashes)} is taken, and cannot name an algorithm's own setting.")
    taken = ["run", "seed", "step", "seconds", "loss", "idle_steps", *columns_of(spaces)]
    for name in algorithm.logs:
        if not re.fullmatch("[a-z][a-z0-9_]*", str(name)) or name in taken:
            raise UsageError(f"A logged value needs a new name in lower case, unlike {name!r}.")
        taken.append(name)


def _play(algorithm: Algorithm, spaces: Spaces, settings: Settings, seeds: tuple) -> Tensor:
    """The first run's gradient, or nothing if it is not worth comparing."""
    torch.default_generator.manual_seed(0)
    env = NoiseEnv(spaces, seeds, settings.n_envs)
    trainer = Trainer(fit_to(algorithm, spaces), env, [settings] * len(seeds), seeds)
    learner = trainer.learners[0]
    for name, tensor in learner.state_dict().items():
        if tensor.shape[:1] != (len(seeds),):
            raise UsageError(
                f"{name} of {algorithm.name} lacks the run axis. Make it [setup.n_runs, ...], or "
                "build an ordinary module with setup.stacked(...)."
            )
    for each, rollout in zip(trainer.learners, trainer.collect(), strict=True):
        each.rollout = rollout
        each.batch = each.estimate(trainer.health)
    drift = float((learner.ratio() - 1).abs().max().detach())
    watch = _Watch(learner)
    for _ in range(2):  # at the first, the ratio is 1 and hides much
        learner.update(trainer.health, measure=True)
    for part in watch.pushless - watch.pushing:
        _warn(
            part,
            "This loss has no gradient, so it changes nothing. Is all of it stored or rounded?",
        )
    if missing := set(algorithm.logs) - watch.names - set(learner.describe()):
        raise UsageError(f"{algorithm.name} logs {min(missing)!r}, which none of its parts gives.")
    if drift > 1e-3:
        _warn(
            algorithm.network,
            f"Before any gradient step the ratio is up to {drift:.2g} away from 1, so the network "
            "acts differently when it collects and when it learns. Dropout and batch norm do that.",
        )
        return torch.zeros(0)
    moments = [x for name, x in learner.optimizer.named_buffers() if name.startswith("square")]
    return torch.cat([moment[0].flatten() for moment in moments]).sqrt()


class _Watch:
    """Checks what the objective and each term return, as they return it."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.names = learner, set[str]()
        self.pushing, self.pushless = set[Any](), set[Any]()
        objective = learner.objective

        @wraps(objective)
        def checked_objective(**inputs: Any) -> Tensor:
            self.check(objective, "An objective", "loss", result := objective(**inputs))
            return result

        learner.objective = checked_objective
        for term in learner.terms:
            term.register_forward_hook(self.check_term)

    def check_term(self, term: Term, _: Any, result: Any) -> None:
        for name, value in (result if isinstance(result, Mapping) else {"loss": result}).items():
            self.check(term, "A term", name, value)
            self.names.add(name)

    def check(self, part: Any, what: str, name: str, value: Any) -> None:
        if not isinstance(value, Tensor) or value.ndim != 2 or len(value) != len(_SEEDS):
            found = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise UsageError(
                f"{_place(part)}{what} must return one value per run and sample, [run, sample], "
                f"not {found}. A mean would mix the runs."
            )
        if name == "loss" and not value.requires_grad:
            self.pushless.add(part)
        elif name == "loss" and value.any():  # a weight of 0 is no mistake
            targets = self.learner.optimizer.targets
            grads = torch.autograd.grad(value.sum(), targets, retain_graph=True, allow_unused=True)
            pushes = any(grad is not None and grad.any() for grad in grads)
            (self.pushing if pushes else self.pushless).add(part)


def _at_the_users_line(error: Exception, algorithm: Algorithm) -> Exception:
    ours = [Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve(), *_own_folders()]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if not frame.filename.startswith("<f") and not any(
            map(file.resolve().is_relative_to, ours)
        ):
            cause = f"{type(error).__name__}: {error}"
            return UsageError(f"{file}, line {frame.lineno}: {cause}\n    {frame.line}".rstrip())
    if isinstance(error, UsageError):
        parts = (algorithm.objective, *algorithm.terms)
        asking = [p for p in parts if any(f"parameter {n!r}" in str(error) for n in inputs_of(p))]
        return UsageError(f"{_place(asking[0]) if asking else ''}{error}")
    return UsageError(
        f"A part of {algorithm.name} returned what the loop cannot use, perhaps a wrong shape "
        f"({type(error).__name__}: {error})."
    )


def _own_folders() -> list[Path]:
    root = Path(__file__).resolve().parents[2]  # in a checkout it may hold the user's files too
    return [root / name for name in ("agents", "envs", "experiments", "marl")]


def _code(part: Any) -> tuple[str, int]:
    function = (part.forward if hasattr(part, "forward") else part) or dry_run
    code = getattr(getattr(function, "func", function), "__code__", dry_run.__code__)
    return code.co_filename, code.co_firstlineno


def _place(part: Any) -> str:
    return "{}, line {}: ".format(*_code(part))


def _warn(part: Any, text: str) -> None:
    warnings.warn_explicit(text, UserWarning, *_code(part), registry=_WARNED)
