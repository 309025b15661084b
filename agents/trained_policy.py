"""A saved policy, behind the interface that Stable-Baselines3's tools expect."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seedbed.agents.checkpoints import read_checkpoint
from seedbed.agents.policy import Policy
from seedbed.agents.settings import Settings
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import Stream


class TrainedPolicy:
    """One run's policy with its observation statistics. It needs neither the env nor a GPU."""

    def __init__(self, checkpoint: Path, spaces: Spaces, settings: Settings, seed: int) -> None:
        self._spaces = spaces
        self._stream = Stream([seed], "predict")
        self._policy = Policy(spaces, [replace(settings, fused=False)], [seed])
        state = read_checkpoint(checkpoint)
        own = {k.removeprefix("policy."): x for k, x in state.items() if k.startswith("policy.")}
        try:
            self._policy.load_state_dict(own)
        except RuntimeError:
            raise UsageError(f"{checkpoint} does not fit the settings in run.json.") from None

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]:
        """The action for a raw observation, or for a batch of them, and the policy's memory."""
        observations, actions = self._spaces.observations, self._spaces.actions
        obs = torch.from_numpy(observations.flatten(observation)).unsqueeze(0)
        dist, _ = self._policy(self._policy.prepare(obs))
        if deterministic:
            action = dist.mode()
        else:
            uniform = self._stream.uniform(obs.shape[1], actions.size)
            action = dist.sample(self._policy.family.noise(uniform))
        batch = actions.to_env(self._policy.to_env(action)[0].numpy())
        return batch if observations.is_batch(observation) else batch[0], state
