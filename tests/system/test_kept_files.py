"""What a release wrote, every later one must open. Never remake these files: add to them."""

import contextlib
import gzip
import sqlite3
import tarfile
import time
from pathlib import Path

import pytest
from fleet import as_host, named_by, patch, why, with_clock
from map_writer import SAMPLE, SAMPLES_AT
from support import RINGSIDE, SOURCE, Trace, analyze, json_lines, run, verdict


@pytest.fixture
def kept(tmp_path):
    def unpack(name):
        (tmp_path / name).write_bytes(gzip.decompress((SOURCE / f"tests/kept/{name}.gz").read_bytes()))
        return tmp_path / name

    return unpack


def test_a_version_1_map(kept):
    path = kept("map-v1")
    (status,) = json_lines("status", path)
    assert (status["host"], status["rank"], status["state"]) == ("node0", 0, "dead")
    assert status["totals"]["coll"]["bytes"] == 3 << 20
    assert status["communicators"][0]["last_enqueued"]["seq"] == 3
    assert (status["open"][0]["function"], status["open"][0]["waiting_for"]) == ("AllReduce", "wire")
    samples = json_lines("samples", path)
    assert len(samples) == status["samples_written"]
    colls = [
        (s["seq"], s["algorithm"], s["duration_source"], s["ranks"]) for s in samples if s["kind"] == "coll"
    ]
    assert colls == [(seq, "RING", "gpu", 2) for seq in range(3)]
    for kind, total in status["totals"].items():
        assert (
            sum(s["weight"] * s["duration_ns"] for s in samples if s["kind"] == kind) == total["duration_ns"]
        )


@pytest.mark.parametrize(("name", "collectives"), [("trace-v1.json", 3), ("dump-v1.json", 4)])
def test_a_version_1_trace_or_dump(kept, perfetto, name, collectives):
    trace = Trace(kept(name))
    assert trace.metadata["format_version"] == 1
    assert perfetto(trace)["coll"] == collectives
    (job,) = analyze(trace.path)["jobs"]
    assert [(row["function"], row["count"]) for row in job["operations"]] == [("AllReduce", collectives)]
    run(RINGSIDE, "merge", trace.path, "-o", "merged")
    assert len(Trace("merged").slices()) == len(trace.slices())


@pytest.mark.parametrize("name", ["map-v1", "dump-v1.json"])
def test_the_hang_in_a_version_1_map_or_dump(kept, name):
    assert verdict(kept(name)) == [("hang", 1)]


def test_a_version_1_trace_that_was_cut_short(kept):
    (result,) = json_lines("recover", kept("killed-v1.json.partial"))
    assert [coll["seq"] for coll in Trace(result["path"]).args("coll")] == [0, 1, 2]


def test_a_packed_trace_of_version_1(kept, perfetto):
    path = kept("packed-v1.json.partial")
    (result,) = json_lines("recover", path)
    trace = Trace(result["path"])
    assert [(coll["seq"], coll["bytes"], coll["algorithm"]) for coll in trace.args("coll")] == [
        (seq, 1 << 20, "RING") for seq in range(3)
    ]
    assert sum(step["bytes"] for step in trace.args("proxy_step") if step["seq"] < 3) == 6 << 20
    assert (trace.metadata["host"], trace.metadata["communicators"][0]["ranks"]) == ("node0", 2)
    assert perfetto(trace)["training_step"] == 1
    run(RINGSIDE, "merge", SOURCE / "tests/kept/packed-v1.json.partial.gz", "-o", "merged")
    assert len(Trace("merged").slices()) == len(trace.slices())

    whole = path.read_bytes()
    for content, words in {
        whole.replace(b"-1\n", b"-2\n", 1): "newer Ringside",
        whole[:40]: "cut short before its first event",
        whole + b"\xff" * 8: "is damaged",
    }.items():
        path.write_bytes(content)
        assert all(
            words in run(RINGSIDE, command, path, code=None).stderr for command in ("recover", "analyze")
        )


def assert_is_the_kept_job(report):
    assert [(one["kind"], one["suspects"]) for one in report["findings"]] == [("late_rank", [1])]
    assert [one["name"] for one in report["findings"][0]["because"]] == ["dataloader", "NCCL_KEPT"]
    (job,) = report["jobs"]
    assert (job["name"], job["ranks"], job["from_summaries"]) == ("kept", 3, True)
    assert [(row["function"], row["count"]) for row in job["operations"]] == [("AllReduce", 12)]
    assert len(job["links"]) == 3


def test_version_2_maps():
    assert_is_the_kept_job(analyze(SOURCE / "tests/kept/maps-v2.tar.gz"))


def test_a_version_1_history(kept):
    kept("history-v1.sqlite").rename("history.sqlite")
    assert_is_the_kept_job(why("--history-dir", "."))


def test_a_version_1_history_is_written_on(kept, agent):
    Path("history").mkdir(mode=0o700)
    kept("history-v1.sqlite").rename("history/history.sqlite")
    # It must not be a week old.
    with contextlib.closing(sqlite3.connect("history/history.sqlite")) as database:
        (heard,) = database.execute("SELECT max(last_heard) FROM processes").fetchone()
    agent("--history-dir", "history", prefix=with_clock(heard / 1e9 + 3600 - time.time())).stop()
    assert_is_the_kept_job(why("--history-dir", "history"))


def assert_has_the_kept_stall(report, has_summaries):
    assert named_by(report) == [("stall", "node1", [1])]
    assert report["findings"][0]["cost_ns"] == pytest.approx(1.5e9, rel=0.05)
    assert [row["count"] for row in report["jobs"][0]["operations"] if row["p50_ns"]] == [40] * has_summaries


def test_version_3_maps():
    with tarfile.open(SOURCE / "tests/kept/maps-v3.tar.gz") as archive:
        for member in archive:
            Path(member.name).write_bytes(archive.extractfile(member).read())
    maps = list(Path().glob("samples-*"))
    assert_has_the_kept_stall(analyze(*maps), has_summaries=True)
    for path in maps:
        patch(path, SAMPLES_AT + 16384 * SAMPLE.size, bytes(8))
    assert_has_the_kept_stall(why(prefix=as_host(".")), has_summaries=False)


def test_a_version_2_history(kept):
    kept("history-v2.sqlite").rename("history.sqlite")
    assert_has_the_kept_stall(why("--history-dir", "."), has_summaries=True)
    with contextlib.closing(sqlite3.connect("history.sqlite")) as database, database:
        database.execute("DELETE FROM summaries")
    assert_has_the_kept_stall(why("--history-dir", "."), has_summaries=False)


def test_the_crash_in_version_4_maps_and_in_a_history(kept):
    kept("history-v2-crash.sqlite").rename("history.sqlite")
    for report in (analyze(SOURCE / "tests/kept/maps-v4.tar.gz"), why("--history-dir", ".")):
        crash = report["findings"][0]
        assert (crash["kind"], crash["suspects"], crash["victims"]) == ("crash", [1], [0])
        raised, exited = crash["because"]
        assert (raised["type"], raised["message"], exited["status"]) == ("ValueError", "kept", 1)
