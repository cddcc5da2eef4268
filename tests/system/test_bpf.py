"""Real BPF maps on a real bpffs, with bpftool as a reader that shares no code with ours."""

import json
import os
import shutil

import pytest
from support import analyze, job, json_lines, run

pytestmark = pytest.mark.usefixtures("bpffs")
NO_BPF_RIGHTS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


def bpftool(*arguments):
    program = shutil.which("bpftool", path=os.environ["PATH"] + ":/usr/sbin")
    if not program or run(program, "version", code=None).returncode != 0:
        pytest.skip("bpftool is not installed for this kernel")
    return run(program, *arguments).stdout


def test_bpftool_reads_the_same_samples_by_field_name(bpffs, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "3")
    assert job("init work finalize")[1] == ""
    (pin,) = bpffs.iterdir()
    shown = json.loads(bpftool("--json", "map", "show", "pinned", pin))
    assert (shown["type"], shown["flags"], shown["name"]) == ("array", 0x400, "ringside")
    (entry,) = json.loads(bpftool("map", "dump", "pinned", pin))
    value = entry["value"]
    assert value["totals"][0] | {"duration_ns": 0} == {"count": 100, "bytes": 409600, "duration_ns": 0}
    assert value["process"]["host"] == os.uname().nodename

    fields = ("start_unix_ns", "duration_ns", "bytes", "seq", "rank", "weight", "wait_wire_ns")
    theirs = [sample for sample in value["samples"] if sample["sequence"]]
    ours = json_lines("samples")
    assert len(ours) == value["header"]["samples_written"] > 500
    assert sorted([s[field] for field in fields] for s in theirs) == sorted(
        [s[field] for field in fields] for s in ours
    )
    assert {value["names"][sample["function"]]["text"] for sample in theirs} == {"AllReduce"}
    summaries = [one["event"] for one in value["summaries"]["records"][: value["summaries"]["written"]]]
    assert sorted(event["seq"] for event in summaries if event["kind"] == 0) == list(range(100))


@pytest.mark.unsanitized
def test_a_pinned_map_wraps_and_keeps_exact_totals(monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    job("init" + " work" * 9 + " finalize")
    (status,) = json_lines("status")
    assert (status["store"], status["samples_written"]) == ("bpf", 900 * 23)
    assert status["totals"]["proxy_step"]["bytes"] == 900 * 16 * 4096
    assert len(json_lines("samples")) == 16384


def test_without_bpf_rights_the_same_samples_go_to_a_file():
    _, warnings = job("init work finalize", NO_BPF_RIGHTS)
    assert warnings.count("CAP_BPF") == 1
    (status,) = json_lines("status")
    assert (status["store"], status["totals"]["coll"]["count"]) == ("file", 100)


@pytest.mark.unsanitized
def test_later_processes_remove_dead_maps_past_a_count(bpffs, spawn):
    living = spawn("init wait")
    living.stdout.readline()
    for _ in range(36):
        job("init finalize")
    assert len(list(bpffs.iterdir())) == 32 + 2
    assert [status["pid"] for status in json_lines("status") if status["state"] == "running"] == [living.pid]


def test_a_saved_map_is_a_file_that_reads_the_same(bpffs):
    job("init work finalize")
    (pinned,) = json_lines("status", "--save", "saved")
    (saved,) = json_lines("status", "saved")
    assert (pinned["store"], saved["store"], saved["totals"]) == ("bpf", "file", pinned["totals"])
    assert json_lines("samples", "saved") == json_lines("samples") != []
    assert analyze("saved") == analyze(bpffs)
