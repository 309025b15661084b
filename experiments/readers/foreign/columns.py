"""What other tools call the things that seedbed logs. Earlier names win."""

import re
from collections.abc import Iterable

MAX_COLUMNS = 5_000
_MAX_LISTED = 4

RLLIB_STEPS = (
    *("num_env_steps_sampled_lifetime", "env_runners/num_env_steps_sampled_lifetime"),
    *("timesteps_total", "num_env_steps_sampled"),
)
STEP_NAMES = (
    *("time/total_timesteps", "global_step", "total_timesteps", "timesteps", "timestep"),
    *("env_steps", "env_step", "total_steps", "steps", "step", "frames"),
    *(*RLLIB_STEPS, "totalenvinteracts", "misc/total_timesteps", "_step"),
)
KEY_NAMES = {
    "env": ("env", "env_id", "environment", "task"),
    "arm": ("arm", "algorithm", "algo", "method", "label", "agent"),
    "run": ("run", "run_id", "seed", "trial"),
    "status": ("status",),
}
LABELS = {name for names in KEY_NAMES.values() for name in names}
_METRIC_NAMES = {
    "seconds": ("seconds", "time/time_elapsed", "_runtime", "wall_time"),
    "episode_return": (
        *("episode_return", "rollout/ep_rew_mean", "charts/episodic_return"),
        *("charts/avg_episodic_return", "episodic_return", "episode_reward", "ep_rew_mean"),
        *("return", "returns", "mean_return", "reward", "mean_reward", "score", "value"),
    ),
    "episode_length": ("episode_length", "rollout/ep_len_mean", "charts/episodic_length"),
    "eval_return": ("eval_return", "eval/mean_reward", "final_return", "test_return"),
    "policy_loss": ("policy_loss", "train/policy_gradient_loss", "losses/policy_loss"),
    "value_loss": ("value_loss", "train/value_loss", "losses/value_loss"),
    "entropy": ("entropy", "train/entropy_loss", "losses/entropy"),
    "approx_kl": ("approx_kl", "train/approx_kl", "losses/approx_kl"),
    "clip_fraction": ("clip_fraction", "train/clip_fraction", "losses/clipfrac"),
    "explained_variance": ("train/explained_variance", "losses/explained_variance"),
    "learning_rate": ("learning_rate", "train/learning_rate", "charts/learning_rate"),
}
# A column under one of these names is found under seedbed's name and under its own.
_SECOND_NAMES = {
    "seconds": (
        *("time_total_s", "misc/time_elapsed", "time_elapsed", "elapsed_time", "elapsed"),
        *("walltime", "wall_clock", "wall_clock_time", "runtime"),
        *("_timestamp", "timestamp", "unix_time", "time"),
    ),
    "episode_return": (
        *("env_runners/episode_return_mean", "env_runners/episode_reward_mean"),
        *("episode_return_mean", "episode_reward_mean", "sampler_results/episode_reward_mean"),
        *("averageepret", "eprewmean"),
    ),
    "episode_length": (
        *("env_runners/episode_len_mean", "episode_len_mean", "sampler_results/episode_len_mean"),
        *("eplen", "eplenmean"),
    ),
    "episode_success": ("rollout/success_rate", "is_success", "success", "success_rate"),
    "episode_cost": ("rollout/ep_cost_mean", "averageepcost", "cost"),
    "eval_return": (
        *("evaluation/env_runners/episode_return_mean", "evaluation/episode_return_mean"),
        *("evaluation/env_runners/episode_reward_mean", "evaluation/episode_reward_mean"),
        *("evaluation/sampler_results/episode_reward_mean", "averagetestepret"),
    ),
    "eval_length": ("eval/mean_ep_length", "testeplen"),
    "eval_success": ("eval/success_rate",),
}
SUCCESS_NAMES = ("episode_success", *_SECOND_NAMES["episode_success"])
# SB3 logs the negated entropy, and CleanRL half the squared error.
FACTORS = {"train/entropy_loss": -1.0, "losses/value_loss": 2.0}

# A line that has one of these names is taken for a header.
KNOWN = {*STEP_NAMES, *(n for names in (KEY_NAMES | _METRIC_NAMES).values() for n in names)}

_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]$")


def simplify(name: str) -> str:
    """Lower case, with underscores for spaces and hyphens, and without a unit in brackets."""
    name = _UNIT.sub("", name.strip().lower()).rstrip()
    return re.sub(r"[\s-]+", "_", name).removeprefix("ray/tune/")  # RLlib's TensorBoard tags


def unit_of(name: str) -> str:
    found = _UNIT.search(name.strip().lower())
    return found[1].strip() if found else ""


def listed(names: Iterable[str]) -> str:
    """The first few, for a note."""
    names = list(names)
    shown = ", ".join(map(repr, names[:_MAX_LISTED]))
    hidden = len(names) - _MAX_LISTED
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def first_of(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """The name, as it is spelt in `names`, of the first of `wanted` that is among them."""
    by_simple_name = {simplify(name): name for name in reversed(list(names))}
    return next((by_simple_name[name] for name in wanted if name in by_simple_name), None)


def our_names(names: Iterable[str]) -> dict[str, str]:
    """seedbed's name for each of the metrics. One that it has no name for keeps its own."""
    result = {name: name for name in names}
    for ours, theirs in _METRIC_NAMES.items():
        found = None if ours in result else first_of((ours, *theirs), result)
        if found:
            result[found] = ours
    return result


def second_names(names: Iterable[str]) -> dict[str, str]:
    """For each of seedbed's metrics that is not among the names, the column that holds it."""
    names = list(names)
    found = {
        ours: first_of((ours, *theirs), names)
        for ours, theirs in _SECOND_NAMES.items()
        if ours not in names
    }
    return {ours: theirs for ours, theirs in found.items() if theirs}
