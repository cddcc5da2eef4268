"""Callbacks that NCCL made on real GPUs, played into the plugin. The project holds no copy."""

import collections
import json
import os
from pathlib import Path

import pytest
from support import BUILD, PLUGIN, analyze, run, traces

# The recorder's names for these are its own.
STATES = {22: "KernelChStop", 23: "GroupStartApiStop", 24: "GroupEndApiStart"}
FIELDS = {"dtype": "datatype", "seq": "seqNumber", "channels": "nChannels", "channel": "channelId"}
FIELDS |= {"depth": "groupDepth"}


def callbacks_of(lines):
    """In the format of the rig's recorder. Each rank has one communicator."""
    ids = collections.defaultdict(lambda: len(ids), {"null": 0})
    for line in lines:
        if line.get("recordType") == "state":
            if line["id"] in STATES:
                state = {"cb": "state", "id": ids[line["eventAddr"]], "state": STATES[line["id"]]}
                yield line["ts"], state | {key: line[key] for key in line.keys() & {"pTimer"}}
        elif line["type"] == "ProfilerLifecycle":
            callback = {"cb": "finalize", "ctx": line["rank"]}
            if line["func"] == "ProfilerInit":
                callback |= {"cb": "init", "abi": 5, "commId": hex(line["commId"]), "rank": line["rank"]}
                callback |= {"nRanks": line["details"]["nranks"], "nNodes": 1}
            yield line["start"]["ts"], callback
        elif line["type"].startswith("ncclProfile"):
            start = {FIELDS.get(key, key): value for key, value in line["details"].items()}
            start |= {
                "cb": "start",
                "type": line["type"].removeprefix("ncclProfile"),
                "id": ids[line["eventAddr"]],
            }
            start |= {"parent": ids[line["parentObj"]], "parentGroup": ids[start.get("parentGroup", "null")]}
            yield line["start"]["ts"], start | {"ctx": line["rank"], "rank": line["rank"]}
            yield line["stop"]["ts"], {"cb": "stop", "id": start["id"]}


@pytest.mark.parametrize(("name", "grouped"), [("allreduce", 1), ("grouped-allreduces", 2)])
def test_each_gpu_s_time_agrees_with_cupti(monkeypatch, name, grouped):
    if not (folder := os.environ.get("GPU_RECORDINGS")):
        pytest.skip("GPU_RECORDINGS names no folder of recordings from real GPUs")
    lines = [json.loads(line) for line in Path(folder, f"{name}.jsonl").read_text().splitlines()]
    in_order = sorted(callbacks_of(lines), key=lambda timed: timed[0])
    Path("played.jsonl").write_text(
        "".join(json.dumps(one | {"ns": round(us * 1000)}) + "\n" for us, one in in_order)
    )
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "on")
    run(BUILD / "test-bin/replay", PLUGIN, "played.jsonl")

    (trace,) = traces()
    by_cupti = {line["deviceId"]: line["duration"] for line in lines if line.get("type") == "KERNEL"}
    assert len(by_cupti) == 4
    for rank, microseconds in by_cupti.items():
        colls = [coll for coll in trace.slices("coll") if coll["args"]["rank"] == rank]
        assert [coll["args"]["duration_source"] for coll in colls] == ["gpu"] * grouped
        assert all(coll["args"].get("shared_kernel", False) == (grouped > 1) for coll in colls)
        span = max(coll["ts"] + coll["dur"] for coll in colls) - min(coll["ts"] for coll in colls)
        assert span == pytest.approx(microseconds, abs=50)
    assert analyze("out")["jobs"][0]["ranks"] == 4
