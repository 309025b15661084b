"""Limits of Slurm jobs and containers, on made-up trees of control groups."""

from functools import partial
from pathlib import Path

import pytest

from seedbed.envs.errors import UsageError
from seedbed.experiments.launch import cgroups, machines, shards
from seedbed.experiments.launch.memory import WORKER_BYTES, available_bytes
from seedbed.experiments.planning.plan import plan_job

MB = 2**20
V2 = "30 25 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
22 1 8:1 / / rw - ext4 /dev/sda1 rw
31 25 0:27 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
32 25 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
34 25 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"""


def system(mounts, own, files, top="/"):
    root = Path("system")
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    files |= {"proc/self/mountinfo": mounts.format(top=top), "proc/self/cgroup": own}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def test_a_slurm_job_has_the_limits_of_the_groups_above_its_task():
    files = {
        "slurm/cpu.max": "800000 100000",
        "slurm/job_7/cpu.max": "125000 50000",
        "slurm/job_7/memory.max": 4000 * MB,
        "slurm/job_7/memory.current": 3000 * MB,
        "slurm/job_7/memory.stat": (
            f"anon {700 * MB}\nfile {2300 * MB}\nshmem {300 * MB}\n"
            f"active_file {500 * MB}\ninactive_file {1500 * MB}"
        ),
        "slurm/job_7/task_0/cpu.max": "max 100000",
        "slurm/job_7/task_0/memory.max": "max",
        "slurm/job_7/task_0/memory.current": 100 * MB,
        "slurm/job_8/memory.max": 1 * MB,
    }
    root = system(V2, "0::/slurm/job_7/task_0", files)
    assert cgroups.memory_left(root) == 3000 * MB  # shared memory cannot be dropped
    assert cgroups.cpu_limit(root) == 3


def test_a_larger_limit_above_counts_if_neighbours_have_used_it_up():
    files = {"pod/memory.max": 8000 * MB, "pod/memory.current": 7500 * MB}
    files |= {"pod/mine/memory.max": 2000 * MB, "pod/mine/memory.current": 100 * MB}
    assert cgroups.memory_left(system(V2, "0::/pod/mine", files)) == 500 * MB


@pytest.mark.parametrize(("used", "left"), [(100, 800), (950, 0)])
def test_a_container_of_version_2_sees_its_own_group_as_the_root(used, left):
    files = {"memory.max": 1000 * MB, "memory.high": 900 * MB, "memory.current": used * MB}
    root = system(V2, "0::/", files | {"cpu.max": "50000 100000"})
    assert (cgroups.memory_left(root), cgroups.cpu_limit(root)) == (left * MB, 1)


def test_version_1_has_a_group_for_each_controller():
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/a:b/cpu.cfs_quota_us": 400000,
        "cpu,cpuacct/a:b/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/job/memory.limit_in_bytes": 2000 * MB,
        "memory/job/memory.usage_in_bytes": 900 * MB,
        "memory/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {400 * MB}",
        "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
    }
    root = system(V1, "5:cpuset:/\n4:memory:/job/step\n3:cpu,cpuacct:/a:b\n0::/", files)
    assert (cgroups.memory_left(root), cgroups.cpu_limit(root)) == (1500 * MB, 4)


def test_a_container_of_version_1_is_mounted_from_its_own_group_down():
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": 200000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/memory.usage_in_bytes": 200 * MB,
        "memory/memory.stat": f"hierarchical_memory_limit {1000 * MB}",
    }
    own = "4:memory:/docker/my box\n3:cpu,cpuacct:/docker/my box"
    root = system(V1, own, files, top=r"/docker/my\040box")
    assert (cgroups.memory_left(root), cgroups.cpu_limit(root)) == (800 * MB, 2)


def test_no_limit_is_found_without_groups_or_outside_the_mounted_ones():
    outside = system(V2, "0::/../other", {"memory.max": MB, "cpu.max": "1000 100000"})
    for root in (Path("nowhere"), outside):
        assert (cgroups.memory_left(root), cgroups.cpu_limit(root)) == (None, None)


@pytest.fixture
def container(monkeypatch):
    """Puts this process, which has loaded 300 MB, into a container on a host with 64 cores."""

    def enter(files):
        root = system(V2, "0::/", files)
        for name in ("cpu_limit", "memory_left"):
            monkeypatch.setattr(cgroups, name, partial(getattr(cgroups, name), root))
        monkeypatch.setattr(machines.os, "sched_getaffinity", lambda _: range(64), raising=False)
        monkeypatch.setattr(shards, "bytes_loaded", lambda: 300 * MB)
        return shards.local_capacity(machines.Machine(device="cpu"))

    return enter


def test_a_quota_sets_the_number_of_workers(container):
    assert container({"cpu.max": "400000 100000"}).workers == 4


def test_a_lone_worker_is_this_process_and_is_not_counted_twice(container):
    room = container({"memory.max": WORKER_BYTES + 100 * MB, "memory.current": 300 * MB})
    assert available_bytes("cpu") == WORKER_BYTES - 200 * MB
    job = plan_job("ppo", "CartPole-v1", seeds=range(4), settings={})
    assert shards.cut_shards([job], room, "cpu")[1] == 1
    large = plan_job("ppo", "CartPole-v1", seeds=[0], settings={"n_envs": 8192})
    with pytest.raises(UsageError, match=r"0\.8 GB is free within the limit of this job"):
        shards.cut_shards([large], room, "cpu")
