import subprocess
import sys

import pytest
import torch

from stridewise import StridewiseError
from stridewise.recording.allocator import Allocations


def test_it_sees_inside_a_kernel():
    mask = torch.ones(10**6, dtype=torch.bool)
    with Allocations() as memory:
        total = mask.sum()
    assert (memory.peak, memory.retained) == (8 * 10**6 + 8, total.nbytes)
    assert memory.at_peak[-1].within[0] == "aten::sum"


def test_releasing_older_memory_does_not_hide_a_peak():
    with Allocations():
        older = torch.empty(1000)
    with Allocations() as memory:
        del older
        torch.empty(1000), torch.empty(500)
        kept = torch.empty(100)
    assert (memory.allocated, memory.peak, memory.retained) == (6400, 6000, kept.nbytes)
    assert [block.size for block in memory.at_peak] == [4000, 2000]


def test_an_error_passes_through_and_ends_it():
    with pytest.raises(KeyError), Allocations() as memory:
        torch.empty(10)
        raise KeyError
    assert memory.peak == 40
    assert Allocations.possible()


def test_it_refuses_to_empty_an_enclosing_profiler():
    with torch.profiler.profile() as profile:
        torch.ones(3)
        with pytest.raises(StridewiseError, match="one profiler at a time"), Allocations():
            pass
    assert "aten::ones" in [event.name for event in profile.events()]


FRESH = """
import os, sys, torch
from stridewise.recording.allocator import Allocations
def peak():
    older = [torch.empty(1) for _ in range(2500)]
    with Allocations() as memory:
        older.clear()
        torch.empty(25)
    return memory.peak
loaded = set(sys.modules)
for _ in range(2):
    if not os.fork():
        os._exit(peak())
    print(os.waitstatus_to_exitcode(os.wait()[1]), peak(), flush=True)
print(set(sys.modules) - loaded)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_it_is_silent_imports_nothing_and_works_after_a_fork():
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FRESH]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (run.stdout.splitlines(), run.stderr) == (["100 100", "100 100", "set()"], "")


@pytest.mark.cuda
def test_a_gpus_memory_is_kept_apart_from_the_hosts():
    with Allocations() as memory:
        torch.ones(1024).cuda()
    assert (memory.device, memory.peak) == ("cuda:0", 4096)
    assert [block.size for block in memory.elsewhere] == [4096]
