"""Multi-Agent PPO (Yu et al., 2022, arXiv:2103.01955).

It is IPPO with a centralised critic: V(state, own observation) in place of V(own observation). The
policies still act on their own observations alone. `marl/critic_inputs.py` builds that input.
"""

from dataclasses import replace

from seedbed.marl.algorithms.ippo import IPPO

MAPPO = replace(
    IPPO,
    name="mappo",
    summary="Multi-Agent PPO (Yu et al., 2022): the critic also sees the global state",
    defaults={"critic_input": "agent-specific"},
)
