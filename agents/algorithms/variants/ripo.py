"""RIPO (arXiv:2607.10169): clip bounds in closed form, wider for an improbable action."""

from dataclasses import replace

from torch import Tensor

from seedbed.agents.algorithms.variants.band_po import BAND_PO, banded_objective


def ripo_bounds(p: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
    """1 -+ sqrt(delta / p), within 0.5 and 10, for an action of old probability p."""
    half_width = (delta / p.clamp(min=1e-30)).sqrt()
    return (1 - half_width).clamp(min=0.5), (1 + half_width).clamp(max=10)


def ripo_objective(
    ratio: Tensor, advantage: Tensor, old_log_prob: Tensor, band_delta: Tensor
) -> Tensor:
    return banded_objective(ratio, advantage, *ripo_bounds(old_log_prob.exp(), band_delta))


RIPO = replace(
    BAND_PO,
    name="ripo",
    summary="RIPO: clip bounds that widen for rare actions; a control analogue",
    objective=ripo_objective,
    terms=(),
)
