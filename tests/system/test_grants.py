"""Jobs of other users, with no BPF rights, beside an agent that runs as root."""

import contextlib
import json
import os
import re
import signal
import socket
import struct
import tempfile
from pathlib import Path

import pytest
from fleet import proceed
from support import (
    JOB_EXIT_CODE,
    RINGSIDE,
    SOURCE,
    Trace,
    eventually,
    json_lines,
    read_until,
    run,
)
from users import ALICE, BOB, ask, connect_as, own_shm

OPERATIONS = "ringside_operations_total"
REQUESTS = "ringside_agent_map_requests_total"


def as_the_unit_runs_it():
    unit = (SOURCE / "scripts/deploy/ringside-agent.service").read_text()
    kept = re.search(r"CapabilityBoundingSet=(.*)", unit).group(1).lower().replace("cap_", "+").split()
    return ["setpriv", "--no-new-privs", f"--bounding-set=-all,{','.join(kept)}"]


def test_a_job_runs_through_the_agents_absence_death_and_restart(users, agent):
    process = users.job(ALICE, "init work wait work wait work finalize")
    read_until(process, "work")
    first = agent(prefix=as_the_unit_runs_it())
    first.when_total("ringside_collective_operations_total", 100, user=str(ALICE))
    first.kill()
    proceed(process, "work")
    second = agent()
    second.when_total(OPERATIONS, 200, kind="coll")
    os.kill(second.process.pid, signal.SIGSTOP)
    assert proceed(process) == JOB_EXIT_CODE
    assert users.job(ALICE, "init work finalize").wait() == JOB_EXIT_CODE
    os.kill(second.process.pid, signal.SIGCONT)

    second.when_total("ringside_collective_operations_total", 300)
    (status,) = json_lines("status")
    assert (status["store"], status["state"], status["totals"]["coll"]["count"]) == ("bpf", "exited", 300)
    own = users.ringside(ALICE, "samples", "--json", "--pid", process.pid).stdout
    assert list(map(json.loads, own.splitlines())) == json_lines("samples")


def test_a_job_in_its_own_namespaces_gets_a_map_and_can_be_traced_from_the_host(users, agent):
    running = agent()
    container = own_shm("--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--net")
    users.job(ALICE, "init work-forever wait", container, run_dir="/dev/shm/ringside-UID")
    metrics = running.when(lambda metrics: metrics.total(OPERATIONS, kind="coll") > 0)
    ((labels, is_running),) = metrics.find("ringside_running")
    assert (labels["user"], labels["process"].split("-")[0], is_running) == (str(ALICE), "1", 1)
    (result,) = json_lines("trace", "--duration", "200ms")
    assert Path(f"/proc/{result['pid']}").stat().st_uid == ALICE
    assert Trace(result["path"]).slices("coll")
    assert len(json_lines("dump", "--pid", result["pid"])) == 1


@pytest.mark.unsanitized
def test_root_finds_every_users_file_and_socket_and_counts_a_process_once(users, agent, spawn, monkeypatch):
    holder = spawn([*own_shm(), "sh", "-c", "echo ready 0; exec cat"])
    read_until(holder, "ready")
    inside = ["nsenter", f"--target={holder.pid}", "--mount"]
    monkeypatch.delenv("RINGSIDE_RUN_DIR")
    running = agent(prefix=[*inside, *as_the_unit_runs_it()])
    for user, outer in ((ALICE, []), (BOB, ["env", "RINGSIDE_AGENT_SOCKET=off"])):
        users.job(user, "init work wait", [*inside, *outer], run_dir="/dev/shm/ringside-UID")
    running.when_total("ringside_agent_maps", 3)
    metrics = running.when_total("ringside_collective_operations_total", 200)
    assert [metrics.total(OPERATIONS, kind="coll", user=str(user)) for user in (ALICE, BOB)] == [100, 100]
    statuses = run(*inside, RINGSIDE, "status", "--json").stdout.splitlines()
    assert sorted(json.loads(status)["store"] for status in statuses) == ["bpf", "file"]
    assert run(*inside, RINGSIDE, "set").stdout.count("recording") == 2


@pytest.mark.unsanitized
def test_one_user_can_neither_read_nor_spoil_nor_trigger_anothers(users, agent):
    running = agent()
    shared = users.folder / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    process = users.job(ALICE, "init work wait", run_dir=shared)
    running.when_total(OPERATIONS, 100, kind="coll")
    (pin,) = (users.folder / "bpffs").rglob("samples-*")
    (file,) = shared.glob("samples-*")
    for path in (pin, file):
        assert "Permission denied" in users.ringside(BOB, "samples", path, code=1).stderr
        run(*users.prefix(BOB), "rm", "-f", path, code=1)
    for command in (["trace"], ["dump"], ["set", "--pause"]):
        assert "Permission denied" in users.ringside(BOB, *command, code=1, run_dir=shared).stderr
    assert "recording" in users.ringside(ALICE, "set", run_dir=shared).stdout

    # Bob claims to be her process, and gets a blank map under his own name.
    claim = struct.pack("Q", 4) + file.read_bytes()[40:224]
    with connect_as(BOB) as connection:
        connection.send(claim)
        (granted,) = socket.recv_fds(connection, 256, 1)[1]
    os.close(granted)
    metrics = running.when(lambda metrics: metrics.find(OPERATIONS, user=str(BOB)))
    assert [metrics.total(OPERATIONS, kind="coll", user=str(user)) for user in (ALICE, BOB)] == [100, 0]
    assert proceed(process) == JOB_EXIT_CODE


def test_a_quota_holds_for_each_user_across_restarts_and_for_maps_that_are_only_held(users, agent):
    first = agent("--maps-per-user", "2")
    for _ in range(3):
        read_until(users.job(ALICE, "init wait"), "init")
    first.when(lambda metrics: metrics.total(REQUESTS, result="refused") > 0)
    first.kill()
    second = agent("--maps-per-user", "2")
    assert ask(ALICE, 1) == ("this user has reached the limit of 2 maps (--maps-per-user)", [])
    assert len(json_lines("status")) == 2

    held = [ask(BOB, start)[1][0] for start in (1, 2)]
    for pin in (users.folder / f"bpffs/ringside/user-{BOB}").iterdir():
        pin.unlink()
    second.when_total("ringside_agent_maps", 2)
    assert "limit" in ask(BOB, 3)[0]
    for descriptor in held:
        os.close(descriptor)
    os.close(eventually(lambda: ask(BOB, 3)[1])[0])


def test_callers_that_say_nothing_or_nonsense_hold_up_nobody(users, agent):
    running = agent()
    for version in (3, 5):
        assert f"of version 4, not {version}" in ask(BOB, 1, version=version)[0]
    with contextlib.ExitStack() as silent:
        for _ in range(40):
            silent.enter_context(connect_as(BOB))
        refusal, (granted,) = ask(ALICE, 1)
        os.close(granted)
    assert refusal == ""
    assert "another agent answers" in agent().said()
    running.when_total(REQUESTS, 1, result="granted")


def test_a_job_takes_nothing_but_a_bpf_map_from_an_agent(spawn, capfd):
    Path("agent").mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, tempfile.TemporaryFile() as empty:
        listener.bind("agent/socket")
        listener.listen()
        process = spawn("init wait work finalize")
        with listener.accept()[0] as connection:
            connection.recv(4096)
            socket.send_fds(connection, [bytes(256)], [empty.fileno()])
        listener.accept()[0].close()  # it asks again, so it has judged the first answer
    assert proceed(process) == JOB_EXIT_CODE
    assert "not a BPF map" in capfd.readouterr().err
