"""CUPTI: its fallback with the real library, and the rest with a stand-in built from its headers."""

import re
import runpy
from pathlib import Path

import pytest
from support import (
    BUILD,
    PLUGIN,
    RINGSIDE,
    SOURCE,
    Trace,
    analyze,
    conda_package,
    is_built_with,
    job,
    json_lines,
    run,
    traces,
)

TRACE_THREE = "--call ringside_trace_start@1 --call ringside_trace_stop@4"


@pytest.fixture(autouse=True)
def _asked_for(monkeypatch):
    if not is_built_with("CUPTI"):
        pytest.skip("built without CUPTI")
    monkeypatch.setenv("RINGSIDE_EVENTS", "proxy_step,cupti")
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    for name in ("libcupti.so.13", "libcuda.so.1"):
        Path(name).symlink_to(BUILD / "test-bin/.libs/cupti-stand-in.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))


@pytest.fixture
def real_library(monkeypatch):
    folders = re.findall(r"^CUPTI_LDFLAGS = -L(.*)", (BUILD / "GNUmakefile").read_text(), re.M)
    found = [path for folder in folders for path in Path(folder).glob("libcupti.so.1[23]")]
    if not found:
        pytest.skip("there is no libcupti under --with-cupti's prefix")
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this host has a GPU: see scripts/gpu-check")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(found[0].parent))
    return found[0]


def assert_goes_on_without_it(reason, warnings):
    assert warnings.count("CUPTI cannot be used") == 1
    assert reason in warnings
    for trace in traces():
        assert [one["duration_source"] for one in trace.args("coll")] == ["proxy"] * 100
        assert reason in trace.metadata["notes"][0]
        assert "cupti" not in trace.metadata["events"]


@pytest.mark.unsanitized
def test_the_real_library_with_no_gpu(real_library):
    results, warnings = job("init start work stop start work stop finalize")
    assert (results["start"], results["stop"], len(traces())) == (0, 0, 2)
    assert_goes_on_without_it("there is no GPU", warnings)


def test_another_tools_subscription_is_left_alone(stand_in, monkeypatch):
    monkeypatch.setenv("CUPTI_STAND_IN", "taken")
    done = run(BUILD / "test-bin/job", PLUGIN, "init", "start", "work", "stop", "finalize", code=7)
    assert "cupti:" not in done.stdout
    assert_goes_on_without_it("another tool has it", done.stderr)


def test_a_tool_that_records_without_subscribing_is_left_alone(stand_in, monkeypatch):
    monkeypatch.setenv("CUPTI_STAND_IN", "kineto")
    done = run(BUILD / "test-bin/job", PLUGIN, "init", "start", "work", "stop", "finalize", code=7)
    assert "cupti: register" not in done.stdout
    assert_goes_on_without_it("another tool has it", done.stderr)


@pytest.mark.parametrize(
    ("mode", "reason", "leaves_kernels_on"),
    [("strange_buffer", "another tool has it", True), ("greedy", "gives none back", False)],
)
def test_no_buffer_is_declined_and_none_of_another_tool_is_freed(
    stand_in, spawn, monkeypatch, mode, reason, leaves_kernels_on
):
    monkeypatch.setenv("CUPTI_STAND_IN", mode)
    process = spawn("init start wait stop finalize")
    said = next(line for line in process.stdout if line.startswith("cupti: unsubscribe"))
    assert ("with kernels enabled" in said) == leaves_kernels_on
    process.communicate("\n")
    assert process.returncode == 7
    assert reason in traces()[0].metadata["notes"][0]


@pytest.mark.unsanitized
@pytest.mark.downloads
def test_real_pytorchs_profiler_is_seen_whichever_starts_first(stand_in, monkeypatch):
    torch = conda_package("--with-deps", "pytorch-2", "pytorch=2.*=cpu_generic*", "python=3.12")
    monkeypatch.setenv("PYTHONPATH", str(SOURCE / "python"))
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", str(PLUGIN))
    script = """
import ringside, torch
with ringside.trace("alone.json"):
    pass
with torch.profiler.profile(), ringside.trace("second.json"):
    pass
profiler = torch.profiler.profile()
with ringside.trace("first.json"):
    profiler.start()
profiler.stop()
"""
    assert run(torch / "bin/python", "-B", "-c", script).stdout.count("cupti: register") == 2
    notes = {name: "".join(Trace(f"{name}.json").metadata["notes"]) for name in ("alone", "second", "first")}
    assert [name for name, text in notes.items() if "another tool has it" in text] == ["second", "first"]


@pytest.mark.unsanitized
def test_a_library_that_cannot_be_used(stand_in):
    Path("libcupti.so.13").unlink()
    Path("libcupti.so.13").symlink_to(BUILD / "test-bin/.libs/floor.so")
    assert_goes_on_without_it("has no cupti", job("init start work stop finalize")[1])


def test_it_is_held_only_during_a_trace_that_names_it(stand_in, monkeypatch):
    def said(actions):
        return (
            run(BUILD / "test-bin/job", PLUGIN, *actions.split(), code=7)
            .stdout.replace(" 0\n", "\n")
            .splitlines()
        )

    held = ["cupti: subscribe", "cupti: register", "start", "cupti: unsubscribe"]
    assert said("init start stop start") == ["init", *held, "stop", *held]
    monkeypatch.delenv("RINGSIDE_EVENTS")
    assert said("init start-all stop") == ["init", "start-all", "stop"]


def test_kernels_time_real_nccls_collectives(nccl, stand_in, monkeypatch, perfetto):
    monkeypatch.setenv("RINGSIDE_EVENTS", "cupti_all")  # no proxy events, as with NVLink
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    nccl(f"--op mixed --iters 4 {TRACE_THREE}")
    assert len(traces()) == 2
    for trace in traces():
        kernels = {one["args"]["task"]: one for one in trace.slices("gpu_kernel") if one["args"].get("nccl")}
        assert all(
            one["name"].startswith("ncclDevKernel_AllReduce") and one["args"]["stream"] == 7
            for one in kernels.values()
        )
        wholes = trace.slices("coll", "p2p_group")
        assert len(wholes) == len(kernels) == 3 * 8
        for whole in wholes:
            kernel = kernels[whole["args"]["task"]]
            assert (whole["ts"], whole["dur"], whole["args"]["duration_source"]) == (
                kernel["ts"],
                kernel["dur"],
                "cupti",
            )
            assert whole["dur"] > 0 < whole["args"]["algbw_gbs"]
        assert all(one["shared_kernel"] and "algbw_gbs" not in one for one in trace.args("p2p"))
        assert sum(one["args"]["tasks"] for one in kernels.values()) == len(trace.slices("coll", "p2p"))
    perfetto(trace)
    assert {sample["duration_source"] for sample in json_lines("samples")} == {"enqueue_only"}
    report = analyze("out")["jobs"][0]
    assert [
        row["exposed_ns"] / row["communication_ns"] for row in report["exposed_communication"]
    ] == pytest.approx([0.5, 0.5], abs=0.001)
    assert {row["duration_source"] for row in report["operations"]} == {"cupti"}
    assert "EXPOSED" in run(RINGSIDE, "analyze", "out").stdout

    phase = {"trace": trace.path, "called": trace.slices("coll"), "wall_us": 1e9}
    judge = runpy.run_path(SOURCE / "scripts/gpu-check")["judge_cupti"]
    claims = judge({"alone": phase, "beside": phase, "pytorch_kernels": 0})
    assert [claim for claim, holds in claims.items() if not holds] == [
        "it backs off from torch.profiler",
        "torch.profiler keeps its kernels",
    ]


@pytest.mark.one_thread
def test_a_slow_gpu_is_named_from_kernels_alone_up_to_the_exit(nccl, stand_in, monkeypatch):
    monkeypatch.setenv("RINGSIDE_EVENTS", "cupti")
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    nccl("--iters 30 --in-flight 2 --bytes 16K --slow-rank 1 --slow-us 20000 --slow-gpu", ranks=3)
    for trace in traces():
        assert [one["duration_source"] for one in trace.args("coll")] == ["cupti"] * 60
        assert len(trace.slices("gpu_kernel")) == 60
    finding = analyze("out")["findings"][0]
    assert (finding["kind"], finding["rank"], finding["part"]) == ("late_rank", 1, "gpu")


@pytest.mark.one_thread
def test_times_from_another_clock_are_refused(nccl, stand_in, monkeypatch):
    monkeypatch.setenv("CUPTI_STAND_IN", "other_clock")
    nccl(f"--iters 4 {TRACE_THREE}")
    trace = traces()[0]
    assert [one["duration_source"] for one in trace.args("coll")] == ["proxy"] * 3
    assert trace.slices("gpu_kernel") == []
    assert "3 kernels were not on the wall clock" in trace.metadata["notes"][0]


@pytest.mark.unsanitized
def test_kernels_that_cupti_holds_back_are_forced_out_before_the_stop_gives_up(nccl, stand_in, monkeypatch):
    monkeypatch.setenv("CUPTI_STAND_IN", "busy")
    nccl(f"--iters 4 {TRACE_THREE}")
    assert [one["duration_source"] for one in traces()[0].args("coll")] == ["cupti"] * 3
