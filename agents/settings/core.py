"""Every training setting, defined once: as a flag, a Python keyword and a key in files."""

import keyword
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any

from seedbed.agents.settings.kinds import (
    BELOW_ONE,
    COUNT,
    FINITE,
    FRACTION,
    NAMES,
    NON_NEGATIVE,
    POSITIVE,
    SWITCH,
    WIDTHS,
    Kind,
    number,
    one_of,
)
from seedbed.envs.errors import UsageError, unknown

LOG_STD_MIN = -5.0

_SCHEDULE = one_of("constant", "linear")
_FROM_ONE = number("a number of at least 1", lambda x: x >= 1)
_ABOVE_MIN = number(f"a number above {LOG_STD_MIN:g}", lambda x: x > LOG_STD_MIN)


def _shared(default: Any, kind: Kind, help: str) -> Any:
    """A setting that changes shapes or steps of the computation, so a batch must agree on it."""
    return field(default=default, metadata={"kind": kind, "help": help, "per_run": False})


def _per_run(default: Any, kind: Kind, help: str) -> Any:
    """A scalar that may differ between the runs of a batch."""
    return field(default=default, metadata={"kind": kind, "help": help, "per_run": True})


@dataclass(frozen=True)
class Settings:
    # Collecting
    steps: int = _shared(1_000_000, COUNT, "env steps per run, rounded up to whole rollouts")
    n_envs: int = _shared(8, COUNT, "parallel envs per run")
    n_steps: int = _shared(256, COUNT, "steps per env in a rollout")
    normalize_obs: bool = _shared(False, SWITCH, "standardise observations by running statistics")
    clip_obs: float = _shared(10.0, POSITIVE, "limit on a standardised observation")
    normalize_reward: bool = _shared(False, SWITCH, "divide rewards by the std of the return")
    clip_reward: float = _shared(10.0, POSITIVE, "limit on a scaled reward")
    reward_scale: float | None = _per_run(
        None, POSITIVE.or_none(), "a fixed factor on the rewards that are learnt from"
    )
    sign_reward: bool = _shared(False, SWITCH, "learn from the sign of each reward, as on Atari")
    use_masks: bool = _shared(True, SWITCH, "obey the env's action masks")
    reset_on_nan: bool = _shared(
        False, SWITCH, "end and count an episode that turns NaN, instead of freezing its run"
    )
    rescale_actions: bool = _shared(True, SWITCH, "map -1..1 onto the bounds of a Box action")
    noise_correlation: float | None = _per_run(
        None, BELOW_ONE.or_none(), "correlation of the exploration noise between successive steps"
    )

    # Networks
    policy_layers: tuple[int, ...] = _shared((64, 64), WIDTHS, "hidden layers of the policy")
    value_layers: tuple[int, ...] = _shared((64, 64), WIDTHS, "hidden layers of the critic")
    activation: str = _shared("tanh", one_of("tanh", "relu", "silu"), "of the hidden layers")
    layer_norm: bool = _shared(False, SWITCH, "standardise each hidden layer before its activation")
    cnn: bool = _shared(True, SWITCH, "convolve images; false flattens them")
    memory_size: int | None = _shared(None, COUNT.or_none(), "width of a GRU in the policy")
    chunk_length: int = _shared(16, COUNT, "steps through which the GRU's gradient flows")
    critic_only: tuple[str, ...] = _shared(
        (), NAMES, "entries of a Dict observation that the policy does not see"
    )
    ortho_init: bool = _shared(True, SWITCH, "orthogonal weights; otherwise PyTorch's default")
    log_std_init: float = _per_run(0.0, FINITE, "first log std of a Gaussian policy")
    log_std_max: float | None = _shared(
        None, _ABOVE_MIN.or_none(), "let the log std depend on the state, from -5 up to this"
    )
    squash_actions: bool = _shared(False, SWITCH, "pass Box actions through tanh")

    # Teams
    share_weights: bool = _shared(
        True, SWITCH, "like agents share networks; false gives each its own"
    )
    agent_ids: bool = _shared(True, SWITCH, "agents that share networks see a one-hot id")
    critic_input: str = _shared(
        "local",
        one_of("local", "concatenated", "state", "agent-specific"),
        "an agent's own observation, everyone's, the global state, or the state and its own",
    )
    death_masking: bool = _shared(
        False, SWITCH, "a dead agent goes on sharing the team's reward until the episode ends"
    )

    # Advantages
    gamma: float = _per_run(0.99, FRACTION, "discount")
    gae_lambda: float = _per_run(0.95, FRACTION, "GAE's trade of bias against variance")
    bootstrap_timeouts: bool = _shared(True, SWITCH, "false treats a time limit as death")
    normalize_value: bool = _shared(False, SWITCH, "the critic predicts standardised returns")
    normalize_advantage: bool = _shared(True, SWITCH, "standardise advantages")
    advantage_scope: str = _shared(
        "minibatch", one_of("minibatch", "rollout"), "what advantages are standardised over"
    )

    # Scaling
    rescale_to: int | None = _shared(
        None, COUNT.or_none(), "take the other settings, and rescale them to this many envs"
    )
    rescale_rule: str = _shared(
        "more-minibatches",
        one_of("more-minibatches", "fixed-count", "square-root", "ewma"),
        "keep the minibatch's size; or their count; also raise the step size; or ppo-ewma's rules",
    )
    anchor_age: float = _per_run(
        8.0, NON_NEGATIVE, "mean age of ppo-ewma's anchor, in gradient steps"
    )
    advantage_span: float = _per_run(
        1.0, _FROM_ONE, "rollouts over which ppo-ewma standardises advantages"
    )

    # Goals and costs
    embedding_size: int = _shared(32, COUNT, "width of cppo's two embeddings")
    energy: str = _shared(
        "norm", one_of("norm", "squared"), "cppo's Q is minus this distance of the embeddings"
    )
    logsumexp_coef: float = _per_run(0.1, NON_NEGATIVE, "cppo's penalty on InfoNCE's denominator")
    own_step_weight: float = _per_run(
        1.0, POSITIVE, "weight of a step's own outcome as its hindsight goal; the next has gamma"
    )
    n_action_samples: int = _shared(32, COUNT, "Box actions over which cppo averages Q to get V")
    cost_limit: float = _per_run(25.0, NON_NEGATIVE, "on the mean cost of an episode")
    multiplier_init: float = _per_run(0.001, NON_NEGATIVE, "first weight of the cost")
    multiplier_lr: float = _per_run(0.035, NON_NEGATIVE, "its step size, taken once per rollout")

    # Loss
    trust_region: str = _shared(
        "clip", one_of("clip", "fixed-kl", "adaptive-kl", "none"), "what limits PPO's step"
    )
    clip_range: float = _per_run(0.2, POSITIVE, "how far the ratio may move from 1")
    clip_schedule: str = _shared("constant", _SCHEDULE, "linear takes clip_range down to 0")
    kl_coef: float = _per_run(1.0, NON_NEGATIVE, "weight of the KL penalty; its start if adaptive")
    adaptive_kl_target: float = _per_run(0.01, POSITIVE, "KL per update that a penalty adapts to")
    root_kl_coef: float = _per_run(1.0, NON_NEGATIVE, "decentralized-po's first weight of sqrt(KL)")
    surrogate_coef: float = _per_run(1.0, POSITIVE, "decentralized-po's weight of the advantage")
    ent_coef: float = _per_run(0.0, FINITE, "weight of the entropy bonus")
    vf_coef: float = _per_run(0.5, NON_NEGATIVE, "weight of the critic's mean squared error")
    huber_delta: float | None = _per_run(
        None, POSITIVE.or_none(), "use the Huber loss for the critic, linear beyond this error"
    )
    clip_range_vf: float | None = _per_run(
        None, POSITIVE.or_none(), "how far a value may move in one update"
    )
    value_clip: str = _shared(
        "max",
        one_of("max", "plain"),
        "max takes the larger of the clipped and the raw error (CleanRL), plain the clipped (SB3)",
    )

    # Optimising
    n_epochs: int = _shared(10, COUNT, "passes over each rollout")
    minibatch_size: int | None = _shared(
        256, COUNT.or_none(), "samples per gradient step; none is the whole rollout"
    )
    optimizer: str = _shared("adam", one_of("adam", "rmsprop"), "the update rule")
    optimizer_eps: float = _per_run(1e-5, POSITIVE, "added to the optimiser's denominator")
    learning_rate: float = _per_run(3e-4, NON_NEGATIVE, "step size")
    lr_schedule: str = _shared("linear", _SCHEDULE, "linear takes learning_rate down to 0")
    max_grad_norm: float | None = _per_run(0.5, POSITIVE.or_none(), "limit on a gradient's norm")
    separate_clips: bool = _shared(False, SWITCH, "clip the policy's and the critic's norms apart")
    policy_lr_factor: float | None = _per_run(
        None, NON_NEGATIVE.or_none(), "the policy's step size, as a multiple of learning_rate"
    )
    critic_lr_factor: float | None = _per_run(
        None, NON_NEGATIVE.or_none(), "the critic's step size, as a multiple of learning_rate"
    )
    target_kl: float | None = _per_run(
        None, POSITIVE.or_none(), "end an update once a minibatch's KL passes 1.5 times this"
    )
    drop_ratio: float = _per_run(0.2, BELOW_ONE, "share of samples that d-ppo drops per epoch")
    drop_rule: str = _shared(
        "raw",
        one_of("raw", "standardized", "random"),
        "the advantages that d-ppo ranks by; random drops as many samples blindly",
    )

    # Reporting
    n_logs: int = _shared(100, COUNT, "rows of metrics per run, at most one per rollout")
    n_eval_episodes: int = _shared(20, COUNT, "episodes per run in the final evaluation")
    eval_deterministic: bool = _shared(True, SWITCH, "evaluate the greedy action, not a sample")
    eval_max_steps: int = _shared(10_000, COUNT, "cut an evaluation episode off at this length")

    # Computing
    checkpoint_seconds: float = _shared(60.0, NON_NEGATIVE, "time between checkpoints")
    precision: str = _shared("float32", one_of("float32", "float64"), "of the learner, not the env")
    fused: bool = _shared(True, SWITCH, "use the CPU fast path; false runs plain torch")
    cuda_graphs: bool = _shared(True, SWITCH, "on a GPU, capture the rollout and the update")
    samples_per_pass: int = _shared(
        65_536, COUNT, "per run; a larger minibatch accumulates its gradient over several passes"
    )

    @property
    def steps_per_iteration(self) -> int:
        return self.n_envs * self.n_steps

    @property
    def n_iterations(self) -> int:
        return -(-self.steps // self.steps_per_iteration)

    @property
    def steps_per_chunk(self) -> int:
        return min(self.chunk_length, self.n_steps) if self.memory_size else 1

    @property
    def total_steps(self) -> int:
        return self.n_iterations * self.steps_per_iteration

    def structure(self) -> tuple[Any, ...]:
        """Runs can share a batch if this is equal. A scalar set to none switches code off."""
        varying = per_run_names(self)
        return tuple(v is None if name in varying else v for name, v in vars(self).items())


@dataclass(frozen=True)
class Setting:
    """A number that an algorithm adds to the settings. It may differ from run to run."""

    default: float
    help: str = ""
    least: float = -math.inf
    most: float = math.inf


def per_run_names(settings: Settings | type[Settings]) -> tuple[str, ...]:
    return tuple(setting.name for setting in fields(settings) if setting.metadata["per_run"])


def settings_with(own: Mapping[str, "float | Setting"]) -> type[Settings]:
    """`Settings` with an algorithm's own ones as further fields, so that all are treated alike."""
    more = []
    for name, given in own.items():
        is_plain = isinstance(name, str) and re.fullmatch("[a-z][a-z0-9_]*", name)
        if not is_plain or keyword.iskeyword(name) or hasattr(Settings, name):
            raise UsageError(
                f"An algorithm's own setting needs a new name in lower case, unlike {name!r}. To "
                "change one of seedbed's, put it into the algorithm's `defaults`."
            )
        declared = given if isinstance(given, Setting) else Setting(given)
        kind = _between(declared.least, declared.most)
        more.append((name, float, _per_run(kind.read(name, declared.default), kind, declared.help)))
    if not more:
        return Settings
    schema = make_dataclass("Settings", more, bases=(Settings,), frozen=True)
    schema.__module__ = __name__  # so that the fast path knows it for seedbed's own
    return schema


def _between(least: float, most: float) -> Kind:
    limits = f" from {least:g}" * (least > -math.inf) + f" up to {most:g}" * (most < math.inf)
    return number(f"a number{limits}", lambda x: least <= x <= most)


SETTINGS = {setting.name: setting for setting in fields(Settings)}
PER_RUN = per_run_names(Settings)

# What people who know other libraries type.
ELSEWHERE = {
    "batch_size": "minibatch_size",
    "clip_coef": "clip_range",
    "lr": "learning_rate",
    "net_arch": "policy_layers",
    "num_envs": "n_envs",
    "num_steps": "n_steps",
    "total_timesteps": "steps",
    "update_epochs": "n_epochs",
}


def read_settings(values: Mapping[str, Any], schema: type[Settings] = Settings) -> dict[str, Any]:
    """Check names and values, and convert text to the setting's type."""
    kinds = {setting.name: setting.metadata["kind"] for setting in fields(schema)}
    for name in values:
        if name not in kinds:
            raise unknown("setting", name, kinds, ELSEWHERE.get(name))
    return {name: kinds[name].read(name, value) for name, value in values.items()}
