"""The libfabric hook, under real libfabric."""

import collections
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from support import (
    BUILD,
    RINGSIDE,
    Trace,
    analyze,
    conda_package,
    eventually,
    json_lines,
    rewrite,
    run,
    traces,
)

pytestmark = pytest.mark.usefixtures("hook")
USER = BUILD / "test-bin/fabric-user"
ROUNDS = 50


@pytest.fixture(
    params=["system", pytest.param("2.6", marks=[pytest.mark.unsanitized, pytest.mark.downloads])]
)
def libfabric(request, monkeypatch):
    """The system's library, or conda-forge's in its place."""
    if request.param == "system":
        return
    folder = conda_package("libfabric-2.6", "libfabric1=2.6", "libnl", "rdma-core", "libgcc>=14") / "lib"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    assert str(folder) in run("ldd", USER).stdout


def use(scenario, provider="tcp", queue_format="tagged"):
    """Returns the calls that the program says it made, its FI_EAGAINs, and the args of its slices."""
    shutil.rmtree("out", ignore_errors=True)
    done = run(USER, scenario, provider, queue_format, env=os.environ | {"RINGSIDE_TRACE": "1"})
    *made, (_, refusals) = [(name, int(number)) for name, number in map(str.split, done.stdout.splitlines())]
    (trace,) = traces()
    assert trace.metadata["dropped_events"] == 0
    return sorted(made), refusals, trace.args("fabric")


def calls(slices):
    return sorted((one["name"], one["bytes"]) for one in slices)


def is_listening(port):
    return f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


def ping_pong(*options, ringside=RINGSIDE):
    if not shutil.which("fi_pingpong"):
        pytest.skip("fi_pingpong is not installed")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    command = [
        ringside,
        "run",
        "--trace",
        "--fabric",
        "--",
        "fi_pingpong",
        "-c",
        "-I",
        ROUNDS,
        "-S",
        4096,
        *options,
    ]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("FI_")}
    server = subprocess.Popen([*map(str, command), "-B", str(port)], env=plain, stdout=subprocess.DEVNULL)
    try:
        eventually(lambda: is_listening(port) or server.poll() is not None)
        run(*command, "-P", port, "127.0.0.1", env=plain, timeout=60)
        assert server.wait(60) == 0
    finally:
        server.kill()
    return traces()


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "options",
    ["-p tcp -e msg -d lo", "-p tcp -e rdm -d lo", "-p tcp -e rdm -m tagged -d lo", "-p shm -e rdm"],
)
def test_the_unchanged_fi_pingpong(libfabric, perfetto, options):
    both = ping_pong(*options.split())
    assert len(both) == 2
    for trace in both:
        whole = [one for one in trace.args("fabric") if one["bytes"] == 4096 or one.get("size_unknown")]
        count = collections.Counter(one["direction"] for one in whole)
        # Its queues give no sizes, and its last message, which is short, ends the run.
        assert (count["send"], count["recv"]) == (ROUNDS, ROUNDS + 1)
        assert trace.metadata["dropped_events"] == 0
    perfetto(both[0])
    assert [rail["errors"] for rail in analyze("out")["jobs"][0]["rails"]] == [0, 0]


@pytest.mark.unsanitized
def test_an_installed_hook_finds_the_plugin(tmp_path):
    run("make", "-C", BUILD, "install", f"DESTDIR={tmp_path}/stage", "prefix=/opt/r")
    assert all(
        trace.slices("fabric")
        for trace in ping_pong("-p", "shm", "-e", "rdm", ringside="stage/opt/r/bin/ringside")
    )
    assert (
        "stage/opt/r/lib/libfabric/../libnccl"
        in run("ldd", "stage/opt/r/lib/libfabric/libringside-fi.so").stdout
    )


@pytest.mark.parametrize("provider", ["tcp", "shm"])
def test_every_form_of_message_is_one_slice(libfabric, provider):
    made, refusals, slices = use("messages", provider)
    assert calls(slices) == made
    assert len({name for name, _ in made}) == 18
    assert sum(one.get("retries", 0) for one in slices) == refusals
    assert refusals > 0  # the first send must wait for its connection
    assert all((one["duration_source"] == "enqueue_only") == ("inject" in one["name"]) for one in slices)
    assert {(one["direction"], one["endpoint"]) for one in slices} == {("send", 1), ("recv", 2)}
    assert not any(one.get("unfinished") or one.get("partial") for one in slices)


@pytest.mark.parametrize("provider", ["tcp", "shm"])
def test_reads_and_writes(libfabric, provider):
    made, _, slices = use("rma", provider)
    assert calls(one for one in slices if one["name"] != "remote write") == made
    assert len(made) == len(slices) - 2 == 9
    assert all(
        (one["direction"] == "send") == ("fi_" in one["name"] and "write" in one["name"]) for one in slices
    )


@pytest.mark.parametrize("queue_format", ["unspec", "context", "msg", "data"])
def test_a_queue_that_gives_no_sizes_is_not_guessed_at(queue_format):
    made, _, slices = use("messages", queue_format=queue_format)
    if queue_format in ("unspec", "context"):
        made = sorted((name, 0 if "recv" in name else size) for name, size in made)
        assert all(
            one["size_unknown"] and one["posted_bytes"] == 100 for one in slices if "recv" in one["name"]
        )
    assert calls(slices) == made
    assert not any(one.get("unfinished") for one in slices)


def test_errors_are_kept_whatever_the_weight(libfabric, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1000000")
    made, _, slices = use("errors")
    assert calls(slices) == made
    outcomes = {
        one["posted_bytes"]: (one.get("error"), one.get("failed"), one.get("unfinished"))
        for one in slices
        if one["bytes"] == 0
    }
    cancelled, truncated = 125, 265
    assert outcomes == {50: (cancelled, None, True), 10: (truncated, True, None), 60: (None, None, True)}
    # One that took long may be drawn too.
    (sample,) = (one for one in json_lines("samples") if one.get("failed"))
    assert (sample["call"], sample["weight"], sample["nic"]) == ("fi_recv", 1, "lo")
    assert analyze("out")["jobs"][0]["rails"][0]["errors"] == 1


def test_a_send_that_asks_for_no_completion_has_no_duration(libfabric):
    made, _, slices = use("selective")
    assert calls(slices) == made
    assert [
        one["duration_source"]
        for one in sorted(slices, key=lambda one: one["bytes"])
        if one["name"] == "fi_sendmsg"
    ] == ["enqueue_only", "fabric"]


@pytest.mark.parametrize(
    ("scenario", "provider"), [("many", "tcp"), ("threads", "tcp"), ("contexts", "sockets")]
)
def test_shared_buffers_contexts_and_endpoints(libfabric, scenario, provider):
    made, _, slices = use(scenario, provider)
    assert calls(slices) == made
    assert sum(one.get("unfinished", False) for one in slices) == (scenario == "many")


def test_the_hook_named_twice_counts_once(monkeypatch):
    monkeypatch.setenv("FI_HOOK", "ringside;ringside")
    made, _, slices = use("messages")
    assert calls(slices) == made


@pytest.mark.one_thread
def test_rails_of_other_jobs_are_not_compared(monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    for name in ("a", "b", "a"):
        monkeypatch.setenv("RINGSIDE_JOB", name)
        run(USER, "messages", "tcp", "tagged")
    assert [(job["name"], len(job["rails"])) for job in analyze("out")["jobs"]] == [("a", 2), ("b", 1)]


@pytest.mark.one_thread
def test_rails_are_labelled_and_compared(monkeypatch, perfetto, agent):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    monkeypatch.setenv("NIC_NAME", 'efa"0\\')
    made, _, _ = use("messages")
    (trace,) = traces()
    perfetto(trace)
    tracks = {event["args"]["name"] for event in trace.events if event["name"] == "thread_name"}
    assert tracks == {'efa"0\\ (400 Gb/s) send', 'efa"0\\ (400 Gb/s) recv'}
    sent = sum(size for name, size in made if "recv" not in name)
    metrics = agent().when_total("ringside_fabric_bytes_total", sent, nic='efa"0\\', direction="send")
    assert (
        metrics.total("ringside_fabric_operations_total")
        == metrics.total("ringside_operations_total", kind="fabric")
        == 24
    )

    def with_two_more_rails(whole):
        for nic, factor in (("like", 1), ("slow", 3)):
            whole["traceEvents"] += [
                one | {"dur": one["dur"] * factor, "args": one["args"] | {"nic": nic}}
                for one in trace.slices("fabric")
            ]

    run(RINGSIDE, "merge", "out", "-o", "merged.json")
    assert len(Trace("merged.json").slices("fabric")) == 24
    rewrite(trace.path, with_two_more_rails)
    rails = analyze("out")["jobs"][0]["rails"]
    assert [rail["slowness"] for rail in rails] == pytest.approx([3, 1, 1], rel=0.01)
    assert (rails[0]["nic"], rails[0]["sent_bytes"], rails[0]["link_mbps"]) == ("slow", sent, 400000)
    assert "slow of pid" in run(RINGSIDE, "analyze", "out").stdout
    Path("samples.jsonl").write_text("\n".join(map(json.dumps, json_lines("samples"))))
    (rail,) = analyze("samples.jsonl")["jobs"][0]["rails"]
    assert (rail["nic"], rail["operations"], rail["sent_bytes"]) == ('efa"0\\', 24, sent)


@pytest.mark.parametrize("version", ["2.32.3", pytest.param("2.27.3", marks=pytest.mark.unsanitized)])
def test_real_nccl_steps_own_their_posts(nccl, monkeypatch, perfetto, version):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    nccl("--op mixed --iters 2", version)
    assert len(traces()) == 2
    for trace in traces():

        def identities(category, direction, trace=trace):
            keys = ("seq", "channel", "peer", "step", "bytes")
            return sorted((direction(one), *(one[key] for key in keys)) for one in trace.args(category))

        steps = identities("proxy_step", lambda one: one["name"].split()[0])
        assert identities("fabric", lambda one: one["direction"]) == steps
        assert len(steps) > 50
    perfetto(trace)
    assert sorted(rail["rank"] for rail in analyze("out")["jobs"][0]["rails"]) == [0, 1]
