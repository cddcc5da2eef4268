"""`ringside top` and `ringside doctor`."""

import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

import pytest
from map_writer import MappedJob
from support import PLUGIN, RINGSIDE, conda_package, eventually, job_command, json_lines, run


def test_top_in_a_terminal_puts_what_is_stuck_first(spawn, monkeypatch, tmp_path):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    monkeypatch.setenv("JOB_COMM_NAME", "\x1b[2Jdp")
    for rank, actions in enumerate(["init work wait", "init hang wait"]):
        spawn(["env", f"RANK={rank}", "RINGSIDE_JOB=llm", *job_command(actions)])
    stuck, healthy = eventually(lambda: len(rows := json_lines("top")) == 2 and rows[0]["stuck"] and rows)
    assert (stuck["rank"], stuck["stuck"]) == (1, "AllReduce #0 waits for wire, peer 1")
    colls = json_lines("samples", "--kind", "coll")
    assert healthy["operations_per_second"] * healthy["seconds"] == pytest.approx(100)
    assert healthy["sent_gbs"] * healthy["seconds"] * 1e9 == pytest.approx(800 * 4096)
    assert healthy["mean_ns"] == pytest.approx(sum(coll["duration_ns"] for coll in colls) / 100)
    rates = [4096 / (one["start_unix_ns"] + one["duration_ns"] - one["data_ready_unix_ns"]) for one in colls]
    assert healthy["busbw_gbs"] == pytest.approx(
        statistics.fmean(rates, [one["duration_ns"] for one in colls])
    )
    assert sum(healthy["wait_shares"].values()) == pytest.approx(1)
    spawn(
        [
            "env",
            "RANK=16383",
            f"RINGSIDE_JOB={'é' * 35}",
            "JOB_COMM_NAME=" + "\x1b" * 20,
            *job_command("init wait"),
        ]
    )
    shown = eventually(lambda: "16383" in (text := run(RINGSIDE, "top").stdout) and text)
    assert "\x1b" not in shown
    assert max(map(len, shown.splitlines())) <= 80
    assert shown.splitlines()[1].endswith(" PID")

    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    tmux = ["tmux", "-f", "/dev/null", "-S", "tmux"]
    run(*tmux, "new-session", "-d", "-x", 80, "-y", 4, f"'{RINGSIDE}' top; echo ended with $?; cat")

    def screen_with(text):
        return eventually(
            lambda: text in (shown := run(*tmux, "capture-pane", "-p").stdout) and shown.splitlines()
        )

    try:
        lines = screen_with("STUCK")
        assert lines[1].startswith("JOB")
        assert lines[2].split()[:3] == ["llm", "1", "\\x1b[2Jd"]
        run(*tmux, "send-keys", "Down")
        screen_with("llm            0")
        run(*tmux, "send-keys", "q")
        screen_with("ended with 0")
    finally:
        run(*tmux, "kill-server")


def doctor(*arguments, code, prefix=()):
    lines = run(*prefix, RINGSIDE, "doctor", "--json", *arguments, code=code).stdout.splitlines()
    checks = {check["check"]: check for check in map(json.loads, lines)}
    assert all((check["status"] == "ok") == (check["mend"] is None) for check in checks.values())
    return checks


def failed(checks):
    return [name for name, check in checks.items() if check["status"] == "fail"]


@pytest.mark.unsanitized
@pytest.mark.downloads
def test_doctor_shows_why_the_jobs_python_cannot_load_the_plugin():
    assert doctor("--python", sys.executable, code=None)["python"]["status"] == "ok"
    old = conda_package("libstdcxx-7", "libstdcxx-ng=7.5", "libgcc-ng=7.5")
    Path("python").write_text(f'#!/bin/sh\nLD_LIBRARY_PATH="{old}/lib" exec "{sys.executable}" "$@"\n')
    Path("python").chmod(0o755)
    check = doctor("--python", "./python", code=1)["python"]
    assert check["status"] == "fail"
    assert "GLIBCXX_3.4" in check["found"]
    assert "No such file" in doctor("--python", "./absent", code=1)["python"]["found"]


@pytest.mark.unsanitized
def test_doctors_mends_mend(monkeypatch):
    checks = doctor(code=1)
    if checks["loader"]["status"] == "ok":
        pytest.skip("the plugin is installed on this host")
    assert failed(checks) == ["loader", "plugin_name"]
    monkeypatch.setenv("LD_LIBRARY_PATH", checks["loader"]["mend"].split("add ")[1].split(" to ")[0])
    monkeypatch.setenv(*checks["plugin_name"]["mend"].split()[1].rstrip(",").split("="))
    assert failed(doctor(code=0)) == []
    assert not os.listdir()

    monkeypatch.setenv("RINGSIDE_OUTPUT_DIR", "/dev/null/x")
    monkeypatch.setenv("RINGSIDE_TRACE", "maybe")
    assert failed(doctor("--nccl", PLUGIN, code=1)) == ["settings", "nccl", "output_dir"]
    assert "mend: set RINGSIDE_OUTPUT_DIR" in run(RINGSIDE, "doctor", code=1).stdout


@pytest.mark.unsanitized
def test_doctor_on_bpf_rights_and_a_small_shm(bpffs, mount, agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(mount("shm", "-t", "tmpfs", "-o", "size=64m", "tmpfs")))
    checks = doctor(code=None)
    assert (checks["bpf"]["status"], checks["run_dir"]["status"]) == ("ok", "warn")
    no_rights = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    assert "CAP_BPF" in doctor(code=None, prefix=no_rights)["bpf"]["found"]
    agent()
    assert "the agent gives maps" in doctor(code=None, prefix=no_rights)["bpf"]["found"]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("version", "name", "loads"),
    [
        ("2.26.5", "ringside", True),
        ("2.27.3", PLUGIN, False),
        ("2.32.3", PLUGIN, True),
        ("2.32.3", "ringside.so", False),
    ],
)
def test_doctor_knows_which_names_real_nccl_takes(nccl, nccl_prefix, monkeypatch, version, name, loads):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(PLUGIN.parent))
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", str(name))
    nccl("--iters 1 --bytes 1K", version, plugin=None)
    assert bool(json_lines("status")) == loads
    checks = doctor("--nccl", nccl_prefix(version) / "lib/libnccl.so.2", code=0 if loads else 1)
    assert checks["nccl"]["found"].startswith(version)
    assert failed(checks) == ([] if loads else ["plugin_name"])


@pytest.mark.unsanitized
def test_doctor_on_an_agent_that_gives_no_maps_and_on_its_history(agent, mount):
    def states():
        checks = doctor(code=None)
        return [checks[name]["status"] for name in ("agent", "history")], checks

    assert states()[0] == ["warn", "warn"]
    assert "no agent answers" in states()[1]["bpf"]["found"]
    disk = mount("disk", "-t", "tmpfs", "-o", "size=8m", "tmpfs")
    running = agent("--history-dir", disk, "--history-size", "4MiB")
    assert states()[0] == ["ok", "ok"]
    assert "the agent gives no maps" in states()[1]["bpf"]["found"]
    running.stop()
    agent("--history-dir", disk)
    assert "no room for 1" in states()[1]["history"]["found"]
    run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4096", code=1)
    MappedJob(time.time_ns() - 10**12, steps=4000).write(Path("run"))
    eventually(lambda: states()[0] == ["ok", "fail"])


@pytest.mark.unsanitized
def test_doctor_on_the_token_and_on_watch(agent):
    def check(name, *arguments):
        found = doctor(*arguments, code=None)[name]
        return found["status"], found["found"]

    for name in ("token", "other"):
        Path(name).write_text(name * 8)
        Path(name).chmod(0o600)
    running = agent("--token-file", "token")
    assert check("token")[0] == "ok"
    assert check("token", "--token-file", "other")[0] == check("token", "--token-file", "none")[0] == "fail"
    assert check("watch")[0] == "warn"
    watching = agent("--token-file", "token", "--hosts", running.address, command="watch")
    watching.when(lambda metrics: metrics.total("ringside_watch_rounds_total"))
    assert check("watch")[0] == check("watch", "--watch", watching.address)[0] == "ok"
    assert "cannot prove" in check("watch", "--watch", watching.address, "--token-file", "other")[1]
    assert "not `ringside watch`" in check("watch", "--watch", running.address)[1]
    Path("token").chmod(0o644)
    assert "every user" in check("token")[1]
