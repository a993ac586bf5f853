import os

import pytest

from jaxctrl import machine


@pytest.fixture
def container(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CONTAINER", tmp_path)
    return lambda files: [(tmp_path / name).write_text(text) for name, text in files.items()]


def test_a_containers_limit_on_memory_counts_without_the_files_that_it_can_drop(container):
    container(
        {"memory.max": "9000", "memory.current": "5000", "memory.stat": "a 1\ninactive_file 20"}
    )
    assert machine.available_bytes() == 4020
    container({"memory.max": "max"})
    assert machine.available_bytes() > 10**6


def test_the_cores_are_those_of_the_affinity_and_the_quota(container, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    for quota, cores in (("max 100000", 6), ("250000 100000", 3)):
        container({"cpu.max": quota})
        assert machine.core_count.__wrapped__() == cores
