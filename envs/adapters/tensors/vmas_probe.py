"""Whether one instance of a VMAS scenario can serve all runs, without changing what any one meets.

Each function raises `NotShareable`, with the cause, if it cannot.
"""

import contextlib
import importlib
import inspect
import itertools
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from seedbed.envs.adapters.tensors.attributes import is_data, is_same
from seedbed.envs.adapters.tensors.independence import gaps, values_of
from seedbed.envs.adapters.tensors.vmas_generators import RunGenerators
from seedbed.envs.adapters.tensors.vmas_sharing import (
    Layout,
    NotShareable,
    is_navigation,
    name_place,
    places_of,
)
from seedbed.envs.contract import MakeEnv
from seedbed.envs.random_play import random_reply

_SIZES = (5, 7)  # of two instances. What has a row for each env in both does not have it by chance
_N_ENVS = 7  # of each run, in a game. A prime, so that `index % 2` differs between the runs
# A game begins with episodes of one step, to show a choice that each reset makes for all envs.
# Those that follow are too short to magnify a difference in rounding.
_ONE_STEP_EPISODES = 6
_LATER_STEPS = 10
_LATER_LIMIT = 5
_ROUNDING = 1e-3

# The names of torch's functions that hand a tensor's values to Python, and of those that draw.
_READS = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}
_READS |= {"nonzero", "argwhere", "equal", "allclose"}
_DRAWS = ("rand", "uniform", "normal_", "bernoulli", "multinomial", "poisson", "exponential")
# And of those that can make one value of all envs' values.
_REDUCTIONS = {"any", "all", "sum", "mean", "std", "var", "median", "quantile", "count_nonzero"}
_REDUCTIONS |= {"max", "min", "amax", "amin", "argmax", "argmin", "norm", "linalg_vector_norm"}


def watch_step(factory: Callable[[int, str], Any], device: str | torch.device) -> None:
    """A step must draw nothing, read no value and reduce none over its envs.

    It then has no rare branch for a game to miss.
    """
    generators = RunGenerators([0], device)
    with generators.of_run(0):
        env = factory(_N_ENVS, "cpu")
    if getattr(type(env.world).collides, "__module__", "") != "vmas.simulator.core":
        raise NotShareable("its world has a `collides` of its own")
    with generators.of_run(0):
        actions = env.get_random_actions()
        with _StepWatch(env) as watch:
            env.step(actions)
    if watch.causes:
        raise NotShareable(watch.causes[0])


def find_layout(factory: Callable[[int, str], Any], device: str | torch.device) -> Layout:
    """Compare instances of two sizes, before and after a step."""
    generators = RunGenerators([0, 1, 2], device)
    envs = []
    for run, size in enumerate((*_SIZES, _SIZES[0])):
        with generators.of_run(run):
            envs.append(factory(size, "cpu"))
            envs[-1].reset(seed=0)
    small, large, twin = envs

    before = _compare_sizes(small, large)
    ours, theirs = places_of(small), places_of(twin)
    for path in sorted(before.by_env):
        if not is_same(ours[path].value, theirs[path].value):
            raise NotShareable(f"{name_place(path)} is drawn as the instance is made")
    with generators.of_run(0):
        for env in (small, large):
            env.step(env.get_random_actions())
    after = _compare_sizes(small, large)
    return Layout(before.by_env | after.by_env, before.sizes | after.sizes)


def compare_games(make: MakeEnv) -> None:
    """A seed between two others must meet what it does in VMAS's own, unchanged instance."""
    alone, in_batch, among_others = (_play(make, x) for x in ([1], [0, 1, 2], [3, 1, 4]))
    if gaps(in_batch, among_others).any():
        raise NotShareable("a seed's episodes would depend on the other seeds")
    if gaps(alone, in_batch).max() > _ROUNDING:
        raise NotShareable("a seed's episodes would depend on its place in the batch")


def _compare_sizes(small: Any, large: Any) -> Layout:
    by_env = set()
    sizes = set()
    ours, theirs = places_of(small), places_of(large)
    if unmatched := sorted(ours.keys() ^ theirs.keys()):
        raise NotShareable(f"{name_place(unmatched[0])} is no tensor with a row for each env")
    for path in ours:
        pair = (ours[path].value, theirs[path].value)
        if _has_row_for_each_env(*pair):
            by_env.add(path)
        elif all(type(value) is int for value in pair) and pair == _SIZES:
            sizes.add(path)
        elif is_data(pair[0]) and not is_same(*pair):
            raise NotShareable(f"{name_place(path)} is set for all envs at once")
    return Layout(frozenset(by_env), frozenset(sizes))


def _has_row_for_each_env(small: object, large: object) -> bool:
    if not isinstance(small, Tensor) or not isinstance(large, Tensor):
        return False
    rest = small.shape[1:]
    return [small.shape, large.shape] == [(size, *rest) for size in _SIZES]


class _StepWatch(TorchFunctionMode):
    """Notes each draw, and each value of the batch that the scenario's own code reads or makes."""

    def __init__(self, env: Any) -> None:
        super().__init__()
        self.causes: list[str] = []
        simulator = Path(inspect.getfile(importlib.import_module("vmas.simulator"))).parent
        self._libraries = (simulator, Path(torch.__file__).parent, Path(contextlib.__file__))
        self._may_ask_collides = is_navigation(env)

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name = getattr(function, "__name__", "")
        if name.startswith(_DRAWS) or name == "normal":
            self.causes.append("its step draws random numbers")
        elif name in _READS or (name == "where" and len(args) == 1 and not kwargs):
            self._note_read()
        result = function(*args, **kwargs or {})
        if name in _REDUCTIONS and _has_env_axis(args) and not _has_env_axis(result):
            self._note_read()
        return result

    def _note_read(self) -> None:
        """The simulator's own reads do no harm, once `keep_contacts_apart` has mended one."""
        stack = traceback.extract_stack()[:-2]  # without this class's frames
        if self._may_ask_collides and stack[-1].name == "collides":
            return
        in_step = itertools.takewhile(lambda frame: frame.filename != __file__, reversed(stack))
        frame = next(filter(self._is_scenarios, in_step), None)
        if frame and not (frame.line or "").startswith("assert "):
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            self.causes.append(f"its step decides by a value of the whole batch ({place})")

    def _is_scenarios(self, frame: traceback.FrameSummary) -> bool:
        return not any(Path(frame.filename).is_relative_to(path) for path in self._libraries)


def _has_env_axis(values: object) -> bool:
    """Of a tensor, or of the first of several."""
    first = values[0] if isinstance(values, tuple) and values else values
    return isinstance(first, Tensor) and _N_ENVS in first.shape


def _play(make: MakeEnv, seeds: Sequence[int]) -> Tensor:
    """What the middle one of the seeds meets, with whole and partial resets: [step, value]."""
    run = len(seeds) // 2
    rngs = [np.random.default_rng(seed) for seed in seeds]
    rows: list[Tensor] = []

    def shorten_episodes(instance: Any) -> None:
        instance.max_steps = 1 if len(rows) < _ONE_STEP_EPISODES else _LATER_LIMIT
        instance.steps[::_N_ENVS] += 1  # the first env of each run ends before the others

    env: Any = make(seeds, _N_ENVS, "probe")
    with contextlib.closing(env):
        env.watch = shorten_episodes
        step = env.reset()
        for _ in range(_ONE_STEP_EPISODES + _LATER_STEPS):
            rows.append(values_of(step, run))
            env.step(random_reply(env.spaces, step, rngs))
    return torch.stack(rows)
