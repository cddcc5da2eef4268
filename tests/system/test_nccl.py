"""The plugin under real NCCL. Only the GPU is a stand-in: see tests/rig/README.md."""

import collections
import re
import runpy
import socket
import threading
import time
from pathlib import Path

import pytest
from conftest import prepare_nccl
from support import SOURCE, analyze, eventually, json_lines, run, traces

MIB = 1 << 20
OLDER = [pytest.param(version, marks=pytest.mark.unsanitized) for version in ("2.26.5", "2.27.3", "2.30.7")]
ABI = {"2.26.5": 3, "2.27.3": 4, "2.30.7": 6, "2.32.3": 7}


def place_of(work):
    return work["args"].get("task"), work["args"]["channel"]


def step_bytes(trace, name):
    return sum(step["bytes"] for step in trace.args("proxy_step") if step["name"] == name)


@pytest.mark.parametrize("version", [*OLDER, "2.32.3"])
def test_every_collective_and_byte_is_in_the_trace_and_the_samples(nccl, perfetto, monkeypatch, version):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    calls = "--call ringside_trace_start@2 --call ringside_trace_stop@5"
    nccl(f"--op mixed --bytes 1M --iters 7 {calls}", version)
    tasks = {
        ("Broadcast", 256): 1, ("AllGather", MIB // 2): 1, ("ReduceScatter", MIB // 2): 1,
        ("AllReduce", MIB // 2): 1, ("AllReduce", 4): 1, ("Reduce", 64): 1,
        ("Send", MIB // 8): 2, ("Recv", MIB // 8): 2, ("Send", MIB // 4): 1, ("Recv", MIB // 4): 1,
    }  # fmt: skip
    # What crosses the wire each way, between two ranks: all of the above but the send to self.
    both_ways = 3 * (MIB // 2) + 4 + MIB // 8 + MIB // 4
    samples = json_lines("samples")
    assert len(traces()) == 2
    for rank, trace in enumerate(traces()):
        seen = trace.args("coll", "p2p")
        assert collections.Counter((task["name"], task["bytes"]) for task in seen) == {
            task: 3 * count for task, count in tasks.items()
        }
        assert sorted(task["seq"] for task in seen if task["name"] == "AllGather") == [2, 3, 4]
        for task in seen:
            assert task["rank"] == rank
            assert task["duration_source"] == ("enqueue_only" if task.get("peer") == rank else "proxy")
        assert step_bytes(trace, "send step") == 3 * (both_ways + (256, 64)[rank])
        assert step_bytes(trace, "recv step") == 3 * (both_ways + (64, 256)[rank])
        assert len(trace.slices("proxy_step")) == sum(op["steps"] for op in trace.args("proxy_op"))
        assert len(trace.slices("p2p_group")) == 6
        assert not any(event.get("args", {}).get("unfinished") for event in trace.events)
        assert trace.metadata["dropped_events"] == 0
        assert trace.metadata["communicators"][0]["abi"] == ABI[version]

        own = [sample for sample in samples if sample["rank"] == rank]
        assert sum(sample["kind"] == "coll" for sample in own) == 7 * 6
        assert sum(sample["bytes"] for sample in own if sample["kind"] == "proxy_step") == 7 * (
            2 * both_ways + 320
        )
        # The two outputs agree on the time of day.
        gather = next(event for event in trace.slices("coll") if event["name"] == "AllGather")
        twin = next(
            s
            for s in own
            if (s["kind"], s["function"], s["seq"]) == ("coll", "AllGather", gather["args"]["seq"])
        )
        assert trace.base + round(gather["ts"] * 1000) == pytest.approx(twin["start_unix_ns"], abs=1e6, rel=0)
        assert gather["dur"] * 1000 == pytest.approx(twin["duration_ns"], abs=1)
    counts = perfetto(traces()[0])
    assert counts["arrows"] == counts["proxy_op"]
    in_flight = [event["args"]["bytes"] for event in traces()[0].events if event["ph"] == "C"]
    assert (min(in_flight), in_flight[-1]) == (0, 0)
    assert max(in_flight) >= 64 << 10


@pytest.mark.parametrize("version", [*OLDER, "2.32.3"])
def test_tracing_from_load_to_exit_has_gpu_times_across_communicators_and_a_reload(
    nccl, monkeypatch, version
):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "on" if version in ("2.26.5", "2.27.3") else "auto")
    nccl("--iters 4 --in-flight 2 --comms 2 --recreate 1 --no-destroy", version)
    assert len(traces()) == 2
    for trace in traces():
        colls = trace.args("coll")
        assert len({(coll["comm"], coll["seq"]) for coll in colls}) == len(colls) == 32
        assert {coll["duration_source"] for coll in colls} == {"gpu_polled" if version == "2.26.5" else "gpu"}
        assert all(("busbw_gbs" in coll) == (version != "2.26.5") for coll in colls)
        assert step_bytes(trace, "send step") == 32 * MIB
        assert len(trace.metadata["communicators"]) == 4
        spans = {event["args"]["task"]: event for event in trace.slices("coll")}
        for kernel in trace.slices("kernel"):
            coll = spans[kernel["args"]["task"]]
            assert (
                coll["ts"] <= kernel["ts"] <= kernel["ts"] + kernel["dur"] <= coll["ts"] + coll["dur"] + 0.002
            )


def test_every_rank_samples_the_same_collectives_into_a_bpf_map(nccl, bpffs, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "5")
    nccl("--bytes 4K --iters 150", ranks=3)
    assert [status["store"] for status in json_lines("status")] == ["bpf"] * 3
    assert [status["totals"]["coll"]["count"] for status in json_lines("status")] == [150] * 3
    kept = collections.Counter(sample["seq"] for sample in json_lines("samples", "--kind", "coll"))
    assert set(kept.values()) == {3}
    assert 8 <= len(kept) <= 60


@pytest.mark.unsanitized
@pytest.mark.parametrize(("version", "allgatherv"), [("2.30.7", False), ("2.32.3", True)])
def test_stamps_that_an_all_to_all_or_a_broadcast_shifts_go_to_their_own_collectives(
    nccl, monkeypatch, version, allgatherv
):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    nccl("--op mixed --bytes 256K --iters 12 --gap-us 5000", version, allgatherv=allgatherv)
    for trace in traces():
        colls = trace.args("coll")
        assert [bool(coll.get("api_only")) for coll in colls if coll["name"] == "Broadcast"] == [
            allgatherv
        ] * 12
        timed = {coll["task"] for coll in colls if coll["duration_source"] == "gpu"}
        assert len(timed) >= 20
        # A kernel takes the data that its channel receives, so it cannot end before that is asked for.
        ends = {place_of(one): one["ts"] + one["dur"] for one in trace.slices("kernel")}
        receives = [op for op in trace.slices("proxy_op") if "recv" in op["name"] and place_of(op) in ends]
        assert receives
        for op in receives:
            assert ends[place_of(op)] > op["ts"] - 100


def test_a_hang_is_reported_once_and_can_be_read_from_the_killed_ranks(nccl, perfetto, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "2s")
    done = nccl("--iters 5 --hang-rank 1 --hang-at 3", code=124, timeout=12)
    (line,) = re.findall("hang: .*", done.stderr)
    assert re.search("AllReduce seq 3 on rank 0 .* waits for data from rank 1", line)
    dump, peers_dump = traces("dump-*.json")
    assert (dump.metadata["reason"], peers_dump.metadata["reason"]) == ("hang", "peer_hang")
    assert [coll["seq"] for coll in dump.args("coll") if coll.get("unfinished")] == [3]
    assert len(dump.slices("coll")) == 4
    perfetto(dump)

    waiting, absent = sorted(json_lines("status"), key=lambda status: status["rank"])
    assert (waiting["state"], absent["state"]) == ("dead", "dead")
    positions = [status["communicators"][0] for status in (waiting, absent)]
    assert [(comm["last_enqueued"]["seq"], comm["last_finished"]["seq"]) for comm in positions] == [
        (3, 2),
        (2, 2),
    ]
    assert (waiting["open"][0]["seq"], waiting["open"][0]["waiting_for"], absent["open"]) == (3, "wire", [])

    for path, cause in (
        (dump.path, "missing"),
        ("out", "never_joined"),
        ("run", "never_joined"),
        (".", "never_joined"),
    ):
        hang = analyze(path)["findings"][0]
        assert (hang["kind"], hang["rank"], hang["cause"], hang["seq"]) == ("hang", 1, cause, 3)


def test_an_abort_with_work_in_flight_dumps(nccl):
    done = nccl("--iters 2 --abort")
    assert done.stderr.count("was aborted with work in flight") == 1
    (dump,) = traces()
    assert (dump.metadata["reason"], dump.metadata["rank"]) == ("abort", 0)
    assert [coll["seq"] for coll in dump.args("coll") if coll.get("unfinished")] == [2]


@pytest.mark.unsanitized
def test_ncclras_can_change_the_mask_under_a_running_job(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    prefix = Path(prepare_nccl("2.32.3").stdout.strip())

    def set_mask(mask):
        words = ["-h", "127.0.0.1", "-p", port, "CONTROL", "PROFILER_MASK", mask]
        run("env", f"LD_LIBRARY_PATH={prefix}/lib", prefix / "bin/ncclras", *words)

    def control():
        eventually(lambda: any(status["totals"]["coll"]["count"] for status in json_lines("status")))
        set_mask("0")
        time.sleep(0.3)
        set_mask("0xffff")

    controller = threading.Thread(target=control, daemon=True)
    controller.start()
    nccl("--bytes 4K --iters 200 --gap-us 15000", ras_port=port)
    controller.join()
    for trace in traces():
        colls = sorted(trace.args("coll"), key=lambda coll: coll["seq"])
        resumed = next(index for index, coll in enumerate(colls) if coll["seq"] != index)
        assert {coll["duration_source"] for coll in colls[:resumed]} == {"gpu"}
        assert {coll["duration_source"] for coll in colls[resumed:]} == {"proxy"}


@pytest.mark.unsanitized
def test_the_rig_refuses_what_it_cannot_do_and_records_what_it_can(nccl, monkeypatch, tmp_path):
    monkeypatch.setenv("RECORDER_PREFIX", str(tmp_path / "log"))
    nccl("--iters 3", plugin="recorder")
    assert (tmp_path / "log.rank0.jsonl").read_text().count('"start","type":"Coll"') == 3
    monkeypatch.setenv("NCCL_PROTO", "LL")
    assert "no stand-in" in nccl("--iters 1", code=70).stderr


@pytest.mark.unsanitized
def test_the_gpu_checks_verdicts_follow_the_trace(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    nccl("--iters 3")
    judge = runpy.run_path(str(SOURCE / "scripts/gpu-check"))["judge"]
    samples = json_lines("samples", "--kind", "coll")
    phase = {"trace": traces()[0].path, "called": [["AllReduce", MIB]] * 3, "wall_us": 60e6}
    assert all(judge(phase, samples, True).values())
    wrong = judge(phase | {"called": [], "wall_us": 1}, [], False)
    assert list(wrong.values()).count(False) == 4
