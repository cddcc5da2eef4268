"""A finding's `because`, and the probes behind it."""

import os
import runpy
import sys
import time
from pathlib import Path

import pytest
from fleet import proceed, why
from map_writer import SECOND, MappedJob
from reason_runs import ReasonRun, Unavailable, build_nvml, write_files
from support import (
    BUILD,
    PLUGIN,
    RINGSIDE,
    SOURCE,
    analyze,
    eventually,
    is_built_with,
    job,
    read_until,
    run,
    traces,
)
from users import ALICE, BOB

CORE_WAIT, CORE_TAKEN, CORES = 3, 5, 33


def reasons(report):
    return [(one["kind"], one["text"]) for one in report["findings"][0]["because"]]


def play(fault, tmp_path, agent_prefix=()):
    faulty = ReasonRun(fault, 1, BUILD, tmp_path)
    faulty.agent_prefix = list(agent_prefix)
    try:
        findings = faulty.play()
    except Unavailable as cause:
        pytest.skip(str(cause))
    assert faulty.is_right(findings), findings
    assert not faulty.blames_the_unrelated(findings), findings
    return findings[0]["because"][0]["text"]


@pytest.mark.unsanitized
@pytest.mark.downloads
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("moving gc", ["the late rank's garbage collection takes"]),
        ("hog", ["proxy thread waits for a core", "the core went to sha1sum (pid"]),
        ("limit", ["stopped by its CPU limit"]),
        ("read", ["is in load_batch (python_rank.py:", "pipe_read, on /", "are in all_reduce"]),
        ("gil", ["holds the GIL, in spin_with_the_gil"]),
        ("loss", ["TCP retransmits to 127.0.0.1"]),
        ("nic errors", ["mlx5_0/1 symbol_error rose by"]),
        ("hot gpu", ["GPU runs at 1100 MHz, and its peers' 1980 MHz"]),
        ("xid", ["Xid 79 rose by 1"]),
    ],
)
def test_the_history_has_the_reason_under_real_nccl(tmp_path, fault, words):
    if fault in ("hog", "loss") and not (is_built_with("BPF_PROGRAMS") and os.geteuid() == 0):
        pytest.skip("it needs root, and a build with the BPF programs")
    text = play(fault, tmp_path)
    assert [word for word in words if word not in text] == [], text


@pytest.mark.unsanitized
@pytest.mark.downloads
def test_without_bpf_rights_the_agent_says_less_of_a_rival(tmp_path):
    no_bpf = ["setpriv", "--bounding-set=-bpf,-sys_admin,-perfmon"] * (os.geteuid() == 0)
    assert "busy on the same cores: sha1sum (pid" in play("hog", tmp_path, no_bpf)


@pytest.mark.unsanitized
def test_traces_have_ranges_and_settings_and_a_baseline_shows_what_changed(nccl, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SOURCE / "python"))
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    rank = f"{SOURCE}/tests/accuracy/python_rank.py range --steps 12 --rank"
    for folder, late, setting in (("good", 9, "4"), ("out", 1, "<b>\x1b1")):
        monkeypatch.setenv("RINGSIDE_OUTPUT_DIR", folder)
        monkeypatch.setenv("NCCL_IB_QPS_PER_CONNECTION", setting)
        nccl(f"{rank} {late}", ranks=3, program=sys.executable)
    assert traces()[0].metadata["environment"]["NCCL version"] == "2.32.3"
    report = analyze("out", "--baseline", "good")
    assert [kind for kind, _ in reasons(report)] == ["range", "environment"]
    changed = "NCCL_IB_QPS_PER_CONNECTION is <b>\\x1b1, and 4 in the baseline"
    assert changed in reasons(report)[1][1]
    assert [one["name"] for one in report["changes"] if one["table"] == "environment"] == [
        "NCCL_IB_QPS_PER_CONNECTION"
    ]
    lines = run(RINGSIDE, "analyze", "out").stdout.splitlines()
    assert lines[1].startswith("  Because rank 1's `dataloader` range takes")


def test_only_tuning_variables_are_stored(monkeypatch):
    kept = {"NCCL_ALGO": "Ring", "FI_MR_CACHE_MAX_COUNT": "0", "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    others = [
        "HF_TOKEN",
        "NCCL_API_KEY",
        "CUDA_VISIBLE_DEVICES",
        "NCCL_HOSTID",
        "NCCL_DEBUG_FILE",
        "MY_NCCL_X",
    ]
    for name, value in {**kept, **dict.fromkeys(others, "hush")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    job("init work finalize")
    (trace,) = traces()
    assert kept.items() <= trace.metadata["environment"].items()
    assert trace.metadata["environment"]["kernel"] == os.uname().release
    (path,) = Path("run").glob("samples-*")
    assert b"\nNCCL_ALGO=Ring\n" in path.read_bytes()
    assert b"hush" not in path.read_bytes() + trace.path.read_bytes()


def test_a_job_can_switch_its_probes_off(monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    for folder, off in (("on", "none"), ("off", ' "CPU, environment" ')):
        monkeypatch.setenv("RINGSIDE_OUTPUT_DIR", folder)
        monkeypatch.setenv("RINGSIDE_PROBES_OFF", off)
        job("init work-forever")
        metadata = traces()[0].metadata
        assert bool(metadata["environment"]) == bool(metadata["readings"]) == (folder == "on")
    monkeypatch.setenv("RINGSIDE_PROBES_OFF", "disk")
    assert "or any of range,gc,stack" in job("init")[1]


@pytest.mark.unsanitized
def test_python_reports_long_collections_and_loses_no_signal_to_them(monkeypatch):
    program = """
import gc, os, ringside, signal
heap = [[] for _ in range(500_000)]
gc.collect()
assert len(os.listdir("/proc/self/task")) == 1
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.002)
    for _ in range(20):
        gc.collect()
    raise AssertionError("the signal was lost")
except KeyboardInterrupt:
    pass
gc.disable()
with ringside.trace(), ringside.range("outer"):
    gc.collect(0)
    gc.collect()
"""
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", str(PLUGIN))
    run(sys.executable, "-Wignore", "-c", program, cwd=SOURCE / "python")
    assert [(one["name"], one["depth"]) for one in traces()[0].args("range")] == [
        ("garbage collection", 1),
        ("outer", 0),
    ]


def starved_job(rival_user):
    def readings(rank):
        start, end = late.start, late.end
        waits = (end - start) * (45 if rank == 1 else 1) // 100
        taken = [(CORE_TAKEN, "<miner> (pid 9)", start, end, waits, 0, rival_user)] * (rank == 1)
        return [(CORES, "", start, end, 8, 0, 0), (CORE_WAIT, "calling", start, end, waits, 1000, 0), *taken]

    late = MappedJob(time.time_ns() - 300 * SECOND, late_rank=1, readings=readings)
    return late


@pytest.mark.unsanitized
@pytest.mark.parametrize("rival_user", [ALICE, BOB])
def test_another_users_process_is_named_only_to_root(users, agent, monkeypatch, rival_user):
    shared = users.folder / "maps"
    for path in starved_job(rival_user).write(shared):
        os.chown(path, ALICE, ALICE)
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(shared))
    agent("--history-dir", users.folder / "history")
    shared.rename(users.folder / "gone")
    assert "went to <miner> (pid 9) for 45%" in reasons(why())[0][1]
    told = users.ringside(ALICE, "why").stdout
    assert ("miner" in told, "another user's process" in told) == (rival_user == ALICE, rival_user == BOB)


def test_with_no_difference_it_says_what_was_checked():
    MappedJob(time.time_ns() - 300 * SECOND, late_rank=1).write(Path("run"))
    (finding,) = why()["findings"]
    assert (finding["because"], finding["checked"]) == ([], ["environment"])
    assert finding["not_recorded"] == ["range", "gc", "cpu", "gpu"]
    assert "Checked, with no difference: environment. Not recorded: range" in finding["no_reason"]


def probe_states(metrics):
    return {labels["probe"]: labels["state"] for labels, _ in metrics.find("ringside_agent_probe_state")}


def test_each_probe_tells_its_health_and_runs_only_beside_a_job(agent, spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_PROBES_OFF", "retransmits,cpu")
    write_files(
        Path("sys"),
        {
            "class/infiniband/efa_0/ports/1/rate": "garbage",
            "class/infiniband/efa_0/hw_counters/rx_drops": "-",
        },
    )
    server = agent("--sysfs", "sys")
    idle = {"cpu": "off", "retransmits": "off", "gpu": "idle", "nic": "idle", "node": "idle", "stack": "idle"}
    assert probe_states(server.metrics()) == idle
    process = spawn("init work wait")
    server.when(
        lambda metrics: (
            probe_states(metrics) == {**idle, "gpu": "absent", "nic": "ok", "node": "ok", "stack": "ok"}
        )
    )
    assert "the gpu probe is absent" in server.said()
    process.kill()
    process.wait()
    server.when(lambda metrics: probe_states(metrics) == {**idle, "gpu": "absent"})


def test_the_agent_takes_the_stack_of_a_rank_that_its_sibling_waits_for(agent, spawn):
    server = agent("--history-dir", "history")
    processes = [spawn("init work hang-sending wait"), spawn("init-rank-1 work wait")]
    for process, action in zip(processes, ("hang-sending", "work")):
        read_until(process, action)

    def stack_reasons():
        # With its own probe off, `why` shows only what the agent has taken unasked.
        environment = os.environ | {"RINGSIDE_PROBES_OFF": "stack"}
        printed = run(RINGSIDE, "why", "--json", env=environment).stdout
        return '"checked":["stack"' in printed

    eventually(stack_reasons)
    assert server.said().count("stack probe") == 0
    assert [Path(f"/proc/{one.pid}/stat").read_text().split(") ")[1][0] for one in processes] == ["S", "S"]


@pytest.mark.unsanitized
def test_a_map_cannot_have_the_agent_read_another_users_process(users, agent, spawn, monkeypatch):
    shared = users.folder / "maps"
    shared.mkdir()
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(shared))
    monkeypatch.setenv("RINGSIDE_BPF_DIR", str(shared))
    roots = spawn("init work wait")
    read_until(roots, "work")
    (path,) = shared.glob("samples-*")
    agent_question = f"records=1000,stack={roots.pid}"
    assert len(run(RINGSIDE, "why", "--export", agent_question).stdout) > 100
    os.chown(path, ALICE, ALICE)
    assert len(run(RINGSIDE, "why", "--export", agent_question).stdout) < 40


@pytest.mark.unsanitized
@pytest.mark.downloads
@pytest.mark.parametrize("has_gpu", [True, False])
def test_the_gpu_check_tries_the_probes(spawn, monkeypatch, tmp_path, has_gpu):
    check = runpy.run_path(str(SOURCE / "scripts/gpu-check"))["check_probes"]
    try:
        build_nvml(tmp_path)
    except Unavailable as cause:
        pytest.skip(str(cause))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("NVML_STAND_IN", str(tmp_path / "gpus"))
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(tmp_path / "probes/maps"))

    def run_ranks(*_):
        process = spawn("wait init work wait")
        write_files(tmp_path, {"gpus/0/clock": 1980, "gpus/0/pids": process.pid if has_gpu else 1})
        proceed(process, "work")
        time.sleep(2)

    monkeypatch.setitem(check.__globals__, "run_ranks", run_ranks)
    assert all(check(str(RINGSIDE), tmp_path)) == has_gpu
