"""The limits that Slurm, Docker or Kubernetes set through Linux's control groups.

They do not show in the machine's own figures. A process is in one group for each resource, and
the limit of every group above it applies too. `root` stands for "/".
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def cpu_limit(root: Path = _ROOT) -> int | None:
    """The quota of processor time, rounded up to whole cores; None if there is none."""
    limits = []
    for group in _groups("cpu", root):
        version_2 = _read(group / "cpu.max").split()
        version_1 = [_read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")]
        match version_2 or version_1:
            case [quota, period] if quota.isdigit() and period.isdigit():  # else "max" or -1
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits, default=None)


def memory_left(root: Path = _ROOT) -> int | None:
    """The bytes that this process and its children may still take; None if there is no limit."""
    left = [size for group in _groups("memory", root) for size in _left_under_limits(group)]
    return min(left, default=None)


def _left_under_limits(group: Path) -> list[int]:
    """For each of the group's memory limits, the bytes that are left."""
    stat = {}
    for line in _read(group / "memory.stat").splitlines():
        name, _, value = line.partition(" ")
        stat[name] = value
    if (group / "memory.limit_in_bytes").exists():  # version 1
        # The hierarchical limit also covers the groups above, which a container cannot see.
        limits = [_read(group / "memory.limit_in_bytes"), stat.get("hierarchical_memory_limit")]
        used = _read(group / "memory.usage_in_bytes")
        cache = ("total_active_file", "total_inactive_file")
    else:
        # Past memory.high a process is not killed, but slowed to a crawl.
        limits = [_read(group / "memory.max"), _read(group / "memory.high")]
        used = _read(group / "memory.current")
        cache = ("active_file", "inactive_file")
    # Cached files count as used, but the kernel drops them when it needs the room.
    held = max(0, int(used or 0) - sum(int(stat.get(name, 0)) for name in cache))
    return [max(0, int(limit) - held) for limit in limits if limit and limit.isdigit()]


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's group and of those above it, as far as they are mounted."""
    own_groups: dict[str, PurePosixPath] = {}  # by controller; version 2 has one, under ""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own_groups |= dict.fromkeys(controllers.split(","), PurePosixPath(path))

    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind == "cgroup2":
            own = own_groups.get("")
        elif kind == "cgroup" and controller in options.split(","):
            own = own_groups.get(controller)
        else:
            continue
        # A container is often shown only its own part of the tree, from the group `top` down.
        top, mount_point = (_unescaped(field) for field in mount.split(" ")[3:5])
        if own and own.is_relative_to(top):
            below_top = own.relative_to(top)
            if ".." not in below_top.parts:
                for group in (below_top, *below_top.parents):
                    yield root / mount_point.lstrip("/") / group


def _unescaped(path: str) -> str:
    r"""mountinfo writes a space as \040, and a backslash as \134."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _read(file: Path) -> str:
    """Empty where the system, or this group, has no such file."""
    try:
        return file.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
