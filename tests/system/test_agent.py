"""What the agent serves and writes, and what it does with maps that it must not trust."""

import json
import math
import os
import random
import re
import shutil
import signal
import statistics
import struct
from pathlib import Path

import pytest
from fleet import JOB_AT, SAMPLES_AT, TOTALS_AT, VERSION_AT, Metrics, patch, proceed
from support import RINGSIDE, SOURCE, conda_package, eventually, job, json_lines, read_until, run

OPERATIONS = "ringside_operations_total"


def only_map():
    (path,) = Path("run").glob("samples-*")
    return path


def test_totals_are_exact_and_estimates_are_the_weighted_samples(agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "3")
    monkeypatch.setenv("SLURM_JOB_ID", "4242")
    monkeypatch.setenv("JOB_COMM_NAME", "dp")
    running = agent("--node", "gpu-1")
    job("init work finalize")
    metrics = running.when(
        lambda metrics: metrics.find("ringside_running") and not metrics.total("ringside_running")
    )
    assert metrics.total(OPERATIONS, kind="coll", job_id="4242", rank="0") == 100
    assert metrics.total("ringside_operation_bytes_total", kind="proxy_step") == 1600 * 4096
    assert metrics.total("ringside_cpu_seconds_total") > 0

    colls = json_lines("samples", "--kind", "coll")
    like = {"collective": "AllReduce", "size_class": "4KiB", "ranks": "2", "source": "proxy"}
    seconds = sum(3 * coll["duration_ns"] for coll in colls) / 1e9
    assert metrics.total("ringside_collective_operations_total", **like) == 3 * len(colls) > 0
    assert metrics.total("ringside_collective_bytes_total", **like) == 3 * len(colls) * 4096
    assert metrics.total("ringside_collective_duration_seconds_sum", **like) == pytest.approx(seconds)
    for labels, count in metrics.find("ringside_collective_duration_seconds_bucket"):
        assert count == sum(3 for coll in colls if coll["duration_ns"] / 1e9 <= float(labels["le"]))
    bus = metrics.total("ringside_collective_bus_bandwidth_bytes_per_second")
    times = [coll["start_unix_ns"] + coll["duration_ns"] - coll["data_ready_unix_ns"] for coll in colls]
    rates = [4096e9 / time for time in times]
    assert bus == pytest.approx(statistics.fmean(rates, [coll["duration_ns"] for coll in colls]))

    for direction in ("send", "recv"):
        steps = [
            step for step in json_lines("samples", "--kind", "proxy_step") if step["direction"] == direction
        ]
        waits = metrics.find("ringside_peer_wait_seconds_total", direction=direction, peer="1")
        assert len(waits) == 3
        for labels, value in waits:
            key = f"wait_{labels['wait']}_ns"
            assert value == pytest.approx(sum(step["weight"] * step[key] for step in steps) / 1e9)

    ((labels, microseconds),) = metrics.find("nccl_collective_exec_time_microseconds")
    assert labels == {
        "version": "v5.1", "slurm_job_id": "4242", "node": "gpu-1", "gpu": "unknown", "comm_name": "dp",
        "n_nodes": "2", "nranks": "2", "collective": "AllReduce", "message_size": "4-5KB",
        "algo_proto": "RING_SIMPLE",
    }  # fmt: skip
    assert microseconds == pytest.approx(sum(times) / len(times) / 1000)
    geometric_mean = math.exp(sum(math.log(4096 / time) for time in times) / len(times))
    assert metrics.total("nccl_bus_bandwidth_gbs") == pytest.approx(geometric_mean)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ("SLURM_JOB_ID=7 TORCHELASTIC_RUN_ID=x", "7"),
        ("TORCHELASTIC_RUN_ID=pretrain", "pretrain"),
        ("TORCHELASTIC_RUN_ID=none JOB_NAME=jenkins", ""),
        ("KUBERNETES_SERVICE_HOST=k JOB_NAME=llm TORCHELASTIC_RUN_ID=x", "llm"),
        ("KUBERNETES_SERVICE_HOST=k TORCHELASTIC_RUN_ID=none HOSTNAME=llm-70-worker-12", "llm-70"),
        ("KUBERNETES_SERVICE_HOST=k HOSTNAME=llm-70-master-0", "llm-70"),
        ("RINGSIDE_JOB='mine' SLURM_JOB_ID=7", "mine"),
    ],
)
def test_job_names(variables, name):
    job("init finalize", ["env", *variables.split()])
    assert json_lines("status")[0]["job"] == name


def test_a_frozen_jobs_oldest_operation_ages_and_its_series_expire_after_its_death(agent, spawn):
    running = agent("--expire", "1s")
    process = spawn("init work hang wait")
    running.when_total("ringside_open_operations", 4)
    os.kill(process.pid, signal.SIGSTOP)
    metrics = running.when(lambda metrics: metrics.total("ringside_heartbeat_age_seconds") > 1.2)
    assert metrics.total("ringside_oldest_open_operation_age_seconds") > 1.2
    process.kill()
    metrics = running.when(lambda metrics: not metrics.total("ringside_running"))
    assert not metrics.find("ringside_oldest_open_operation_age_seconds")
    running.when(lambda metrics: not metrics.find(OPERATIONS) and not metrics.total("ringside_agent_series"))


def test_maps_that_are_corrupt_shrunk_or_newer_are_skipped_and_counted(agent, spawn):
    job("init work finalize")
    good = only_map()
    for name in ("junk", "newer", "short", "shrinks"):
        shutil.copy(good, f"run/samples-{name}")
    patch("run/samples-junk", 0, b"x" * 64)
    patch("run/samples-newer", VERSION_AT, struct.pack("I", 5))
    os.truncate("run/samples-short", 5000)
    os.symlink(good.name, "run/samples-link")
    os.mkfifo("run/samples-fifo")
    running = agent()
    os.truncate("run/samples-shrinks", SAMPLES_AT)
    metrics = running.when_total("ringside_agent_skipped_maps_total", 6)
    causes = {labels["cause"]: count for labels, count in metrics.find("ringside_agent_skipped_maps_total")}
    skipped = {cause: count for cause, count in causes.items() if count > 0}
    assert skipped == {"corrupt": 2, "newer_version": 1, "shrunk": 2, "unreadable": 1}
    assert metrics.total(OPERATIONS, kind="coll") == 100
    assert "samples-newer: skipped: written by a newer Ringside" in running.said()


def test_a_map_of_random_bytes_gives_valid_text_and_no_counter_runs_backwards(agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    job("init work finalize")
    path, noise = only_map(), random.Random(1)
    original = path.read_bytes()
    patch(path, JOB_AT, b'a"b\\c\n\xff\x1b[0m\0')
    running = agent()
    before = running.metrics()
    assert before.total(OPERATIONS, kind="coll", job_id='a"b\\c\\x0a?\\x1b[0m') == 100
    for round_number in range(1, 4):
        patch(path, TOTALS_AT, noise.randbytes(SAMPLES_AT - TOTALS_AT) if round_number < 3 else bytes(200))
        for number in range(2100 * round_number, 2100 * (round_number + 1)):
            sample = bytearray(original[SAMPLES_AT + number % 2100 * 128 :][:128])
            for _ in range(3):
                sample[noise.randrange(128)] = noise.randrange(256)
            patch(path, SAMPLES_AT + number * 128, struct.pack("Q", number + 1) + sample[8:])
        heartbeat = struct.unpack_from("q", original, 24)[0] + round_number * 10**9
        patch(path, 16, struct.pack("Qq", 2100 * (round_number + 1), heartbeat))
        recorded = before.total("ringside_recorded_seconds_total")
        after = running.when(lambda now, least=recorded: now.total("ringside_recorded_seconds_total") > least)
        values = {(name, str(labels)): value for name, labels, value in after.series}
        assert len(values) == len(after.series)
        for name, labels, value in before.series:
            if name.endswith(("_total", "_bucket", "_sum", "_count")):
                assert values[name, str(labels)] >= value
        before = after
    assert before.total("ringside_missed_samples_total") > 0
    assert json_lines("top") == []


def test_series_are_capped_and_the_exact_ones_come_first(agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    job("init work every-event finalize")
    metrics = agent("--max-series", "1000").metrics()
    served = [name for name, _, _ in metrics.series if not name.startswith(("ringside_agent", "exposer"))]
    assert 30 < len(served) <= metrics.total("ringside_agent_series") <= 1000 // 16
    assert metrics.total("ringside_agent_over_limit_samples_total") > 0
    assert metrics.total(OPERATIONS, kind="coll") == json_lines("status")[0]["totals"]["coll"]["count"]


@pytest.mark.unsanitized
def test_after_a_restart_counters_go_on_or_start_from_zero(agent, spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    process = spawn("init work wait" + " work" * 8 + " finalize")
    estimate = "ringside_collective_operations_total"
    first = agent()
    first.when_total(estimate, 100)
    first.kill()
    second = agent()
    assert second.metrics().total(estimate) == 100
    second.kill()
    proceed(process)
    metrics = agent().metrics()
    assert (metrics.total(OPERATIONS, kind="coll"), metrics.total(estimate)) == (900, 0)


def test_a_text_file_takes_the_place_of_the_server_and_goes_with_the_agent(agent):
    running = agent("--textfile", "ringside.prom", "--textfile-interval", "1s", listen=None)
    job("init work finalize")
    eventually(lambda: Metrics(Path("ringside.prom").read_text()).total(OPERATIONS, kind="coll") == 100)
    assert "serving" not in running.said()
    running.stop()
    assert not list(Path().glob("ringside.prom*"))


@pytest.mark.unsanitized
def test_where_it_listens(agent):
    first = agent(listen=" 0 ")
    address = re.fullmatch(r"http://(127\.0\.0\.1:\d+)/metrics", first.url).group(1)
    assert "Address already in use" in run(RINGSIDE, "agent", "--listen", address, code=1).stderr
    assert agent(listen="LocalHost:0").url.startswith("http://127.0.0.1:")
    for wrong in ("99999", "host", "127.0.0.1:80,81"):
        assert "is not an address" in run(RINGSIDE, "agent", "--listen", wrong, code=2).stderr
    assert "No such file" in run(RINGSIDE, "agent", "--textfile", "none/x.prom", code=1).stderr


def logged(folder="log"):
    files = sorted(Path(folder).glob("*.jsonl"))
    return [json.loads(line) for path in files for line in path.read_text().split("\n")[:-1]]


def test_the_sample_log_has_each_sample_once_across_files_and_restarts(agent, spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "10")
    options = ["--samples-dir", "log", "--samples-file-size", "64KiB", "--node", "a/b"]
    process = spawn("init work wait work finalize")
    read_until(process, "work")
    agent(*options).stop()
    assert logged()
    proceed(process)
    agent(*options).stop()
    lines = [line | {"node": "a/b", "user": logged()[0]["user"]} for line in json_lines("samples")]
    assert sorted(map(json.dumps, logged())) == sorted(map(json.dumps, lines))
    sizes = [path.stat().st_size for path in Path("log").glob("ringside-a_b-*.jsonl")]
    assert len(sizes) > 2
    assert max(sizes) <= 64 << 10

    Path("log/notes.jsonl").touch()
    job("init work finalize")
    agent(*options, "--samples-files", "2").stop()
    assert len(list(Path("log").glob("*.jsonl"))) == 3


def test_a_full_disk_costs_the_log_its_samples_and_no_more(agent, mount, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    disk = mount("disk", "-t", "tmpfs", "-o", "size=256k", "tmpfs")
    job("init work finalize")
    running = agent("--samples-dir", disk)
    metrics = running.metrics()
    assert 0 < len(logged(disk)) == 2100 - metrics.total("ringside_agent_unlogged_samples_total") < 2100
    assert running.said().count("No space left") == 1
    assert metrics.total("ringside_collective_operations_total") == 100


@pytest.mark.unsanitized
@pytest.mark.downloads
def test_the_manuals_duckdb_query(agent, monkeypatch):
    specs = ["duckdb-cli=1.5", "libduckdb=1.5", "icu=78", "openssl=3", "libstdcxx>=14", "libgcc>=14"]
    duckdb = conda_package("duckdb-1.5", *specs) / "bin/duckdb"
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "2")
    job("init work finalize")
    agent("--samples-dir", "samples").stop()
    query = re.search(r"```sql\n(.*?)```", (SOURCE / "docs/fleet.md").read_text(), re.S).group(1)
    (row,) = json.loads(run(duckdb, "-json", "-c", query).stdout)
    sends = [
        line for line in logged("samples") if line["kind"] == "proxy_step" and line["direction"] == "send"
    ]
    sent, wire = (sum(step["weight"] * step[key] for step in sends) for key in ("bytes", "wait_wire_ns"))
    assert (row["rank"], row["peer"], row["gb_per_s"]) == (0, 1, pytest.approx(sent / wire))
