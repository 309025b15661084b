"""A cluster's file system with no locks, and Windows, by the errors that they give."""

import errno
import fcntl
import shutil
from pathlib import Path

import pytest

from seedbed import UsageError
from seedbed.experiments.storage import files


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_without_locks_a_marker_keeps_writers_out_and_a_stale_one_is_named(monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with files.locked(Path("first")):
        shutil.copytree("first", "left")  # as a process that is killed leaves it
        with (
            pytest.raises(UsageError, match="none is, delete left/.lock"),
            files.locked(Path("left")),
        ):
            pass
    Path("left/.lock").unlink()
    with files.locked(Path("left")), files.locked(Path("first")):
        pass


@pytest.mark.parametrize(("refusals", "content"), [(3, "new"), (1000, "old")])
def test_a_file_that_a_reader_has_open_is_replaced_once_it_lets_go(refusals, content, monkeypatch):
    errors = [PermissionError(errno.EACCES, "Access is denied")] * refusals
    replace = Path.replace

    def refusing(source, target):
        if errors:
            raise errors.pop()
        replace(source, target)

    path = Path("summary.json")
    path.write_text("old")
    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    if content == "new":
        files.write_atomically(path, "new")
    else:
        with pytest.raises(UsageError, match="no permission"):
            files.write_atomically(path, "new")
    assert path.read_text() == content
