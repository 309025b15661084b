"""Whether a GPU can be used, and working on one. A machine with none pays nothing for this."""

import gc
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch

from seedbed.agents.accel.cuda_graphs import is_out_of_memory, own_stream
from seedbed.envs.errors import TrainingError, UsageError

_WARP_BACKENDS = {"native", "mujoco-warp"}


def count() -> int:
    """The GPUs that the driver lists. This does not start CUDA, which may yet fail on them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a missing driver
        return torch.cuda.device_count()


def fault(device: str, backends: Collection[str] = ()) -> str | None:
    """Why envs of these backends cannot train on that GPU, as a clause. None if they can."""
    if int(device.partition(":")[2] or 0) >= count():
        has_cuda = torch.version.cuda or torch.version.hip
        return f"torch {torch.__version__} sees {count()} GPUs" + (
            "" if has_cuda else ", as this build has no CUDA"
        )
    needs_warp = not _WARP_BACKENDS.isdisjoint(backends)
    return _torchs_fault(device) or (_warps_fault(device) if needs_warp else None)


def require(device: str, backends: Collection[str] = ()) -> None:
    """Refuse a device that the user has named, if it cannot be used."""
    if device != "cpu" and (cause := fault(device, backends)):
        raise UsageError(f"There is no device {device} that can be used: {cause}.")


def _torchs_fault(device: str) -> str | None:
    """A driver that is too old shows when CUDA starts, and a card that is too old at a kernel."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")  # torch gives its reason only in a warning
        is_available = torch.cuda.is_available()
        if not is_available:
            reason = f" ({_first_sentence(caught[0].message)})" if caught else ""
            return f"torch {torch.__version__} cannot start CUDA{reason}"
        try:
            torch.ones(1, device=device).add_(1).item()
        except RuntimeError as error:
            return f"torch {torch.__version__} cannot run a kernel on it ({_first_sentence(error)})"
    return None


def _warps_fault(device: str) -> str | None:
    """Warp brings its own CUDA, so it can fail where torch works."""
    if torch.version.hip:
        return "this env needs Warp, which does not run on ROCm"
    try:
        import warp as wp
    except ImportError:
        return "this env needs Warp, which is not installed"
    from seedbed.envs.native.env import start_warp

    start_warp()
    if not wp.is_cuda_available():
        return f"this env needs Warp {wp.__version__}, which has no CUDA or needs a newer driver"
    major, minor = torch.cuda.get_device_capability(device)
    if all(10 * major + minor < known for known in wp.get_cuda_supported_archs()):
        return f"this env needs Warp {wp.__version__}, for which the card is too old"
    return None


def _first_sentence(message: object) -> str:
    return str(message).strip().partition("\n")[0].partition(". ")[0].rstrip(".")


@contextmanager
def working_on(device: str) -> Iterator[None]:
    """For all the work of one batch of runs. Afterwards, the GPU's memory is given back."""
    if device == "cpu":
        yield
        return
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False  # so that a CNN's run can be repeated
    try:
        with own_stream(device):
            yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingError(
            f"The GPU {device} has run out of memory ({_first_sentence(error)}). Another program "
            "may be using it, or your own env or network may need more than seedbed estimates. "
            "Use fewer seeds in one command, or lower n_envs, n_steps or samples_per_pass. Any "
            "checkpoints are intact."
        ) from None
    finally:
        cudnn.deterministic, cudnn.benchmark = before
    give_memory_back()


def give_memory_back() -> None:
    """torch keeps what it has freed in a cache, which the driver counts as in use."""
    gc.collect()
    torch.cuda.empty_cache()
