"""Every use of TensorBoard's code. It has no public way to read or write an event file."""

import importlib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from seedbed.envs.errors import UsageError

TESTED_VERSION = "2.22"
_MODULES = {
    "Event": "tensorboard.compat.proto.event_pb2",
    "RecordWriter": "tensorboard.summary.writer.record_writer",
    "RawEventFileLoader": "tensorboard.backend.event_processing.event_file_loader",
    "make_ndarray": "tensorboard.util.tensor_util",
}
_FRAME_BYTES = 16  # around each record: its length, and a checksum for that and for its content


def internal(name: str) -> Any:
    """One of TensorBoard's classes or functions, imported when it is first needed."""
    try:
        return getattr(importlib.import_module(_MODULES[name]), name)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"TensorBoard {version('tensorboard')} does not provide {name} as seedbed expects "
            f"({error}). Install the tested version: pip install 'tensorboard=={TESTED_VERSION}.*'"
        ) from None


class EventFile:
    """Iterates over a file's events, up to the first record that is cut off or damaged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unread_bytes = path.stat().st_size

    def __iter__(self) -> Iterator[Any]:
        from google.protobuf.message import DecodeError

        loader = internal("RawEventFileLoader")
        event = internal("Event")
        try:
            for record in loader(str(self.path.absolute())).Load():
                self.unread_bytes -= len(record) + _FRAME_BYTES
                yield event.FromString(record)
        except (OSError, DecodeError) as error:
            raise UsageError(f"Cannot read {self.path}: {error}") from None


def scalar_of(value: Any) -> float | None:
    """The number in one of an event's values; None for a histogram, an image or text."""
    if value.HasField("simple_value"):
        return value.simple_value
    if value.HasField("tensor") and not value.tensor.tensor_shape.dim:
        array = internal("make_ndarray")(value.tensor)
        return float(array) if array.dtype.kind in "fiu" else None
    return None
