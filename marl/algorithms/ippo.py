"""Independent PPO (de Witt et al., 2020, arXiv:2011.09533).

Every agent runs PPO, with a critic that sees only what the agent sees. That is what PPO does on any
team: like agents share their networks, and each step of each agent is a sample.
"""

from dataclasses import replace

from seedbed.agents.algorithms.ppo import PPO

IPPO = replace(
    PPO,
    name="ippo",
    summary="Independent PPO (de Witt et al., 2020): each agent's critic sees what the agent sees",
)
