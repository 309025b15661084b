"""The content of run.json: everything that decides a job's results."""

import hashlib
import platform
import subprocess
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from seedbed.envs.builtin import NATIVE, native_arguments
from seedbed.envs.source import EnvSource
from seedbed.envs.teams import MultiAgentSpaces
from seedbed.experiments.planning.plan import Job
from seedbed.experiments.provenance.code import describe_code
from seedbed.experiments.provenance.trusted_code import remember
from seedbed.experiments.storage.files import plain
from seedbed.experiments.storage.run_folder import FORMAT_VERSION

_PACKAGES = (
    *("seedbed", "torch", "numpy", "numba", "warp-lang", "gymnasium", "mujoco", "ale-py"),
    *("pettingzoo", "mpe2", "vmas", "gymnasium-robotics"),
)


def describe_job(job: Job, device: str) -> dict[str, Any]:
    env = job.env
    runs = [
        {
            "run": run.number,
            "seed": run.seed,
            "settings": {name: getattr(run.settings, name) for name in job.swept},
        }
        for run in job.runs
    ]
    manifest = {
        "format_version": FORMAT_VERSION,
        "algorithm": job.algorithm.name,
        "algorithm_source": job.algorithm_source,
        "own_settings": list(job.algorithm.settings),
        "own_network": job.algorithm.network is not None,
        "env": env.name,
        "env_source": job.env_source,
        "env_kwargs": dict(env.kwargs),
        "env_literals": {name: repr(value) for name, value in env.kwargs.items()},
        "backend": env.backend,
        "reward_convention": reward_convention(env),
        "env_reading": dict(env.reading),
        "notes": env.notes,
        "preset": job.preset,
        "start_from": job.start_from,
        "command": job.command,
        **describe_code(job.code),
        "workspace": hashlib.sha256(bytes(job.base)).hexdigest()[:16],  # tells copies of it apart
        **describe_software(device),
        "settings": asdict(job.runs[0].settings),
        "spaces": asdict(env.spaces),
        "runs": runs,
    }
    remember(manifest, job.base)
    return plain(manifest)


def reward_convention(env: EnvSource) -> str | None:
    """One name, such as simple_spread, covers many rewards. This tells a team's apart."""
    if not isinstance(env.spaces, MultiAgentSpaces):
        return None
    arguments = (native_arguments(env.name) if env.name in NATIVE else {}) | dict(env.kwargs)
    words = [f"{k}={v}" for k, v in sorted(arguments.items()) if k != "continuous_actions"]
    return ", ".join(["mean per agent", *words])


def describe_software(device: str) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {"device": device, "versions": versions, "revision": _revision()}


def _revision() -> str | None:
    """The commit of the repository that the user works in, if there is one."""
    try:
        found = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    except OSError:
        return None
    return found.stdout.strip() if found.returncode == 0 else None
