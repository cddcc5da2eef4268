"""Traces and dumps through gzip."""

import gzip
import json
import struct
from pathlib import Path

import pytest
from fleet import CPU_AT
from support import (
    BUILD,
    PLUGIN,
    RINGSIDE,
    Trace,
    analyze,
    collectives_in,
    eventually,
    job,
    json_lines,
    read_until,
    run,
)


def unpacked(path):
    Path("unpacked.json").write_bytes(gzip.decompress(path.read_bytes()))
    return Trace("unpacked.json")


def test_perfetto_and_the_commands_open_them_as_they_are(nccl, monkeypatch, perfetto):
    monkeypatch.setenv("RINGSIDE_TRACE_COMPRESSION", ' "GZip"\r')
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    nccl("--iters 20")
    paths = list(Path("out").glob("trace-*.json.gz"))
    assert len(paths) == len(list(Path("out").iterdir())) == 2
    trace = unpacked(paths[0])
    assert paths[0].stat().st_size * 5 < Path(trace.path).stat().st_size
    trace.path = paths[0]
    assert perfetto(trace)["coll"] == 20
    assert analyze("out")["jobs"][0]["operations"]
    run(RINGSIDE, "merge", "out", "-o", "merged.json")
    assert len(Trace("merged.json").slices("coll")) == 40


def test_one_that_is_cut_short_has_its_last_events(spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE_COMPRESSION", "gzip")
    process = spawn("init start work wait")
    read_until(process, "work")
    (partial,) = Path("out").iterdir()
    eventually(lambda: collectives_in(partial) == 100)
    process.kill()
    process.wait()
    (recovered,) = json_lines("recover", "out")
    assert len(Trace(recovered["path"]).slices("coll")) == 100
    assert "AllReduce" in run(RINGSIDE, "analyze", partial, code=None).stdout


def test_two_dumps_of_one_second_keep_their_endings(monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE_COMPRESSION", "1")
    job("init work dump dump dump finalize")
    dumps = list(Path("out").glob("dump-*.json.gz"))
    assert [len(unpacked(path).slices("proxy_step")) for path in dumps] == [1600] * 3


@pytest.mark.unsanitized
def test_with_no_zlib_the_file_is_plain(monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE_COMPRESSION", "gzip")
    Path("libz.so.1").write_text("found first, and not loadable")
    _, warnings = job("init start work stop", ["env", f"LD_LIBRARY_PATH={Path.cwd()}"])
    assert "not compressed" in warnings
    (path,) = Path("out").glob("*.json")
    assert json.loads(path.read_text())["traceEvents"]


@pytest.mark.unsanitized
def test_the_cpu_time_counts_a_writer_that_is_still_at_work(spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE_COMPRESSION", "gzip")
    monkeypatch.setenv("RINGSIDE_TRACE_MAX_SIZE", "400MiB")
    process = spawn([BUILD / "test-bin/bench", PLUGIN, "--trace=1", "--gap-us=100", "--collectives=1000000"])

    def cpu_ns(name):
        threads = Path(f"/proc/{process.pid}/task").iterdir()
        named = [one for one in threads if (one / "comm").read_text().strip() == name]
        return sum(int((one / "schedstat").read_text().split()[0]) for one in named)

    writers = eventually(lambda: (spent := cpu_ns("ringside-write")) > 2e8 and spent)
    (path,) = Path("run").glob("samples-*")
    eventually(lambda: struct.unpack_from("Q", path.read_bytes(), CPU_AT)[0] > cpu_ns("ringside") + writers)
