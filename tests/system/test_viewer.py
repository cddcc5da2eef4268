"""Traces in Perfetto's own trace processor."""

import pytest
from support import BUILD, PLUGIN, SOURCE, job, run, traces


def test_every_kind_of_event_and_awkward_text_imports_cleanly(perfetto, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "on")
    monkeypatch.setenv("JOB_COMM_NAME", 'a "name"\\\n</script>')
    job("init start-all every-event annotate hang stop-soon")
    (trace,) = traces()
    assert trace.metadata["communicators"][0]["name"] == 'a "name"\\\n</script>'
    assert set(perfetto(trace)) == {
        "coll", "p2p", "p2p_group", "proxy_op", "proxy_step", "wait", "kernel", "kernel_phase", "api",
        "group", "launch", "proxy_ctrl", "net", "copy_engine", "range", "mark", "training_step", "arrows",
        "counter",
    }  # fmt: skip


def test_more_overlapping_slices_than_lanes_all_import(perfetto):
    job("init start crowd stop")
    (trace,) = traces()
    assert any(event["ph"] == "b" for event in trace.events)
    assert perfetto(trace)["p2p"] == 1100


def test_tracks_read_down_from_collective_to_channel_to_step(monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    job("init start work stop")
    names = [(e["tid"], e["args"]["name"]) for e in traces()[0].events if e["name"] == "thread_name"]
    parts = [
        f"channel {n} {way}{part}" for n in (0, 1) for way in ("send", "recv") for part in ("", " steps")
    ]
    assert list(dict.fromkeys(name for _, name in sorted(names))) == ["collectives", *parts]


@pytest.mark.parametrize("version", ["2.26.5", "2.27.3", "2.32.3"])
def test_a_recording_of_real_nccl_gives_all_its_bytes(version, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    run(BUILD / "test-bin/replay", PLUGIN, SOURCE / f"tests/rig/recordings/{version}.rank0.jsonl")
    (trace,) = traces()
    assert [(coll["bytes"], coll["duration_source"]) for coll in trace.args("coll")] == [
        (1 << 20, "proxy")
    ] * 3
    assert [step["bytes"] for step in trace.args("proxy_step")] == [128 << 10] * 48
