"""Taking away hosts, ranks or time may widen or drop a finding, and never moves it to the innocent."""

import random
import shutil
from pathlib import Path

import pytest
from fleet import VERSION_AT, patch
from support import SOURCE, analyze, simulate
from truth import Truth

pytestmark = pytest.mark.one_thread
KEPT = sorted((SOURCE / "tests/accuracy/kept/tuning").glob("*-faulty.tar.gz"))
KEPT.append(SOURCE / "tests/accuracy/kept/mended/2500-faulty.tar.gz")  # luck in uneven batches
KEPT.append(SOURCE / "tests/accuracy/kept/mended/354-faulty.tar.gz")  # a host that waits for its experts


def assert_spares_the_innocent(report, at_fault):
    """A link has two ends, of which one must be at fault."""
    for finding in report["findings"]:
        assert not finding["suspects"] or at_fault & set(finding["suspects"]), finding["summary"]


@pytest.mark.unsanitized
@pytest.mark.parametrize("seed", range(10))
def test_in_simulated_jobs(seed):
    pick = random.Random(seed)
    tensor, data, stages = pick.choice([(1, 6, 1), (2, 4, 1), (1, 3, 3), (2, 2, 2)])
    ranks, gpu_timing = tensor * data * stages, pick.random() < 0.5
    rank = pick.randrange(ranks)
    host = {other for other in range(ranks) if other // tensor == rank // tensor}
    fault = {"slow_ranks": [rank], "slow_by": 1500, "slow_part": pick.choice(["host", "gpu"])}
    if seed % 2:
        fault = {"slow_hosts": (rank // tensor,), "link_slowdown": 30}
    layout = {"tensor": tensor, "data": data, "stages": stages, "gpus_per_host": tensor}
    files = simulate(**layout, **fault, steps=16, gpu_timing=gpu_timing, seed=seed)
    whole = analyze(*files)
    assert whole["findings"] or data == 2
    start, end = (whole["jobs"][0]["step_time"]["timeline"][at]["to_unix_ns"] / 1e9 for at in (0, -1))
    for _ in range(6):
        gone = set(pick.sample(range(ranks), pick.randint(1, 2)))
        if pick.random() < 0.5:
            gone = {other for other in range(ranks) if other // tensor in {one // tensor for one in gone}}
        kept = [path for number, path in enumerate(files) if number not in gone]
        report = analyze(*kept, "--from", pick.uniform(start, (start + end) / 2))
        assert_spares_the_innocent(report, host)
        assert "all_clear" not in report


@pytest.mark.unsanitized
@pytest.mark.parametrize("archive", KEPT, ids=lambda archive: archive.name)
def test_in_kept_trainings_of_pytorch(archive):
    shutil.unpack_archive(archive, "whole")
    at_fault = {rank for fault in Truth.load(Path("whole")).faults() for rank in (fault.rank, fault.peer)}
    maps = sorted(Path("whole/maps").glob("samples-*"))
    for gone in maps:
        assert_spares_the_innocent(analyze(*(path for path in maps if path != gone)), at_fault)


@pytest.mark.unsanitized
@pytest.mark.parametrize("gpu_timing", ["on", "off"])
def test_with_slow_links_on_one_of_four_hosts(nccl, monkeypatch, gpu_timing):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", gpu_timing)
    nccl("--bytes 256K --iters 30 --compute-us 20000 --slow-nics 1 --link-mbs 15", ranks=4, gpus_per_node=1)
    assert [(one["kind"], one["suspects"]) for one in analyze("run")["findings"]] == [("slow_link", [1])]
    maps = sorted(Path("run").glob("samples-*"))
    for gone in maps:
        assert_spares_the_innocent(analyze(*(path for path in maps if path != gone)), {1})


@pytest.mark.unsanitized
def test_one_map_of_version_1_does_not_blind_the_rest(nccl):
    nccl("--bytes 64K --iters 40 --compute-us 10000 --slow-rank 1 --slow-us 20000", ranks=4, gpus_per_node=1)
    (old,) = [
        path for path in Path("run").glob("samples-*") if 3 not in analyze(path)["jobs"][0]["missing_ranks"]
    ]
    patch(old, VERSION_AT, b"\1")
    report = analyze("run")
    assert [(one["kind"], one["suspects"]) for one in report["findings"]] == [("late_rank", [1])]
    assert any("rank 3" in doubt["text"] for doubt in report["cannot_tell"])
