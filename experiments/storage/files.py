"""Read files within limits, write them whole or not at all, and keep JSON standard."""

import codecs
import errno
import json
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from seedbed.envs.errors import UsageError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MOVE_TRIES = 20
_MOVE_PAUSE_SECONDS = 0.05
_MAX_JSON_BYTES = 2**28
_ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # zip or xlsx, xls, gzip
_HEAD_BYTES = 4096  # a null character within these marks a file as binary
_PARTIAL_NAME_LENGTH = 50  # the file's own name may be as long as the system allows


def with_home(path: str | os.PathLike[str]) -> Path:
    """With ~ spelled out, as a shell would have done."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise UsageError(f"{path} starts with ~, but there is no such home folder.") from None


def check_writable(path: Path, is_folder: bool = True) -> None:
    """Refuse a place that cannot be written, before the work that would be lost. Leaves nothing."""
    try:
        places = [path, *path.parents]
        nearest = next(place for place in places if _exists(place))
        if nearest == path and not is_folder:
            if path.is_dir():
                raise UsageError(f"Cannot write the file {path}: a folder has that name.")
            nearest = path.parent
        if not nearest.is_dir():
            raise UsageError(f"Cannot write to {path}: {nearest} is not a folder.")
        for new in places[: places.index(nearest)]:
            _exists(nearest / new.name)  # raises if the name is too long for this file system
        # Permissions do not tell of a read-only disk, or of a network drive's own rules.
        tempfile.TemporaryFile(dir=nearest, prefix=".").close()
    except OSError as error:
        cause = "that folder takes no new files" if error.errno == errno.ENOENT else error.strerror
        raise UsageError(f"Cannot write to {path}: {cause}.") from None


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, it counts a broken link, and raises for a name that cannot be used."""
    if "\0" in str(path):
        raise OSError(errno.EINVAL, "a name cannot hold a null character")
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot create the folder {path}: {cause}.") from None


def folder_name(text: str) -> str:
    """The text with _ for any character that some file system refuses."""
    return re.sub(r"[^A-Za-z0-9_.=,+-]+", "_", text).strip(".") or "_"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out. The system lifts the lock when its process dies.

    A file system without locks, as some of a cluster's are, gets a marker file instead. That may
    outlive a process that is killed.
    """
    make_folder(folder)
    path = folder / ".lock"
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"Another process is writing to {folder}. If you are sure that none is, delete {path}."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        for leftover in (*folder.glob(".*.partial"), *folder.glob("checkpoints/.*.partial")):
            leftover.unlink()
        yield
    finally:
        lock.release()


def write_atomically(path: Path, content: str | bytes, keep_as: Path | None = None) -> None:
    """A reader sees the old content or the new, even after a kill.

    With `keep_as`, the file that is replaced is kept under that name.
    """
    make_folder(path.parent)
    partial = path.parent / f".{path.name[:_PARTIAL_NAME_LENGTH]}.{os.getpid()}.partial"
    try:
        if path.is_dir():
            raise UsageError(f"Cannot write the file {path}: a folder has that name.")
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if keep_as and path.exists():
            _move(path, keep_as)
        _move(partial, path)
    except PermissionError:
        raise UsageError(f"There is no permission to write {path}.") from None
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _move(source: Path, target: Path) -> None:
    """Windows refuses for as long as a reader has either file open, so it is tried for a while."""
    for _ in range(_MOVE_TRIES):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(_MOVE_PAUSE_SECONDS)
    source.replace(target)


def plain(value: object) -> Any:
    """The value in JSON's own types. NaN becomes null; infinities and objects become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else repr(value)


def to_json(value: object) -> str:
    return json.dumps(plain(value), indent=2) + "\n"


def read_json(path: Path) -> Any:
    content = read_limited(path, _MAX_JSON_BYTES)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None


def read_limited(path: Path, limit: int) -> bytes:
    """The content of a file that may have up to `limit` bytes."""
    refuse_if_larger(path, limit)
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def refuse_if_larger(path: Path, limit: int) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    size = path.stat().st_size
    if size > limit:
        raise UsageError(
            f"{path} has {size / 2**20:,.0f} MB, and the limit for such a file is "
            f"{limit / 2**20:,.0f} MB."
        )


def as_utf8(path: Path, content: bytes) -> bytes:
    """The text in `content`, which was read from `path`, as UTF-8 without a byte-order mark."""
    if content.startswith(_ARCHIVE_SIGNATURES):
        raise UsageError(f"{path} is a workbook or an archive. Save or unpack it as plain text.")
    if not content.isascii():  # spares a large log two copies
        content = content.decode(_encoding_of(content), errors="replace").encode()
    if b"\x00" in content[:_HEAD_BYTES].rstrip(b"\x00"):
        raise UsageError(f"{path} is not text that seedbed can read. Save it as UTF-8.")
    return content


def _encoding_of(content: bytes) -> str:
    """One of the three that the manual promises: PowerShell saves UTF-16, and Excel cp1252.

    A statistical detector will not do, as it misreads files with few non-ASCII characters.
    """
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        codecs.utf_8_decode(content)  # a log that is being written may end within a character
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"
