"""Every rule of the fast path against torch, one operation at a time and in random programs."""

import math
import random
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from seedbed.agents.accel.cpu import rules
from seedbed.agents.accel.guard import Guard
from seedbed.agents.accel.recording import Recorded

SHAPES = [(), (1,), (7,), (3, 1), (2, 19), (33, 2), (2, 3, 5), (1, 2, 600), (2, 3, 1, 2, 3)]
DTYPES = [torch.float32, torch.float32, torch.float64, torch.int64, torch.bool]
RARE_DTYPES = [torch.int32, torch.uint8, torch.bfloat16]  # that no rule may take
ODD_FLOATS = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, 1.0, -1.0, 1e30, -1e-30]
ODD_INTEGERS = [0, 1, 1, -1, 2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63)]
SCALARS = [
    0,
    1,
    1,
    2,
    2,
    -3,
    5,
    63,
    70,
    0.5,
    -1.5,
    2.0,
    True,
    2**40 + 1,
    1e300,
    math.nan,
    -math.inf,
]
# These add in another order than torch or call another library. All others must give equal bits.
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
ROUNDS = ("sum", "exp", "log", "tanh", "sigmoid", "sqrt", "tanh_backward", *PRODUCTS)
ROUNDS += ("_log_softmax", "_log_softmax_backward_data")
N_CASES = 120
LEAST_TAKEN = 4  # of those cases, by the rule and not by torch


class Arguments:
    """Random arguments for an overload, made from its schema. Many are invalid, on purpose."""

    def __init__(self, op, seed):
        self.rng = random.Random(f"{op} {seed}")
        self.name = op.overloadpacket.__name__
        self.shape = self.rng.choice(SHAPES)
        self.dtype = self.rng.choice(DTYPES)
        self.dim = self.rng.choice([-1, -1, 0, 1, -2])
        self.sizes_seed = seed
        self.args = []
        self.kwargs = {}
        skipping = False
        for argument in op._schema.arguments:
            is_optional = argument.has_default_value()
            if argument.kwarg_only:
                if argument.name in ("alpha", "dtype") and self.rng.random() < 0.3:
                    self.kwargs[argument.name] = self.make(argument.name, str(argument.real_type))
            elif skipping or (is_optional and self.rng.random() < 0.35):
                skipping = True
            else:
                self.args.append(self.make(argument.name, str(argument.real_type)))

    def make(self, name, kind):
        rng = self.rng
        if "ScalarType" in kind:
            return rng.choice([self.dtype, *DTYPES])
        if kind.startswith("Optional") and rng.random() < 0.25:
            return None
        if name == "index":
            return self.index()
        if kind == "List[Tensor]":
            return [self.tensor(self.shape, self.some_dtype()) for _ in range(rng.randint(1, 3))]
        if "Tensor" in kind:
            return self.operand(name)
        if name == "dim":
            return rng.choice([[self.dim], [0, -1], []]) if "List" in kind else self.dim
        if name == "size":
            return list(rng.choice(SHAPES))
        if kind == "bool":
            return name != "half_to_float" and rng.random() < 0.4
        return rng.choice([0, 1, 3, 0.5, 7] if self.name == "arange" else SCALARS)

    def some_dtype(self):
        return self.rng.choices([self.dtype, *DTYPES, *RARE_DTYPES], [24, *[1] * 8])[0]

    def operand(self, name):
        dtype = torch.bool if name in ("mask", "condition") else self.some_dtype()
        if self.name in PRODUCTS:
            return self.matrix(name, dtype)
        if name == "src" and self.name == "scatter_add":
            return self.tensor(self.args[-1].shape, dtype)
        if not self.args or name == "output":
            return self.tensor(self.shape, dtype)
        if self.rng.random() < 0.08:  # the first argument again, or overlapping it
            first = self.args[0]
            return first[:1] if first.ndim and self.rng.random() < 0.5 else first
        broadcast = [self.rng.choice([n, n, 1]) for n in self.shape]
        return self.tensor(broadcast[self.rng.choice([0, 0, 1, 9]) :], dtype)

    def matrix(self, name, dtype):
        """The start of a product broadcasts. Its factors fit each other."""
        rng = random.Random(self.sizes_seed)
        batch = [rng.choice([1, 3])] if self.name.startswith("b") else []
        rows, depth, width = rng.choices([1, 2, 5, 8, 16, 19, 33, 64], k=3)
        if name == "self" and "add" in self.name:
            shape = [self.rng.choice([n, n, 1]) for n in (*batch, rows, width)]
            return self.tensor(shape[self.rng.choice([0, 0, 1, 9]) :], dtype)
        is_second = name in ("mat2", "batch2")
        return self.tensor([*batch, *((depth, width) if is_second else (rows, depth))], dtype)

    def index(self):
        shape = list(self.shape)
        if not shape or not -len(shape) <= self.dim < len(shape):
            return torch.zeros((), dtype=torch.int64)
        size = shape[self.dim]
        shape[self.dim] = self.rng.choice([1, 1, 1, 4])
        shape = [shape[self.dim]] if self.name == "index_select" else shape
        index = self.tensor(shape, torch.int64)
        index.index_range = size
        return index

    def tensor(self, shape, dtype):
        """Without values yet. It may be strided, transposed or broadcast."""
        layout = self.rng.choice(["plain", "plain", "strided", "transposed", "broadcast"])
        if layout == "strided" and shape:
            return torch.empty(*shape[:-1], 2 * shape[-1] + 1, dtype=dtype)[..., 1::2]
        if layout == "transposed" and len(shape) > 1:
            return torch.empty(list(shape)[::-1], dtype=dtype).permute(*range(len(shape))[::-1])
        if layout == "broadcast" and shape and self.args:
            return torch.empty(1, *shape[1:], dtype=dtype).expand(*shape)
        return torch.empty(shape, dtype=dtype)

    def tensors(self):
        items = [x for arg in self.args for x in (arg if isinstance(arg, list) else [arg])]
        return [x for x in items if isinstance(x, torch.Tensor)]

    def fill(self, seed, is_odd):
        """The same seed gives the same values. Odd ones have ties, NaN and bad indices."""
        rng = random.Random(seed)
        generator = torch.Generator().manual_seed(seed)
        for tensor in self.tensors():
            own = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
            values = 3 * torch.randn(own.numel(), generator=generator, dtype=torch.float64)
            odd = ODD_FLOATS if tensor.is_floating_point() else ODD_INTEGERS
            size = getattr(tensor, "index_range", 0)
            if size:
                values = torch.randint(size, values.shape, generator=generator)
                odd = rng.choice([[0], [0], [-1], [size]])
            elif self.name in ROUNDS:  # where huge terms cancel, any order of adding is right
                odd = odd[:4]
            values = values > 0 if tensor.dtype == torch.bool else values.to(tensor.dtype)
            n_odd = min(len(values), 4) if is_odd else 0
            for place in rng.sample(range(len(values)), n_odd):
                values[place] = torch.tensor(rng.choice(odd)).to(tensor.dtype)
            own.copy_(values.view(own.shape))


def outcome(function):
    """Copies of the results; None if torch refuses."""
    try:
        result = function()
    except (RuntimeError, IndexError, TypeError, ValueError, OverflowError):
        return None
    return [x.clone() for x in (result if isinstance(result, tuple) else [result])]


def assert_same(ours, theirs, rounds, eps, what):
    assert (ours is None) == (theirs is None), what
    for own, other in zip(ours or [], theirs or [], strict=True):
        tolerance = 0
        if rounds and own.is_floating_point():
            largest = other.nan_to_num(0, 0, 0).abs().max().item() if other.numel() else 0
            tolerance = 16 * eps * max(largest, 20 * rounds)
        torch.testing.assert_close(
            own, other, atol=tolerance, rtol=0, equal_nan=True, msg=lambda text: f"{what}: {text}"
        )


def compare(op, seed, call, rounds):
    """Record on ordinary values. Then rerun on other ones, odd ones among them."""
    given = Arguments(op, seed)
    recorded = Recorded(lambda: call(given), Guard("the test"))
    types = [x.dtype for x in given.tensors()] + [given.kwargs.get("dtype", torch.float64)]
    eps = max(torch.finfo(x if x.is_floating_point else torch.float32).eps for x in types)
    for number, is_odd in enumerate([False, True, False, True]):
        results = []
        for function in (recorded, lambda: call(given)):
            given.fill(seed + number, is_odd)
            results.append(outcome(function))
        assert_same(*results, rounds, eps, f"seed {seed}, call {number}")
        if not recorded.recordings:
            return False
    return True


@pytest.fixture
def taken(op, monkeypatch):
    """For each use of the operation's rule: whether it took it."""
    answers = []
    rule = rules.RULES[op]

    def counted(*args, **kwargs):
        answers.append(rule(*args, **kwargs))
        return answers[-1]

    monkeypatch.setitem(rules.RULES, op, counted)
    return answers


@pytest.mark.parametrize("op", rules.RULES, ids=str)
def test_a_rule_gives_what_torch_gives_or_fails_as_it_does(op, taken):
    rounds = op.overloadpacket.__name__ in ROUNDS
    for seed in range(N_CASES):
        compare(op, seed, lambda given: op(*given.args, **given.kwargs), rounds)
    assert all(type(answer) is bool for answer in taken) and sum(taken) >= LEAST_TAKEN


def has_gradient(op):
    name = op.overloadpacket.__name__
    takes_tensors = "Tensor" in str(op._schema.arguments[0].type) and not name.endswith("_like")
    without_gradient = (
        "bitwise",
        "logical",
        "new_",
        "__",
        "eq",
        "ne.",
        "lt",
        "le",
        "gt",
        "ge",
        "any",
        "argmax",
    )
    return takes_tensors and not str(op).removeprefix("aten.").startswith(without_gradient)


@pytest.mark.parametrize("op", list(filter(has_gradient, rules.RULES)), ids=str)
def test_its_gradients_are_those_of_torch(op):
    def gradients(given):
        leaves = []

        def track(x):
            if isinstance(x, list):
                return [track(item) for item in x]
            if not isinstance(x, torch.Tensor) or x.dtype not in (torch.float32, torch.float64):
                return x
            leaves.append(x.detach().requires_grad_())
            return leaves[-1].clone() if op._schema.is_mutable else leaves[-1]

        args = [track(arg) for arg in given.args]
        if op._schema.is_mutable and not args[0].requires_grad:
            raise ValueError("it would overwrite the arguments")
        result = op(*args, **given.kwargs)
        result = result[0] if isinstance(result, tuple) else result
        weights = torch.arange(result.numel()).view(result.shape) % 3 - 0.5
        return torch.autograd.grad((result * weights).sum(), leaves, materialize_grads=True)

    # The gradient of a broadcast operand is a sum.
    assert sum(compare(op, seed, gradients, rounds=3) for seed in range(N_CASES // 2)) >= 3


def test_argmax_takes_the_first_of_equals_and_ranks_nan_highest():
    values = torch.tensor([-math.inf, -1, 0, 2, math.inf, math.nan])
    rows = torch.cartesian_prod(values, values, values)
    assert torch.equal(Recorded(lambda: rows.argmax(-1))(), rows.argmax(-1))


@pytest.mark.parametrize("width", [3, 64])
def test_a_long_sum_keeps_torchs_digits(width):
    x = torch.full((2**18, width), 0.1)
    recorded = Recorded(lambda: x.sum(0))
    for _ in range(2):
        torch.testing.assert_close(recorded(), torch.full((width,), 0.1 * 2**18), rtol=1e-5, atol=0)


@pytest.mark.parametrize("n_terms", [2**10, 2**14, 2**21])
@pytest.mark.parametrize("is_contiguous", [True, False])
def test_a_sum_over_several_axes_keeps_torchs_digits(n_terms, is_contiguous):
    x = torch.full((2, n_terms // 4, 4 if is_contiguous else 5), 0.1)[..., :4]
    recorded = Recorded(lambda: x.sum((1, 2)))
    for _ in range(2):
        torch.testing.assert_close(recorded(), x.sum((1, 2)), rtol=5e-5, atol=0)


@pytest.mark.parametrize("width", [63, 64, 130])
def test_a_sum_of_rows_is_right_and_the_same_for_any_number_of_runs(width):
    x = torch.randn(3, 40, width, generator=torch.Generator().manual_seed(0))
    sums = Recorded(lambda rows: rows.sum(1))
    torch.testing.assert_close(sums(x), x.double().sum(1).float())
    assert torch.equal(sums(x[1:2]), sums(x)[1:2])


OPERATIONS = [
    lambda x, y: x + y,
    lambda x, y: x - 0.5 * y,
    lambda x, y: torch.add(x, y, alpha=3),
    lambda x, y: 2 - x * y,
    lambda x, y: x / (y.abs() + 1),
    lambda x, y: torch.div(x, y.abs() + 1, rounding_mode="floor"),
    lambda x, y: (x.square() + 1).sqrt() + (y.square() + 1).reciprocal(),
    lambda x, y: x.abs().pow(1.5) * y.sign(),
    lambda x, y: x.tanh().exp() + (y.abs() + 1).log(),
    lambda x, y: x.sigmoid() * y.relu(),
    lambda x, y: torch.where(x > y, x, 0.5),
    lambda x, y: torch.where((x >= 0.1) & ~(y < 0.3) | (x != y) ^ (x <= 1), x, y),
    lambda x, y: torch.minimum(x, y) + torch.maximum(x, -y),
    lambda x, y: x.clamp(-0.5, 0.7) + x.clamp(min=y) + y.clamp(max=0),
    lambda x, y: x.clamp(-y.abs(), y.abs()),
    lambda x, y: x.masked_fill(y > 0, 2.0),
    lambda x, y: x + y.sum(0) + y.sum(-1, keepdim=True) + y.sum(),
    lambda x, y: x * y.mean(1, keepdim=True) + y.amax((0, 2), keepdim=True),
    lambda x, y: x * (y > 0).sum(1, keepdim=True) + (y > 1).any(-1, keepdim=True),
    lambda x, y: x.log_softmax(-1) + y.log_softmax(1) + y.softmax(0),
    lambda x, y: x + x.gather(-1, y.argmax(-1, keepdim=True)),
    lambda x, y: x.index_select(1, y[0, :, 0].argsort()),
    lambda x, y: x.sort(1).values + y.sort(descending=True).values,
    lambda x, y: torch.cat([x[:, 1:], y[:, :1]], 1) + torch.stack([x, y], 1).sum(1),
    lambda x, y: (x.double() * y).float().to(x.dtype) + (3 * y.detach()).long(),
    lambda x, y: x + ((y.detach() * 99).long() >> 2 & 5) / 4,
    lambda x, y: (x.mT.contiguous() + y.mT).mT + y[:1, :, :1],
    lambda x, y: x.clone().mul_(y).add_(1) + torch.zeros_like(x).add_(y),
    lambda x, y: x + torch.tensor(0.25).add_(y.detach().mean()),
    lambda x, y: x + (y.detach() / (y > 0)).nan_to_num().clamp(-2, 2),
    lambda x, y: (x @ y.mT).mean(-1, keepdim=True) + x.cumsum(1) / 9,
    lambda x, y: x * (y - 1).sgn() + x.sgn() * x,
    lambda x, y: x + (y.detach() - 1).any(1, keepdim=True) + ~(3 * y.detach()).long() / 9,
    lambda x, y: x + y.detach().round().argsort(1) / 9,
    lambda x, y: torch.add(x.detach(), y.detach(), out=torch.empty(x.shape, dtype=x.dtype)) * x,
    lambda x, y: x[:, y[0, :, 0].detach().argsort()] + x.flip(0).roll(1, 2),
    lambda x, y: functional.layer_norm(x, x.shape[2:], eps=1) + functional.gelu(y),
    lambda x, y: x.clone().index_fill_(0, torch.tensor([0]), 0.5) + x.logsumexp(1, keepdim=True),
    lambda x, y: torch.einsum("abc,abd->ab", x, y / 99).tanh()[..., None] + x.max(2, True).values,
    lambda x, y: x * y.detach().softmax(2).cumprod(2) + x.topk(1, 1).values,
    lambda x, y: x + torch.autograd.grad((z := with_grad(x)).sin().sum(), z, create_graph=True)[0],
]


def with_grad(x):
    return x if x.requires_grad else x.detach().requires_grad_()


@pytest.mark.parametrize("seed", range(4 * len(OPERATIONS)))
def test_random_programs_and_their_gradients_rerun_as_torch_runs_them(seed):
    """In float32 a program has one link, since rounding could tip a later link's comparison."""
    rng = random.Random(seed)
    generator = torch.Generator().manual_seed(seed)
    shape = rng.choice([(2, 3, 5), (1, 1, 1), (3, 17, 2), (2, 2, 700), (5, 40, 33)])
    turn, first = divmod(seed, len(OPERATIONS))
    dtype, tolerance = (torch.float64, 1e-9) if turn else (torch.float32, 1e-5)
    operations = [OPERATIONS[first], *rng.choices(OPERATIONS, k=turn)]

    def program(x, y):
        x = x.detach().requires_grad_()
        result = x
        for operation in operations:
            result = operation(result, y) + 0.1 * operation(y, x)
        return result.detach(), torch.autograd.grad(result.sum(), x)[0]

    recorded = Recorded(program)
    for _ in range(3):
        x, y = torch.randn(2, *shape, generator=generator, dtype=dtype)
        for ours, theirs in zip(recorded(x, y), program(x, y), strict=True):
            scale = 1 + theirs.abs().max().item()
            torch.testing.assert_close(ours, theirs, atol=tolerance * scale, rtol=0)
    assert recorded.guard.cause is None and all(
        tape.program for tape in recorded.recordings.values()
    )


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad * grad.tolist()[0]


def in_inference_mode(x):
    with torch.inference_mode():
        return x.expand(2, 2).mT.reshape(4) + 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x * 2 if x.sum() > 0 else -x,
        lambda x: x * sum(x.tolist()),
        lambda x: x * float(x.numpy().max()),
        lambda x: x * len(x[x > 0]),
        lambda x: x * len(f"{x[0]:.0f}"),
        lambda x: x * torch.equal(x, x.abs()),
        lambda x: torch.tensor([x[1], x[0]]),
        lambda x: torch.as_tensor([[x.sum()], [1.0]]),
        lambda x: x.new_tensor([x.sum()]),
        lambda x: torch.Tensor([x[0]]),
        lambda x: torch.full((2,), x[0]),
        lambda x: x.view(1, 2)[:, [x.argmax(), x.argmin()]],
        lambda x: x[: x.argmax() + 1].sum(),
        lambda x: x.tensor_split((x[:1] > 0).long())[0].sum(),
        lambda x: x.clone().apply_(lambda value: value + 1),
        lambda x: x.repeat_interleave(x.abs().long()).sum(),
        lambda x: x.to_sparse().to_dense(),
        lambda x: (1 * x).resize_(5)[:2] + 1,
        lambda x: torch.autograd.grad(Doubled.apply(y := x.detach().requires_grad_()), y, x)[0],
        in_inference_mode,
    ],
)
def test_a_function_that_a_recording_cannot_follow_still_gives_right_answers(function):
    recorded = Recorded(function)
    for values in ([1.0, 2.0], [-3.0, 1.0], [14.0, 4.0]):
        assert torch.equal(recorded(torch.tensor(values)), function(torch.tensor(values)))
    assert recorded.guard.cause.place.startswith(f"{Path(__file__).name}, line")
