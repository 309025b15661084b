"""Stand-ins for a GPU, and the cases that are tried both on those and on a real one."""

import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from gymnasium.spaces import Box, Discrete
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)

from seedbed.agents.accel.gpu.launching import launch_with_triton
from seedbed.agents.accel.reads import memory_of, tensors_in
from seedbed.agents.accel.trees import map_tensors


class StandInGraph(TorchDispatchMode):
    """As a CUDA graph: capturing changes nothing, and a replay runs no Python, on fixed memory.

    A replay also spoils all that the graph before it has allocated, if the two share a pool.
    """

    def __init__(self):
        super().__init__()
        self.calls, self.undo, self.allocated = [], [], []
        self.generators = {}  # each one's state before the capture
        self.shared = SimpleNamespace(latest=None)

    def pool(self):
        return self.shared

    def register_generator_state(self, generator):
        self.generators[generator] = generator.get_state()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("generator") not in (None, *self.generators):
            raise RuntimeError("Attempt to increase offset for a generator not in capture mode.")
        in_place = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if in_place:
            self.undo.append((args[0].data, args[0].data.clone()))
        result = op(*args, **kwargs)
        if "empty" in str(op):  # a kernel that would fill it does not run in a capture
            result.zero_()
        if in_place or not (op.is_view or op._schema.is_mutable):
            fixed = map_tensors(lambda x: x.data, (args, kwargs, None if in_place else result))
            self.calls.append((op, *fixed))
            taken = set(map(memory_of, tensors_in(fixed[:2])))
            self.allocated += [x for x in tensors_in(fixed[2]) if memory_of(x) not in taken]
        return result

    def replay(self):
        if self.shared.latest not in (None, self):
            for tensor in self.shared.latest.allocated:
                tensor.untyped_storage().fill_(255)  # NaN, or -1
        self.shared.latest = self
        for op, args, kwargs, out in self.calls:
            result = op(*args, **kwargs)
            if out is not None and "empty" not in str(op):
                map_tensors(torch.Tensor.copy_, out, result)


@contextmanager
def _capturing(graph, pool=None, stream=None):
    graph.shared = pool or graph.shared
    with graph:
        yield
    for tensor, before in reversed(graph.undo):
        tensor.copy_(before)
    for generator, state in graph.generators.items():
        generator.set_state(state)


def use_stand_in_graphs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", StandInGraph)
    monkeypatch.setattr(torch.cuda, "graph", _capturing)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)


def launch_into_stand_in_graphs(name, grid, *args, **constants):
    """As on a GPU: no dispatch mode sees the kernel, and a capture only notes its addresses."""
    graphs = [x for x in _get_current_dispatch_mode_stack() if isinstance(x, StandInGraph)]
    with _disable_current_modes():
        args = (name, grid, *map_tensors(lambda x: x.data, args))
        if graphs:
            graphs[0].calls.append((launch_with_triton, args, constants, None))
        else:
            launch_with_triton(*args, **constants)


class StandInWaits(TorchDispatchMode):
    """torch's sync debug mode, for a CPU. An operation waits if the profiler sees it read."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.reaction = 0
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: self.reaction)
        monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", self.react)

    def react(self, reaction):
        self.reaction = reaction

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with torch.autograd.profiler.profile() as profile:
            result = op(*args, **kwargs or {})
        inner = {event.name for event in profile.function_events}
        if self.reaction and inner & {"aten::_local_scalar_dense", "aten::nonzero"}:
            if self.reaction == "error":
                raise RuntimeError("called a synchronizing CUDA operation")
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return result


def _assign_by_mask(x):
    y = x.clone()
    y[x > 0] = x[:1, 0].clone()
    return y


# Functions of a matrix that read a value within one operation, by the name of that operation.
HIDDEN_READS = {
    "index_put_": _assign_by_mask,
    "normal": lambda x: torch.normal(x, 0 * x.abs()),
    "linalg": torch.linalg.inv,
}


def gradient_of_a_product(x):
    """Its backward pass reads a value, unless a dispatch mode is active."""
    x = x.detach().requires_grad_()
    return torch.autograd.grad(x.prod(1).sum(), x)[0]


class Drawn:
    """A capturable env with a generator of its own. Each step shows a new random number."""

    capturable = True
    single_observation_space = Box(0, 1, (1,))
    single_action_space = Discrete(2)

    def __init__(self, num_envs, device="cpu"):
        self.num_envs = num_envs
        self.generator = torch.Generator(device)
        self.x = torch.zeros(num_envs, 1, device=device)

    def reset(self, seed):
        self.generator.manual_seed(seed)
        self.advance()
        return self.x, {}

    def step(self, action):
        reward = action * self.x[:, 0]
        self.advance()
        return self.x, reward, reward > 0.5, reward < 0, {"final_obs": self.x}

    def advance(self):
        self.x.copy_(torch.rand(self.x.shape, generator=self.generator, device=self.x.device))


class Rebinding(Drawn):
    """It claims to be capturable, but replaces its state instead of changing it in place."""

    def advance(self):
        self.x = (self.x + 0.37) % 1


def pretend_gpus(monkeypatch, count=1, free=80 * 2**30):
    """Cards on which torch and Warp both work. No tensor can be put on them."""
    import warp as wp

    ones = torch.ones
    monkeypatch.setattr(torch, "ones", lambda *args, device=None, **more: ones(*args, **more))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, free))
    monkeypatch.setattr(wp, "is_cuda_available", lambda: True)
    monkeypatch.setattr(wp, "get_cuda_supported_archs", lambda: [75, 80, 90])


def pretend_streams(monkeypatch):
    """Returns a list, which is told what is done to streams and to torch's cache."""
    events = []

    @contextmanager
    def entering(stream):
        events.append("enter")
        yield
        events.append("leave")

    def new_stream(device):
        return SimpleNamespace(
            device=-1,  # which `torch.cuda.device` takes for none
            wait_stream=lambda other: events.append(f"wait for {other}"),
            synchronize=lambda: events.append("synchronize"),
        )

    monkeypatch.setattr(torch.cuda, "Stream", new_stream)
    monkeypatch.setattr(torch.cuda, "stream", entering)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda *_: "default")
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: events.append("empty cache"))
    return events
