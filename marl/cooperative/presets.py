"""The Q-learning teams' default settings, for any env and for the built-in tasks."""

from dataclasses import dataclass

from seedbed.agents.on_policy.presets import tuned_values
from seedbed.agents.settings.presets import PresetRequest, Values


@dataclass(frozen=True)
class OwnValues:
    """Those that depend on how an algorithm takes its gradient steps."""

    anywhere: Values
    on_smax: Values
    on_foraging: Values


# Chosen on small PettingZoo envs, with seeds from 5000 up. docs/team-baselines.md names them.
_FOR_ALL = {
    "steps": 200_000,
    "n_envs": 8,
    "normalize_reward": True,
    "gamma": 0.97,  # nearer to 1, the gaps between actions drown in the errors of a brief run
}
# The matrix games' known answers are for one-step targets under uniformly random play.
_FOR_MATRIX_GAMES = {
    "steps": 20_000,
    "exploration_final_eps": 1.0,
    "gamma": 0.99,
    "q_lambda": 0.0,
    "normalize_reward": False,
}
# Chosen on 2s3z, 8x8-2p-2f-coop and 10x10-3p-3f, with seeds from 1000 up.
_FOR_SMAX = {"n_envs": 32, "gamma": 0.99, "exploration_fraction": 0.15}
_FOR_FORAGING = {
    "steps": 1_000_000,
    "n_envs": 32,
    "gamma": 0.9,
    "exploration_fraction": 0.05,
    "exploration_final_eps": 0.3,  # a team that explores less walks in circles, and finds no food
}
# As for PPO's family, so that the two are scored alike unless the user says otherwise.
_AS_FOR_PPO = ("steps", "n_eval_episodes", "eval_deterministic")

_FEWER_UPDATES = {
    "train_freq": 2,
    "gradient_steps": 1,
    "minibatch_size": 256,
    "target_update_interval": 3200,
}
WITH_A_BUFFER = OwnValues(
    anywhere={
        "train_freq": 4,
        "gradient_steps": 4,
        "minibatch_size": 64,
        "buffer_size": 40_000,
        "learning_starts": 1000,
        "learning_rate": 3e-3,
        "target_update_interval": 200,
    },
    on_smax={**_FEWER_UPDATES, "learning_rate": 1e-3},
    # With less replay, they hardly learn 10x10-3p-3f within the budget.
    on_foraging={**_FEWER_UPDATES, "gradient_steps": 2, "buffer_size": 250_000},
)

_SHORT_ROLLOUTS = {"n_steps": 8, "n_epochs": 2, "minibatch_size": 128}
WITHOUT_A_BUFFER = OwnValues(
    anywhere={"n_steps": 16, "n_epochs": 4, "minibatch_size": 64, "learning_rate": 4e-3},
    on_smax={**_SHORT_ROLLOUTS, "learning_rate": 3e-3},
    on_foraging={**_SHORT_ROLLOUTS, "learning_rate": 1e-3},
)


def preset_values(own: OwnValues, request: PresetRequest) -> Values:
    request.require_default()
    common = {**_FOR_ALL, "normalize_obs": not request.has_raw_observations}
    return {**common, **own.anywhere, **request.defaults, **_of_task(own, request.env)}


def _of_task(own: OwnValues, env: str) -> Values:
    if env.startswith("matrix/"):
        return _FOR_MATRIX_GAMES
    if env.startswith("smax/"):
        return {**_scoring(env), **_FOR_SMAX, **own.on_smax}
    if env.startswith("Foraging-"):
        return {**_scoring(env), **_FOR_FORAGING, **own.on_foraging}
    return {}


def _scoring(env: str) -> Values:
    return {name: value for name, value in tuned_values(env).items() if name in _AS_FOR_PPO}
