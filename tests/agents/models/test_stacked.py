"""A user's module, stacked for several runs, does what each copy would do alone in plain torch."""

import pytest
import torch
from torch import nn

from seedbed import UsageError
from seedbed.agents.accel.recording import Recorded
from seedbed.agents.models.stacked import Stacked
from seedbed.envs.streams import Stream


class Rebinds(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)
        self.register_buffer("now", torch.zeros(()))
        self.register_buffer("before", torch.zeros(()))

    def forward(self, x):
        self.before, self.now = self.now, self.now + x.mean()
        return super().forward(x) + self.now - 2 * self.before


class CountsBeforeAnLstm(nn.Module):
    """vmap fails on it halfway."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.cell = nn.LSTMCell(3, 2)

    def forward(self, x):
        self.calls += 1
        return self.cell(x)[0] + self.calls


class MaxNorm(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)

    def forward(self, x):
        self.weight.data = self.weight.data.renorm(2, 0, 0.01)
        return super().forward(x)


def masked_gradient():
    layer = nn.Linear(3, 2)
    mask = torch.rand(2, 3) < 0.5
    layer.weight.register_hook(lambda grad: grad * mask)
    return layer


def dropout_switched_off():
    return nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.9).eval())


def spectral_norm():
    return nn.utils.spectral_norm(nn.Linear(3, 2))


def batch_norm():
    return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))


def learn(module, x):
    output = module(x)
    grads = torch.autograd.grad(output.sin().sum(), list(module.parameters()))
    with torch.no_grad():
        for weights, grad in zip(module.parameters(), grads, strict=True):
            weights -= 0.1 * grad
    return output.detach()


MAKERS = [Rebinds, CountsBeforeAnLstm, MaxNorm, masked_gradient, dropout_switched_off]


@pytest.mark.parametrize("make", [*MAKERS, spectral_norm, batch_norm])
@pytest.mark.parametrize("n_runs", [1, 3])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_each_run_learns_as_its_own_copy_does(make, n_runs, is_recorded):
    stacked, copies = Stacked(make, Stream(range(n_runs), "test")), []
    for seed in Stream(range(n_runs), "test").integers(1).flatten().tolist():
        torch.manual_seed(seed)
        copies.append(make())
    step = Recorded(lambda x: learn(stacked, x)) if is_recorded else lambda x: learn(stacked, x)
    for x in torch.randn(4, n_runs, 5, 3):
        alone = torch.stack([learn(*pair) for pair in zip(copies, x, strict=True)])
        torch.testing.assert_close(step(x), alone, atol=1e-4, rtol=1e-4)
    for name, tensor in copies[-1].state_dict().items():
        own = getattr(stacked, f"own_{name.replace('.', '__')}")[-1]
        torch.testing.assert_close(own, tensor, atol=1e-4, rtol=1e-4)


class Keeps(nn.Linear):
    def __init__(self, kept, use):
        super().__init__(3, 2)
        self.kept, self.use = kept(self), use

    def forward(self, x):
        return super().forward(x) + self.use(self.kept).sum()


@pytest.mark.parametrize(
    ("kept", "use", "message"),
    [
        (lambda _: torch.randn(2), torch.sin, "`kept` differs from run to run"),
        (lambda _: [nn.Linear(1, 1)], lambda x: x[0].bias, "`kept` differs from run to run"),
        (lambda _: torch.zeros(2), lambda x: x.add_(1), "`kept` is changed in place"),
        (lambda layer: [layer.bias], lambda x: x[0], "bias through a second reference"),
    ],
)
def test_a_tensor_that_the_runs_would_share_is_refused(kept, use, message):
    with pytest.raises(UsageError, match=message):
        Stacked(lambda: Keeps(kept, use), Stream(range(2), "test"))(torch.ones(2, 5, 3))


def test_a_constant_may_be_shared():
    stacked = Stacked(lambda: Keeps(lambda _: torch.ones(2), torch.exp), Stream(range(2), "test"))
    expected = stacked.own_bias.unsqueeze(1) + 2 * torch.e
    torch.testing.assert_close(stacked(torch.zeros(2, 1, 3)), expected)
