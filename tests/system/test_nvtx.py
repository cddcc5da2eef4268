"""NVTX ranges, as a tool sees them through NVTX's injection interface."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from support import BUILD, JOB_EXIT_CODE, is_built_with, job, traces


@pytest.fixture(autouse=True)
def _tool(monkeypatch):
    if not is_built_with("NVTX"):
        pytest.skip("built without NVTX")
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(BUILD / "test-bin/.libs/nvtx-tool.so"))
    monkeypatch.setenv("RINGSIDE_NVTX", "per_comm")
    monkeypatch.setenv("RINGSIDE_TRACE", "1")


def calls_of(pid):
    """Ringside's ranges and marks, each with its category's name, once it is clear that all are closed."""
    calls = [json.loads(line) for line in Path(f"nvtx-{pid}.jsonl").read_text().splitlines()]
    rows, opened, busy_rows, found = {}, {}, set(), []
    for call in calls:
        if not call["domain"].startswith("Ringside") or call["call"] == "register":
            continue
        row = call["domain"], call["category"]
        if call["call"] == "category":
            rows[row] = call["text"]
        elif call["call"] == "end":
            start = opened.pop(call["range"])
            assert (start["thread"], start["domain"]) == (call["thread"], call["domain"])
            busy_rows.discard((start["domain"], start["category"]))
        else:
            found.append(call | {"row": rows[row], "overlaps": call["call"] == "start" and row in busy_rows})
            if call["call"] == "start":
                opened[call["range"]] = call
                busy_rows.add(row)
    assert opened == {}
    # Threads that share a domain may each register a text, once.
    registered = [
        (call["domain"], call["thread"], call["text"])
        for call in calls
        if call["call"] == "register" and call["domain"].startswith("Ringside")
    ]
    assert len(registered) == len(set(registered))
    return found


def task_of(args, function):
    return args["comm"], function, args["seq"], args["peer"] if function in ("Send", "Recv") else None


@pytest.mark.parametrize("version", ["2.32.3", pytest.param("2.26.5", marks=pytest.mark.unsanitized)])
def test_ranges_match_real_nccls_trace_one_for_one(nccl, version):
    nccl("--op mixed --iters 2 --bytes 8M --comms 2", version)
    assert len(traces()) == 2
    for trace in traces():
        calls = calls_of(trace.metadata["pid"])

        def named(pattern, calls=calls):
            return [call for call in calls if re.fullmatch(pattern, call["text"])]

        tasks, ops, steps = named(r"\w+ enqueue"), named(r"\w+ (send|recv)"), named(r"\w+ step")
        assert len(tasks + ops + steps + named("waits for .*")) == len(calls)
        traced_tasks = {task_of(one, one["name"]): one for one in trace.args("coll", "p2p")}
        assert Counter((call["text"], call["payload"]) for call in tasks) == Counter(
            (f"{one['name']} enqueue", one["bytes"]) for one in traced_tasks.values()
        )
        assert Counter((call["text"].split()[0], call["row"], call["payload"]) for call in ops) == Counter(
            (
                one["function"],
                f"channel {one['channel']} {one['name'][:4]}",
                traced_tasks[task_of(one, one["function"])]["bytes"],
            )
            for one in trace.args("proxy_op")
        )
        rows = [
            (f"channel {one['channel']} {one['name'][:4]} steps {one['step'] % 8}", one["bytes"])
            for one in trace.args("proxy_step")
        ]
        assert Counter(call["row"] for call in steps) == Counter(row for row, _ in rows)
        if version != "2.26.5":  # which gives a step's size only on its operation
            assert Counter(
                (call["row"], call["payload"])
                for call in named("waits for .*")
                if call["payload"] is not None
            ) == Counter(rows)
        assert len({call["colour"] for call in calls}) == 7
        assert len({call["domain"] for call in calls}) == 2


@pytest.mark.one_thread
def test_a_domain_for_each_gpu_and_an_abort_closes_all(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_NVTX", " Per_Dev\r")
    monkeypatch.setenv("NVTX_TOOL_SLOW", "1")
    nccl("--iters 2 --comms 2 --bytes 32M --abort")
    for trace in traces("trace-*"):
        calls = calls_of(trace.metadata["pid"])
        assert {call["domain"] for call in calls} == {"Ringside GPU 0"}
    assert any(one.get("unfinished") for trace in traces("trace-*") for one in trace.args("proxy_op"))


def test_steps_that_overlap_have_rows_of_their_own():
    job("init work finalize")
    calls = calls_of(traces()[0].metadata["pid"])
    steps = [call for call in calls if call["text"].endswith(" step")]
    assert len(steps) == 1600
    assert not any(call["overlaps"] for call in steps)


def test_off_makes_no_call_and_no_tool_does_no_harm(monkeypatch):
    monkeypatch.delenv("RINGSIDE_NVTX")
    job("init work finalize")
    assert list(Path().glob("nvtx-*")) == []
    monkeypatch.setenv("RINGSIDE_NVTX", "per_comm")
    monkeypatch.delenv("NVTX_INJECTION64_PATH")
    job("init work every-event finalize")
    assert [len(trace.slices("proxy_step")) >= 1600 for trace in traces()] == [True, True]


@pytest.mark.unsanitized
def test_a_forked_child_opens_no_range():
    results, _ = job("init work fork finalize")
    (trace,) = traces()
    assert results["fork"] == JOB_EXIT_CODE
    assert sum(call["text"].endswith(" step") for call in calls_of(trace.metadata["pid"])) == 1600
