"""The multi-agent algorithms, and the list of all algorithms."""

from dataclasses import replace
from functools import partial

from seedbed.agents.algorithm import (
    A2C,
    CONTRASTIVE_PPO,
    D_PPO,
    PPO,
    PPO_EWMA,
    PPO_LAGRANGIAN,
    SPO,
    Algorithm,
)
from seedbed.agents.algorithms.variants.band_po import BAND_PO, RIPO
from seedbed.agents.algorithms.variants.bounded_po import BOUNDED_PO
from seedbed.agents.algorithms.variants.discovered_po import DISCOVERED_PO
from seedbed.agents.algorithms.variants.scheduled_noise import SCHEDULED_NOISE
from seedbed.agents.algorithms.variants.sp3o import SP3O
from seedbed.agents.algorithms.variants.vc_ppo import VC_PPO
from seedbed.agents.on_policy.estimators import ValueEstimator
from seedbed.envs.spaces import Spaces
from seedbed.envs.teams import MultiAgentSpaces
from seedbed.marl.algorithms.decentralized_po import adapt_both_penalties, decentralized_objective
from seedbed.marl.critic import TeamEstimator

IPPO = replace(PPO, name="ippo")

MAPPO = replace(IPPO, name="mappo", defaults={"critic_input": "agent-specific"})

DECENTRALIZED_PO = replace(
    IPPO,
    name="decentralized-po",
    objective=decentralized_objective,
    adaptation=adapt_both_penalties,
    defaults={"share_weights": False, "advantage_scope": "rollout"},
)

VARIANTS = (DISCOVERED_PO, BOUNDED_PO, BAND_PO, RIPO, SCHEDULED_NOISE, VC_PPO, SP3O)

_SINGLE_AGENT = (PPO, A2C, SPO, D_PPO, CONTRASTIVE_PPO, PPO_LAGRANGIAN, PPO_EWMA)

ALGORITHMS = {a.name: a for a in (*_SINGLE_AGENT, *VARIANTS, IPPO, MAPPO, DECENTRALIZED_PO)}

SUMMARIES = {
    "ppo": "Proximal Policy Optimization (Schulman et al., 2017), clipped or with a KL penalty",
    "a2c": "Advantage Actor-Critic (Mnih et al., 2016), synchronous",
    "spo": "Simple Policy Optimization (Xie et al., 2025)",
    "d-ppo": "a reconstruction of PPO with sample dropout (Xie, Yu and Qiao, 2023)",
    "cppo": "Contrastive PPO (Osman et al., 2026): reaches goals, and needs no reward",
    "ppo-lagrangian": "PPO with a limit on an episode's cost (Ray, Achiam and Amodei, 2019)",
    "ppo-ewma": "PPO that clips against an average of its weights (Hilton et al., 2021)",
    "discovered-po": "Discovered Policy Optimisation (Lu et al., 2022)",
    "bounded-po": "Bounded Policy Optimization (Ao et al., 2026)",
    "band-po": "BandPO: clip bounds from a KL limit; a control analogue",
    "ripo": "RIPO: clip bounds that widen for rare actions; a control analogue",
    "scheduled-noise": "DexPolicy's schedule for the std",
    "vc-ppo": "VC-PPO (Yuan et al., 2025): two lambdas and a warm-up; a control analogue",
    "sp3o": "SP3O: a value loss on three states per episode; a control analogue",
    "ippo": "Independent PPO (de Witt et al., 2020): each agent's critic sees what the agent sees",
    "mappo": "Multi-Agent PPO (Yu et al., 2022): the critic also sees the global state",
    "decentralized-po": "Decentralized Policy Optimization (Su and Lu, 2024)",
}


def fit_to(algorithm: Algorithm, spaces: Spaces) -> Algorithm:
    """On a team, any algorithm's critic becomes a team's, with the same rule for advantages."""
    estimator = algorithm.estimator
    if isinstance(spaces, MultiAgentSpaces) and getattr(estimator, "func", None) is ValueEstimator:
        assert isinstance(estimator, partial)
        return replace(algorithm, estimator=partial(TeamEstimator, *estimator.args))
    return algorithm
