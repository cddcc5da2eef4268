import gzip
import json
import shutil
from pathlib import Path

import pytest
from simulation import Plan, Simulation
from support import RINGSIDE, SOURCE, Trace, job, json_lines, rewrite, run, shift_clock, simulate, traces

JOB = {"tensor": 2, "data": 2, "stages": 2, "gpus_per_host": 2, "steps": 3}


def merge(*arguments):
    (summary,) = json_lines("merge", *arguments, "-o", "merged.json")
    return Trace("merged.json"), summary


def titles(trace):
    named = {event["pid"]: event["args"]["name"] for event in trace.events if event["name"] == "process_name"}
    return [named[pid] for pid in sorted(named)]


def test_every_slice_is_there_with_ranks_in_order_by_host(perfetto):
    files = simulate(**JOB)
    for rank, path in enumerate(files):
        shift_clock(path, 0, host="z" if rank % 2 == 0 else "a")
    merged, summary = merge("job")
    assert sum(perfetto(merged).values()) - summary["arrows"] == sum(
        len(Trace(path).slices()) for path in files
    )
    assert list(dict.fromkeys(title.split(":")[0] for title in titles(merged))) == [
        *(f"z, rank {rank}" for rank in (0, 2, 4, 6)),
        *(f"a, rank {rank}" for rank in (1, 3, 5, 7)),
    ]


@pytest.mark.parametrize("drift", [0, 1e-4])
@pytest.mark.one_thread
def test_clock_offsets_are_found_within_the_error_that_is_stated(drift):
    simulation = Simulation(
        Plan(data=6, steps=40, clock_skew=1e6, clock_drift=drift, slow_ranks=[3]), Path("job")
    )
    length = simulation.run()
    merged, summary = merge("job", "--detail", "channels")
    assert merged.metadata["clocks"] == summary["clocks"]
    first = simulation.traces[0]
    for clock, trace in zip(summary["clocks"], simulation.traces):
        halfway = trace.base - first.base + (trace.rate - first.rate) * length * 500
        assert abs(clock["offset_ns"] - halfway) <= clock["error_ns"] < 200_000
    assert (summary["arrows"], summary["arrows_left_out"]) == (40 * 2 * 6 * 2, 0)
    same = [coll for coll in merged.slices("coll") if (coll["args"]["seq"], coll["args"]["bytes"]) == (20, 4)]
    ends = [coll["ts"] + coll["dur"] for coll in same]
    worst_error = max(clock["error_ns"] for clock in summary["clocks"]) / 1000
    assert max(ends) - min(ends) < 2 * worst_error + 20  # the simulated ranks end up to 10 us apart


@pytest.mark.one_thread
def test_processes_of_one_host_whose_clocks_disagree_are_set_apart():
    files = simulate(gpus_per_host=4, steps=3)
    assert len(merge("job")[1]["clocks"]) == 1
    shift_clock(files[2], 10**9)
    assert [round(clock["offset_ns"], -6) for clock in merge("job")[1]["clocks"]] == [0, 0, 10**9, 0]


@pytest.mark.one_thread
def test_a_clock_that_nothing_bounds_is_said_to_be_unknown():
    files = simulate(gpu_timing=False, steps=3)
    assert [clock["error_ns"] for clock in merge(files[0], files[2])[1]["clocks"]] == [0, None]
    assert "can't tell" in run(RINGSIDE, "merge", files[0], files[2], "-o", "merged.json").stdout


@pytest.mark.one_thread
def test_filters_keep_what_they_name_and_leave_a_clean_file(perfetto):
    simulate(**JOB)
    whole, _ = merge("job")
    by_rank, _ = merge("job", "--ranks", "1, 4-5")
    assert {title.split(":")[0] for title in titles(by_rank)} == {
        "gpu-0, rank 1",
        "gpu-2, rank 4",
        "gpu-2, rank 5",
    }
    assert perfetto(by_rank)["arrows"] > 0

    by_name, _ = merge("job", "--comm", "PP")
    assert (by_name.slices("coll"), len(by_name.slices("p2p"))) == ([], len(whole.slices("p2p")))
    comm = whole.args("coll")[0]["comm"]
    assert {coll["comm"] for coll in merge("job", "--comm", f"{int(comm, 16):#018X}")[0].args("coll")} == {
        comm
    }

    by_time, _ = merge("job", "--from", "10ms", "--to", "20 ms")
    inside = [s for s in whole.slices("coll", "proxy_step") if s["ts"] + s["dur"] >= 1e4 and s["ts"] <= 2e4]
    counts = perfetto(by_time)
    assert 0 < counts["coll"] + counts["proxy_step"] == len(inside) < len(whole.slices("coll", "proxy_step"))

    for detail, kinds in (
        ("Collectives", {"coll", "p2p"}),
        ("channels", {"coll", "p2p", "proxy_op", "kernel"}),
    ):
        assert {slice["cat"] for slice in merge("job", "--detail", detail)[0].slices()} == kinds


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("--ranks 99", 1, "no file has such a rank"),
        ("--comm nope", 1, "no file has such a rank or communicator"),
        ("--from 5m", 1, "the filters leave no event"),
        ("--ranks 3-1", 2, "not a rank or a range"),
        ("--to soon", 2, "not a time"),
    ],
)
@pytest.mark.one_thread
def test_a_filter_that_is_wrong_says_so_and_keeps_the_earlier_output(arguments, code, cause):
    simulate(steps=1)
    Path("merged.json").write_text("earlier")
    assert cause in run(RINGSIDE, "merge", "job", "-o", "merged.json", *arguments.split(), code=code).stderr
    assert [path.read_text() for path in Path().glob("merged*")] == ["earlier"]


@pytest.mark.one_thread
def test_the_output_may_be_gzipped_or_lie_among_the_inputs_but_not_be_one():
    files = simulate(steps=1)
    for _ in range(2):
        run(RINGSIDE, "merge", "job", "-o", "job/merged.json.gz")
    assert len(json.loads(gzip.decompress(Path("job/merged.json.gz").read_bytes()))["ringside"]["files"]) == 4
    assert "would be lost" in run(RINGSIDE, "merge", "job", "-o", files[1], code=1).stderr
    assert "No space left" in run(RINGSIDE, "merge", "job", "-o", "/dev/full", code=1).stderr


@pytest.mark.one_thread
def test_a_dump_adds_only_what_the_traces_lack(perfetto):
    job("init work start work annotate stop start work stop dump finalize")
    assert sorted(len(trace.slices("coll")) for trace in traces()) == [100, 101, 301]
    merged, _ = merge("out")
    counts = perfetto(merged)
    assert sorted(coll["seq"] for coll in merged.args("coll")) == list(range(301))
    assert (counts["proxy_step"], counts["mark"]) == (len(traces("dump-*")[0].slices("proxy_step")), 1)


@pytest.mark.one_thread
def test_a_trace_of_pytorchs_is_lined_up_with_ringsides(perfetto_query):
    """See tests/kept/README.md: each of Ringside's ranges was opened inside one of PyTorch's."""
    for name in ("pytorch.json", "beside-pytorch.json"):
        Path(name).write_bytes(gzip.decompress((SOURCE / f"tests/kept/{name}.gz").read_bytes()))
    run(RINGSIDE, "merge", "pytorch.json", "beside-pytorch.json", "-o", "merged.json")
    events = json.loads(Path("merged.json").read_text())["traceEvents"]
    outer, inner = (
        [event for event in events if event["name"] == name] for name in ("torch step", "ringside step")
    )
    assert len(outer) == len(inner) == 3
    for torch, ours in zip(*(sorted(spans, key=lambda span: span["ts"]) for spans in (outer, inner))):
        assert torch["ts"] < ours["ts"] < ours["ts"] + ours["dur"] < torch["ts"] + torch["dur"]

    summary = """select category || ' ' || count(*) from slice where category != 'range' group by category
        union all select 'arrows ' || count(*) from flow
        union all select name from stats where value > 0 and severity != 'info'"""
    original = [row for row in perfetto_query("pytorch.json", summary) if row[-1].isdigit()]
    assert perfetto_query("merged.json", summary) == original
    assert "only `ringside merge`" in run(RINGSIDE, "analyze", "pytorch.json", code=1).stderr


@pytest.mark.one_thread
def test_a_trace_of_pytorchs_follows_the_clock_of_its_rank():
    files = simulate(steps=3)
    source = gzip.decompress((SOURCE / "tests/kept/pytorch.json.gz").read_bytes())
    for rank in (0, 2):
        path = Path(f"job/torch{rank}.json")
        path.write_bytes(source)
        rewrite(path, lambda whole, rank=rank: whole.update(distributedInfo={"rank": rank}))
    shift_clock(files[2], 10**9)
    shutil.copy("job/torch0.json", "job/torch0 again.json")
    run(RINGSIDE, "merge", "job", "-o", "merged.json")
    steps = [
        event
        for event in json.loads(Path("merged.json").read_text())["traceEvents"]
        if event["name"] == "torch step"
    ]
    first, second = (
        min(step["ts"] for step in steps if step["pid"] == pid) for pid in sorted({s["pid"] for s in steps})
    )
    assert (len(steps), round(first - second, -3)) == (6, 1e6)
