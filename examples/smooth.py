"""A new loss: the policy should act alike in successive states."""

from dataclasses import replace

import seedbed


def smoothness(dist, policy, next_obs, terminated, smooth_coef):
    change = dist.kl(policy(next_obs)) * ~terminated  # [run, sample]
    return {"loss": smooth_coef * change, "action_change": change}


SMOOTH = replace(
    seedbed.PPO,
    name="smooth",
    terms=[smoothness],
    settings={"smooth_coef": 0.05},
    logs=["action_change"],
)
