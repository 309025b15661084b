"""What other tools call the things that seedbed logs. Earlier names win."""

import re
from collections.abc import Iterable

STEP_NAMES = (
    *("time/total_timesteps", "global_step", "total_timesteps", "timesteps", "timestep"),
    *("env_steps", "env_step", "total_steps", "steps", "step", "frames", "_step"),
)
KEY_NAMES = {
    "env": ("env", "env_id", "environment", "task"),
    "arm": ("arm", "algorithm", "algo", "method", "label", "agent"),
    "run": ("run", "run_id", "seed", "trial"),
    "status": ("status",),
}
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
# SB3 logs the negated entropy, and CleanRL half the squared error.
FACTORS = {"train/entropy_loss": -1.0, "losses/value_loss": 2.0}

KNOWN = {*STEP_NAMES, *(n for names in (KEY_NAMES | _METRIC_NAMES).values() for n in names)}


def simplify(name: str) -> str:
    """Lower case, with underscores for spaces and hyphens, and without a unit in brackets."""
    name = re.sub(r"\s*[(\[][^()\[\]]*[)\]]$", "", name.strip().lower())
    return re.sub(r"[\s-]+", "_", name)


def first_of(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    by_simple_name = {simplify(name): name for name in reversed(list(names))}
    return next((by_simple_name[name] for name in wanted if name in by_simple_name), None)


def our_names(names: Iterable[str]) -> dict[str, str]:
    """seedbed's name for each of the metrics. One that it has no name for keeps its own."""
    result = {name: name for name in names}
    for ours, theirs in _METRIC_NAMES.items():
        if ours not in result and (found := first_of((ours, *theirs), result)):
            result[found] = ours
    return result
