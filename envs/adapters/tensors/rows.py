"""The part of a step that one instance fills."""

from seedbed.envs.contract import Step


def split_rows(step: Step, n_parts: int) -> list[Step]:
    """Views [env, agent, ...] of a step [run, env, agent, ...]. Each has as many whole runs."""
    parts = {name: x.flatten(0, 1).chunk(n_parts) for name, x in step.tensors().items()}
    return [Step(**{name: x[number] for name, x in parts.items()}) for number in range(n_parts)]
