"""Advantage Actor-Critic (Mnih et al., 2016, arXiv:1602.01783), in its synchronous form.

It is a special case of PPO (Huang et al., 2022): one gradient step on each short rollout. The ratio
is then 1, so there is nothing to clip.
"""

from dataclasses import replace

from torch import Tensor

from seedbed.agents.algorithms.ppo import PPO
from seedbed.agents.on_policy.critic import ValuedSteps, value_estimator
from seedbed.agents.ops.scan import scan
from seedbed.agents.settings.scalars import Scalars


def a2c_objective(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The policy gradient, log pi(action | obs) * A. All are [run, sample]."""
    return log_prob * advantage


def n_step_advantage(steps: ValuedSteps, scalars: Scalars) -> Tensor:
    """The return to the end of the rollout, less the value.

        R[t] = reward[t] + gamma * R[t + 1], with the critic standing in where the data stops
        A[t] = R[t] - value[t]

    Returns:
        A: [run, time, env, agent]
    """
    gamma = steps.unless_waiting(scalars.gamma)
    # A time limit bootstraps here. After a termination, next_value is 0.
    paid = steps.reward + gamma * steps.next_value * steps.ended
    returns = scan(paid, gamma * ~steps.ended, steps.next_value[:, -1], reverse=True)
    return returns - steps.value


A2C = replace(
    PPO,
    name="a2c",
    summary="Advantage Actor-Critic (Mnih et al., 2016), synchronous",
    objective=a2c_objective,
    estimator=value_estimator(n_step_advantage),
    defaults={
        "n_steps": 5,
        "n_epochs": 1,
        "minibatch_size": None,
        "optimizer": "rmsprop",
        "learning_rate": 7e-4,
        "gae_lambda": 1.0,  # never read, but run.json then shows what these returns amount to
        "normalize_advantage": False,
        "clip_range_vf": None,
    },
    ignores=frozenset({"gae_lambda"}),
)
