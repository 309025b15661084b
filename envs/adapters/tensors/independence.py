"""Whether an instance that serves several seeds keeps them apart.

One seed plays alone, and then between two others, with the same random actions. It must meet the
same episodes. If it does not, further games tell the causes apart.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.envs.contract import MakeEnv, Step
from seedbed.envs.random_play import random_reply

_N_ENVS = 7  # of each run. A prime, so that `index % 2` or `index % 4` differs between the runs
# Two seeds are tried, since the one that holds a batch's maximum would not notice the others.
_BATCHES = ((0, 1, 2), (1, 2, 0))
_OTHER_NEIGHBOURS = (3, 4)
_MOST_STEPS = 2000  # that a game waits for the episodes to end
_MOST_VALUES = 1024  # that are kept of one field of a step
# Another batch size may round differently, and a chaotic env magnifies that step by step.
# So between sizes a gap counts only if it is wide, and has opened at once.
_ROUNDING = 1e-6
_WIDE_GAP = 1e-3
_SUDDEN_GROWTH = 10_000

_DRAW_FROM_RANDOM = "Draw every random number from the `random` that reset is given."
_OR_OPT_OUT = "Or set serves_all_seeds = False, to get an instance for each seed."


def find_coupling(make: MakeEnv, steps: int) -> str | None:
    """A message on why a seed's episodes depend on its batch, or None if they do not.

    A game lasts `steps`, and then until each of the seed's envs has been reset.
    """
    return next(filter(None, (_coupling_in(make, batch, steps) for batch in _BATCHES)), None)


def find_shared_number(make: Callable[..., Any], steps: int) -> str | None:
    """A message on a number that a tensor env keeps for all its envs, and that depends on them.

    A curriculum that follows such a count or average acts too late or too faintly for any game.
    """
    batch = _BATCHES[0]
    _, alone = _kept_numbers(make, batch[1:2], steps)
    at_first, in_batch = _kept_numbers(make, batch, steps)
    for name, value in in_batch.items():
        has_changed = value != at_first.get(name)  # unlike num_envs
        if has_changed and value != alone.get(name) and not math.isnan(value):
            return (
                f"Its attribute `{name}` is one number for all envs, and depends on the seeds in "
                f"the batch. Keep such a number for each env. {_OR_OPT_OUT}"
            )
    return None


def _kept_numbers(
    make: Callable[..., Any], seeds: Sequence[int], steps: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Those after the reset, and those after random play."""
    rngs = [np.random.default_rng(seed) for seed in seeds]
    with closing(make(seeds, _N_ENVS, "check")) as env:
        step = env.reset()
        first = env.kept_numbers()
        for _ in range(steps):
            env.step(random_reply(env.spaces, step, rngs))
        return first, env.kept_numbers()


def _coupling_in(make: MakeEnv, batch: Sequence[int], steps: int) -> str | None:
    """Of the middle one of three seeds."""
    seed = batch[1]
    alone = _play(make, [seed], steps, _MOST_STEPS)
    steps = len(alone)
    in_batch = _play(make, batch, steps, steps)
    if not gaps(alone, in_batch).any():
        return None

    repeated = gaps(in_batch, _play(make, batch, steps, steps))
    if (step := _first_jump(repeated)) is not None:
        return (
            f"The same seeds and actions gave different episodes, {_since(step)}, so the env has "
            f"another source of chance, such as torch's global generator. {_DRAW_FROM_RANDOM}"
        )

    left, right = _OTHER_NEIGHBOURS
    by_others = gaps(in_batch, _play(make, (left, seed, right), steps, steps))
    step = _first_jump(by_others)
    if by_others.any() and not repeated.any():  # at one size, not even the rounding may differ
        step = int(by_others.nonzero()[0])
    if step is not None:
        return (
            f"A seed's episodes depend on the other seeds in its batch, {_since(step)}. The env "
            "may take a statistic over all its envs, as mean() and any() do, or draw from one "
            f"generator for those that end. Compute each env from its own row alone. {_OR_OPT_OUT}"
        )

    if (step := _first_jump(gaps(alone, in_batch))) is not None:
        return (
            f"A seed's episodes depend on its place in the batch, {_since(step)}. The env may "
            "draw from one generator for all its envs, or use num_envs or an env's index as a "
            f"value. {_DRAW_FROM_RANDOM} {_OR_OPT_OUT}"
        )
    return None


def values_of(step: Step, run: int) -> Tensor:
    """All that the env has told one run in this step, as a vector on the host."""
    return torch.cat([_condensed(x[run].flatten().double()) for x in step.tensors().values()]).cpu()


def gaps(ours: Tensor, theirs: Tensor) -> Tensor:
    """Each step's largest difference, relative for large values: [step, value] to [step]."""
    is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    gap = (ours - theirs).abs() / (1 + ours.abs())
    return torch.where(is_same, 0, gap.nan_to_num(nan=1, posinf=1)).amax(1)


def _play(make: MakeEnv, seeds: Sequence[int], fewest: int, most: int) -> Tensor:
    """What the middle one of the seeds meets, from the reset on: [step, value]."""
    run = len(seeds) // 2
    rngs = [np.random.default_rng(seed) for seed in seeds]
    has_ended = torch.zeros(_N_ENVS, dtype=torch.bool)
    with closing(make(seeds, _N_ENVS, "check")) as env:
        step = env.reset()
        rows = [values_of(step, run)]
        while len(rows) < fewest or (len(rows) < most and not has_ended.all()):
            env.step(random_reply(env.spaces, step, rngs))
            rows.append(values_of(step, run))
            has_ended |= (step.terminated | step.truncated)[run].any(-1)
    return torch.stack(rows)


def _condensed(values: Tensor) -> Tensor:
    """Sums of neighbouring values, if there are many: a game of images would fill the memory."""
    if len(values) <= _MOST_VALUES:
        return values
    padded = torch.nn.functional.pad(values, (0, -len(values) % _MOST_VALUES))
    return padded.view(_MOST_VALUES, -1).sum(1)


def _first_jump(gap_by_step: Tensor) -> int | None:
    """The step at which two games part by more than rounding explains."""
    widest = 0.0
    for step, gap in enumerate(gap_by_step.tolist()):
        if gap > _WIDE_GAP + _SUDDEN_GROWTH * widest:
            return step
        widest = max(widest, gap)
        if widest > _ROUNDING:  # the games have drifted apart, so nothing later can be judged
            break
    return None


def _since(step: int) -> str:
    return f"from step {step} on" if step else "from the reset on"
