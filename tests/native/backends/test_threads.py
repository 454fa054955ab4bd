"""How many threads a process takes."""

import os

import pytest

import earful
from earful.native.backends.cpu.threads import default_threads, thread_count
from earful.native.backends.thrift import Thrift


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 6),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 6),
    ],
)
def test_threads_follow_the_quota(tmp_path, monkeypatch, membership, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert default_threads(tmp_path) == threads


@pytest.mark.parametrize("threads", [0, -1, 10_000])
def test_absurd_threads_are_refused(threads):
    with pytest.raises(earful.OptionError, match="threads must be"):
        thread_count(threads)


@pytest.mark.parametrize(("on_one", "settles_on"), [(0.016, 1), (0.05, 2), (0.1, 4), (0.5, 8)])
def test_thrift_settles_on_the_fewest_threads_that_are_prompt_and_takes_more_when_they_slow(on_one, settles_on):
    thrift = Thrift(8)
    for work, expected in ((on_one, settles_on), (1, 8)):
        for _ in range(5):
            thrift.note(work / thrift.threads)
        assert thrift.threads == expected
