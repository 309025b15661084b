"""Gymnasium's MuJoCo tasks, stepped in batches. Importing this does not import MuJoCo."""

import warnings
from contextlib import suppress

GOAL_REACHER = "seedbed/GoalReacher-v0"
# The task that each is built on, and Safety-Gymnasium's v1 limit on its forward speed.
SPEED_LIMITS = {
    "seedbed/HalfCheetahVelocity-v0": ("HalfCheetah-v5", 3.2096),
    "seedbed/HopperVelocity-v0": ("Hopper-v5", 0.7402),
}
BATCHED = (
    "Ant-v5",
    "HalfCheetah-v5",
    "Hopper-v5",
    "InvertedDoublePendulum-v5",
    "InvertedPendulum-v5",
    "Reacher-v5",
    "Swimmer-v5",
    "Walker2d-v5",
    GOAL_REACHER,
    *SPEED_LIMITS,
)


def quieten() -> None:
    """Send MuJoCo's warnings through Python's, not into a log file in the working folder."""

    def warn(message: str) -> None:
        if "deprecated" not in message:  # that is about Gymnasium's model files
            with suppress(Warning):  # an exception cannot pass through MuJoCo's C code
                warnings.warn(f"MuJoCo: {message}", RuntimeWarning, stacklevel=1)

    with suppress(ImportError):
        import mujoco

        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(warn)
