"""Limits in control groups, on trees of files like those that Slurm and containers make."""

import math

import pytest

import jaxstab as js
from jaxstab.engine import control_groups, hardware

GB, UNLIMITED = 10**9, "9223372036854771712"
JOB_2 = "system.slice/slurmstepd.scope/job_7"
TASK_2 = f"{JOB_2}/step_batch/user/task_0"
JOB_1 = "slurm/uid_1000/job_7"
VERSION_2 = [("/", "", "cgroup2 cgroup2 rw")]
VERSION_1 = [
    ("/", "/cpuset", "cgroup cgroup rw,cpuset"),
    ("/", "/cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct"),
    ("/", "/memory", "cgroup cgroup rw,memory"),
    ("/", "/unified", "cgroup2 cgroup2 rw"),
]
IN_JOB_1 = f"5:cpuset:/other\n4:memory:/{JOB_1}/step_0\n3:cpu,cpuacct:/{JOB_1}/step_0\n0::/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def build(memberships, mounts, files):
        root = tmp_path / "control groups"
        escaped = str(root).replace(" ", r"\040")
        lines = ["20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw"]
        lines += [f"30 20 0:9 {top} {escaped}{at} rw shared:4 - {kind}" for top, at, kind in mounts]
        (tmp_path / "mountinfo").write_text("\n".join(lines))
        (tmp_path / "cgroup").write_text(memberships)
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")

    monkeypatch.setattr(control_groups, "_PROCESS", tmp_path)
    return build


def memory_2(group, limit, used=0, cached=0):
    stat = f"anon 1\nfile {9 * GB}\nactive_file {cached // 2}\ninactive_file {cached // 2}"
    files = {"max": limit, "high": "max", "current": used, "stat": stat}
    return {f"{group}/memory.{name}": text for name, text in files.items()}


def memory_1(group, limit, used=0, stat=""):
    files = {"limit_in_bytes": limit, "usage_in_bytes": used, "stat": stat}
    return {f"memory/{group}/memory.{name}": text for name, text in files.items()}


def quota_1(group, quota, period=100_000):
    files = {"quota": quota, "period": period}
    return {f"cpu,cpuacct/{group}/cpu.cfs_{name}_us": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("files", "left"),
    [
        (memory_2(TASK_2, "max") | memory_2(JOB_2, GB), GB),
        (memory_2(TASK_2, GB) | memory_2(JOB_2, 3 * GB), GB),
        (memory_2(TASK_2, 3 * GB) | memory_2(JOB_2, 4 * GB) | memory_2("system.slice", GB), GB),
        (memory_2(TASK_2, 3 * GB, used=GB) | memory_2(JOB_2, 5 * GB, used=4 * GB), GB),
        (memory_2(JOB_2, 4 * GB, used=4 * GB, cached=3 * GB), 3 * GB),
        (memory_2(JOB_2, 4 * GB) | {f"{JOB_2}/memory.high": GB}, GB),
        (memory_2(JOB_2, GB, used=2 * GB), 0),
        (memory_2(JOB_2, "max") | memory_2(f"{JOB_2}0", GB), math.inf),
    ],
    ids=["job", "own", "far", "shared", "cached", "high", "over", "another's"],
)
def test_the_tightest_memory_limit_holds_in_version_2(machine, files, left):
    machine(f"0::/{TASK_2}\n", VERSION_2, files)
    assert control_groups.memory_left() == left


@pytest.mark.parametrize(
    ("files", "left"),
    [
        (memory_1(".", UNLIMITED) | memory_1(f"{JOB_1}/step_0", UNLIMITED), math.inf),
        (memory_1(JOB_1, GB) | memory_1(f"{JOB_1}/step_0", UNLIMITED), GB),
        (memory_1(JOB_1, 3 * GB, 3 * GB, f"inactive_file 0\ntotal_inactive_file {GB}"), GB),
        (memory_1(".", UNLIMITED, GB, f"hierarchical_memory_limit {3 * GB}"), 2 * GB),
    ],
    ids=["none", "job", "cached", "out of sight"],
)
def test_the_tightest_memory_limit_holds_in_version_1(machine, files, left):
    machine(IN_JOB_1, VERSION_1, files)
    assert control_groups.memory_left() == left


@pytest.mark.parametrize(
    ("path", "top", "limited"),
    [("/docker/a/b", "/docker/a", "b"), ("/docker/a", "/docker/a", "."), ("/../x", "/", ".")],
)
def test_a_container_sees_only_its_part_of_the_tree(machine, path, top, limited):
    machine(f"0::{path}\n", [(top, "", "cgroup2 cgroup2 rw")], memory_2(limited, GB))
    assert control_groups.memory_left() == GB


@pytest.mark.parametrize(
    ("version", "files", "cores"),
    [
        (2, {f"{TASK_2}/cpu.max": "max 100000", f"{JOB_2}/cpu.max": "250000 100000"}, 3),
        (2, {f"{TASK_2}/cpu.max": "100000 10000", f"{JOB_2}/cpu.max": "400000 100000"}, 4),
        (2, {f"{TASK_2}/cpu.max": "max 100000"}, 64),
        (1, quota_1(f"{JOB_1}/step_0", -1) | quota_1(JOB_1, 200_000), 2),
        (1, quota_1(f"{JOB_1}/step_0", 10_000) | quota_1(JOB_1, 200_000), 1),
        (1, quota_1(JOB_1, -1) | quota_1("other", 100_000), 64),
        (1, quota_1(JOB_1, 10**8), 64),
    ],
)
def test_the_tightest_cpu_quota_holds(machine, monkeypatch, version, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    machine(*((IN_JOB_1, VERSION_1) if version == 1 else (f"0::/{TASK_2}\n", VERSION_2)), files)
    assert hardware.usable_cores() == cores


def test_a_system_without_control_groups_has_no_limits(machine):
    assert control_groups.memory_left() == control_groups.cpu_quota() == math.inf


def test_free_memory_is_what_the_job_has_left(machine):
    machine(IN_JOB_1, VERSION_1, memory_1(JOB_1, 11 * GB // 10, used=GB))
    assert hardware.free_host_memory() == GB // 10


@pytest.mark.slow
def test_what_a_job_cannot_hold_is_refused(machine):
    machine(f"0::/{TASK_2}\n", VERSION_2, memory_2(JOB_2, 11 * GB // 10, used=GB))
    experiment = js.Experiment(js.learners.Mean(), js.distributions.LinearGaussian(1), 10**8)
    with pytest.raises(ValueError, match=r"too large for memory.* 0\.1 GB to spare"):
        js.run(experiment, js.measures.ParameterChange(), 2, batch_size=64)
