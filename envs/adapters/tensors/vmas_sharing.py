"""One VMAS instance for all runs, in which each run meets what it would in an instance of its own.

VMAS treats its envs as one batch in two places, and both are mended here:

- A reset draws numbers for the whole batch, and may draw again until no two bodies overlap. So for
  a reset the instance is narrowed to the rows of one run, and the scenario sees no others.
- Two bodies exert no force unless they are near in some env. Here, that is some env of the run.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seedbed.envs.adapters.tensors.attributes import Place, find_places, is_same, snapshot
from seedbed.envs.errors import UsageError

_NO_STATE = ("action_space", "observation_space", "viewer")  # attributes of a VMAS env


class NotShareable(UsageError):
    """A probe that meets this gives each run an instance. In training, it is an error."""

    @property
    def cause(self) -> str:
        return self.args[0]

    def __str__(self) -> str:
        return (
            f"One VMAS instance cannot serve all seeds, because {self.cause}. In the function that "
            "makes it, set env.serves_all_seeds = False."
        )


@dataclass(frozen=True)
class Layout:
    """Where a scenario keeps what depends on the number of envs, by the paths of `places_of`."""

    by_env: frozenset[str]  # tensors with a row for each env
    sizes: frozenset[str]  # that number itself


def places_of(env: Any) -> dict[str, Place]:
    return find_places(env, _NO_STATE)


def reset_by_run(
    env: Any, layout: Layout, n_envs: int, runs: Sequence[int], reset: Callable[[int], None]
) -> None:
    """Call `reset(run)` for each of the runs, while `env` holds only that run's `n_envs` envs."""
    total = env.num_envs
    places = places_of(env)
    whole = {
        path: places[path].value
        for path in layout.by_env & places.keys()
        if _has_rows(places[path].value, total)
    }
    # By path, a view for each run. What a reset writes in place goes straight into the whole.
    parts = {path: list(tensor.split(n_envs)) for path, tensor in whole.items()}
    sizes = layout.sizes & places.keys()
    common = {path: snapshot(places[path].value) for path in places.keys() - whole.keys() - sizes}

    replaced = set()
    for run in runs:
        for path in sizes:
            places[path].put(n_envs)
        for path, own in parts.items():
            places[path].put(own[run])
        reset(run)
        places = _places_after_reset(env, places, common)
        for path, own in parts.items():
            if places[path].value is not own[run]:
                own[run] = _checked_rows(path, places[path].value, own[run])
                replaced.add(path)

    for path in sizes:
        places[path].put(total)
    for path, tensor in whole.items():
        places[path].put(torch.cat(parts[path]) if path in replaced else tensor)


def _has_rows(value: object, count: int) -> bool:
    """Until the first step, a place for rows may hold None or one value for all."""
    return isinstance(value, Tensor) and value.shape[:1] == (count,)


def _places_after_reset(
    env: Any, before: dict[str, Place], common: dict[str, object]
) -> dict[str, Place]:
    """Refuses a reset that has changed anything which the other runs read too."""
    places = places_of(env)
    changed = [
        path
        for path, place in places.items()
        if path not in before or (path in common and not is_same(common[path], place.value))
    ]
    changed += [path for path in before if path not in places]
    if changed:
        raise NotShareable(f"a reset changes {name_place(changed[0])} for all envs at once")
    return places


def _checked_rows(path: str, new: object, old: Tensor) -> Tensor:
    if not isinstance(new, Tensor) or (new.shape, new.dtype) != (old.shape, old.dtype):
        raise NotShareable(f"a reset changes the shape or type of {name_place(path)}")
    return new


def name_place(path: str) -> str:
    """For a message. The attribute's own name is what the scenario's author knows it by."""
    return f"`{path.rpartition('.')[2].partition('[')[0].lstrip('_')}`"


def keep_contacts_apart(env: Any, n_envs: int) -> None:
    """Let each run decide by its own envs which pairs of bodies are near enough to meet.

    `World.collides` skips a pair whose bounding circles touch in no env. Lines and boxes push a
    little beyond their circles, so that push would depend on the envs of other runs, and so would
    the rounding. Here no pair is skipped, and its forces are 0 in a run that would have skipped it.
    """
    from vmas.simulator.core import Sphere

    world = env.world
    joined = {frozenset((joint.entity_a, joint.entity_b)) for joint in world.joints}
    add_forces = world.update_env_forces
    get_distance = world.get_distance

    def may_collide(a: Any, b: Any) -> bool:
        can_move = a.movable or a.rotatable or b.movable or b.rotatable
        return a is not b and can_move and a.collides(b) and b.collides(a)

    def is_near(a: Any, b: Any) -> Tensor:
        """[env]: whether the circles touch in any env of the same run."""
        distance = torch.linalg.vector_norm(a.state.pos - b.state.pos, dim=-1)
        touches = distance <= a.shape.circumscribed_radius() + b.shape.circumscribed_radius()
        return touches.view(-1, n_envs).any(1, keepdim=True).expand(-1, n_envs).flatten()

    def add_forces_if_near(a: Any, f_a: Any, t_a: Any, b: Any, f_b: Any, t_b: Any) -> None:
        are_spheres = isinstance(a.shape, Sphere) and isinstance(b.shape, Sphere)
        if not are_spheres and frozenset((a, b)) not in joined:  # spheres push only as they touch
            near = is_near(a, b).unsqueeze(1)
            f_a, t_a, f_b, t_b = (torch.where(near, x, 0) for x in (f_a, t_a, f_b, t_b))
        add_forces(a, f_a, t_a, b, f_b, t_b)

    def get_distance_if_near(a: Any, b: Any) -> Tensor:
        return torch.where(is_near(a, b), get_distance(a, b), torch.inf)

    world.collides = may_collide
    world.update_env_forces = add_forces_if_near
    if is_navigation(env):
        world.get_distance = get_distance_if_near


def is_navigation(env: Any) -> bool:
    """The reward of this scenario of VMAS's asks `collides` too, and then penalises a small gap."""
    import vmas

    file = Path(inspect.getfile(env.scenario.reward))
    return file == Path(vmas.__file__).parent / "scenarios" / "navigation.py"
