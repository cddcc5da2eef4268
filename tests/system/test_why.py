"""`ringside why`, with nobody tracing."""

import contextlib
import datetime
import os
import random
import shutil
import socket
import struct
import threading
import time
from pathlib import Path

import pytest
from fleet import TOKEN, named_by, patch, start_cluster, why, with_clock, with_token
from map_writer import SAMPLES_AT, SECOND, MappedJob
from remote_write import free_address
from support import RINGSIDE, eventually, read_until, run
from token_keys import server_context
from users import ALICE, BOB

LATE = [("late_rank", "gpu1", [1])]


def minutes_ago(minutes):
    return time.time_ns() - minutes * 60 * SECOND


@pytest.fixture(autouse=True)
def _as_in_a_fleet(_private_settings, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")


@pytest.mark.unsanitized
def test_it_says_who_since_when_the_cost_and_what_to_do_with_no_agent(nccl):
    began = time.time_ns()
    nccl(
        "--bytes 256K --iters 30 --compute-us 20000 --slow-rank 6 --slow-us 30000",
        ranks=8,
        gpus_per_node=4,
        nics=True,
    )
    lines = run(RINGSIDE, "why", "--html", "page.html", "--fail-on", "Late_Rank", code=3).stdout.splitlines()
    assert lines[0].startswith("late_rank: rank 6 on host node1 ")
    assert "% of the run" in lines[0]
    assert (lines[1].split()[0], lines[2].split()[0]) == ("Since", "Check")
    assert "rank 6 on host node1" in Path("page.html").read_text()
    (finding,) = why()["findings"]
    assert began < finding["from_unix_ns"] < finding["to_unix_ns"] < time.time_ns()
    assert not Path("out").exists()


@pytest.mark.unsanitized
def test_stops_in_the_gaps_of_a_busy_job_are_named(nccl, mount, monkeypatch):
    small = mount("shm", "-t", "tmpfs", "-o", "size=64m", "tmpfs")
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(small / "ringside"))
    stops = "--slow-rank 3 --slow-us 400000 --once --fault-from 300 --fault-every 150"
    nccl(f"--no-check --bytes 64K --compute-us 1000 --iters 800 {stops}", ranks=4, gpus_per_node=2)
    report = why()
    assert named_by(report) == [("stall", "node1", [3])]
    (finding,) = report["findings"]
    assert report["jobs"][0]["summarized_ns"] < finding["cost_ns"] / finding["cost_share"] - 0.4 * SECOND
    assert report["jobs"][0]["coverage"]["unrecorded"] == []


@pytest.mark.unsanitized
def test_a_late_caller_is_named_in_a_single_tree_of_two_hosts(nccl, monkeypatch):
    monkeypatch.setenv("NCCL_ALGO", "Ring;allreduce:Tree")
    nccl("--bytes 4K --iters 30 --compute-us 10000 --slow-rank 3 --slow-us 20000", ranks=4, gpus_per_node=2)
    assert named_by(why()) == [("late_rank", "node1", [3])]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("fault", "suspects"),
    [
        ("--hang-rank 2 --hang-at 4", [2]),
        ("--op mixed --slow-rank 2 --slow-gpu --slow-us 1000000000 --fault-from 4", [2, 3]),
    ],
)
def test_a_hang_is_named_while_it_lasts_and_after_the_job_is_killed(nccl, fault, suspects):
    def is_hung():
        done = run(RINGSIDE, "why", "--from", "1h", "--fail-on", "hang", code=None)
        return (
            done.returncode == 3
            and any(
                one["cost_ns"] > 3 * SECOND and one["seq"] >= 3
                for one in why()["findings"]
                if one["kind"] == "hang"
            )
            and why()
        )

    running = nccl(
        f"--no-check --bytes 64K --iters 8 {fault}", ranks=4, gpus_per_node=2, nics=True, until=is_hung
    )
    assert named_by(running)[0] == named_by(why())[0] == ("hang", "node1", suspects)


def test_a_hang_that_an_abort_ended_is_still_named(spawn):
    waiting = spawn("init work hang-sending wait finalize")
    read_until(waiting, "hang-sending")
    read_until(spawn("init-rank-1 work wait"), "work")
    eventually(lambda: why()["findings"])
    waiting.communicate("\n")
    assert [(one["kind"], one["cause"], one["rank"]) for one in why()["findings"]] == [
        ("hang", "never_joined", 1)
    ]


def test_a_later_hang_does_not_hide_an_earlier_slowdown():
    mapped = MappedJob(
        minutes_ago(30), steps=400, late_rank=1, late_steps=range(100, 140), hangs_for=600 * SECOND
    )
    mapped.write(Path("run"))
    assert [finding["kind"] for finding in why()["findings"]] == ["hang", "late_rank"]
    assert named_by(why("--to", mapped.end // SECOND - 5)) == LATE


def test_a_host_whose_records_begin_late_does_not_blind_the_rest():
    mapped = MappedJob(minutes_ago(30), steps=400, hosts=4, late_rank=1, late_steps=range(100, 140))
    mapped.write(Path("run"))
    mapped.first_kept_step = 300
    mapped.write(Path("run"), host=3)
    report = why()
    assert named_by(report) == LATE
    assert "rank 3 is late" in report["cannot_tell"][0]["text"]


def test_several_jobs_are_listed_and_one_is_chosen_by_name_or_time():
    name = "<b>'x' \x1b[31m"
    MappedJob(minutes_ago(30), name=name, late_rank=1).write(Path("run"))
    MappedJob(minutes_ago(10), name="").write(Path("run"))
    assert [(job["name"], job["processes"], job["running"]) for job in why()["jobs"]] == [
        ("", 3, False),
        (name, 3, False),
    ]
    listing = run(RINGSIDE, "why").stdout
    assert "\x1b" not in listing
    assert "add --job" in listing
    assert named_by(why("--job", name)) == named_by(why("--to", "20m")) == LATE
    assert "all_clear" in why("--job", "-")
    assert "need one job" in run(RINGSIDE, "why", "--fail-on", "any", code=1).stderr
    assert "no record of job 'other'" in run(RINGSIDE, "why", "--job", "other", code=1).stderr
    assert "at that time" in run(RINGSIDE, "why", "--from", "5m", code=1).stderr


def test_hosts_are_asked_with_the_token_and_those_that_are_silent_are_named(agent):
    addresses = start_cluster(agent, MappedJob(minutes_ago(5), late_rank=1))
    ports = ",".join(address.split(":")[1] for address in addresses)
    Path("saved-on-windows").write_bytes(b"\xef\xbb\xbf " + TOKEN.encode() + b"\r\n")
    closed = free_address()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        stuck = f"127.0.0.1:{mute.getsockname()[1]}"
        hosts = f"LocalHost:[{ports}], {closed} {stuck},{addresses[0]}"
        report = why(
            "--job", "train", "--hosts", hosts, "--token-file", "saved-on-windows", "--timeout", "3s"
        )
    assert named_by(report) == LATE
    assert report["jobs"][0]["ranks"] == 3
    assert [problem["path"] for problem in report["file_problems"]] == [closed, stuck]
    assert f"{closed}, {stuck}" in report["cannot_tell"][0]["text"]


def test_a_host_that_died_is_named_for_the_hang(agent):
    addresses = start_cluster(agent, MappedJob(minutes_ago(5), hangs_for=60 * SECOND), hosts=(0, 2))
    dead = "127.0.0.7:" + free_address().split(":")[1]
    report = why("--hosts", ",".join([*addresses, dead]), *with_token())
    assert named_by(report) == [("hang", "127.0.0.7", [1])]
    assert "no answer comes from host 127.0.0.7" in report["findings"][0]["summary"]


def test_exec_needs_no_token_and_no_agent(monkeypatch):
    job = MappedJob(minutes_ago(5), name="a b;'c", late_rank=1)
    for host in range(3):
        job.write(Path(f"gpu0{host}"), host)
    # As ssh does, it greets, and gives the words to a shell again.
    Path("ssh").write_text(
        '#!/bin/sh\ncd "$1" || exit; shift; echo Welcome; RINGSIDE_RUN_DIR=$PWD sh -c "$*"\n'
    )
    Path("ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{RINGSIDE.parent}:{os.environ['PATH']}")
    report = why("--job", "a b;'c", "--hosts", "gpu[00-03]", "--exec", "./ssh {host}")
    assert named_by(report) == LATE
    assert [(one["path"], "cd" in one["cause"]) for one in report["file_problems"]] == [("gpu03", True)]
    for command, cause in (
        ("sleep 100;", "no answer within"),
        ("yes --", "too large"),
        ("true", "not Ringside's"),
    ):
        failed = run(RINGSIDE, "why", "--hosts", "a", "--exec", command, "--timeout", "2s", code=1)
        assert cause in failed.stderr


@pytest.mark.parametrize(
    "hosts", ["gpu[1-", "gpu[3-1]", "gpu[]", "a;b", "$(id)", "a[0-99999]", "[0-999][0-999]", ","]
)
def test_a_wrong_list_of_hosts_is_refused(hosts):
    assert "--hosts" in run(RINGSIDE, "why", "--hosts", hosts, code=2).stderr


@pytest.mark.unsanitized
def test_on_the_local_socket_a_user_sees_only_their_own_jobs(users, agent, monkeypatch):
    shared = users.folder / "maps"
    for user, name, age in ((ALICE, "hers", 5), (BOB, "his", 6)):
        for path in MappedJob(minutes_ago(age), name=name, late_rank=1).write(shared):
            os.chown(path, user, user)
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(shared))
    agent("--history-dir", users.folder / "history")
    shutil.rmtree(shared)
    assert users.ringside(ALICE, "why").stdout.startswith("late_rank: rank 1")
    assert "no record of job 'hers'" in users.ringside(BOB, "why", "--job", "hers", code=1).stderr
    as_her = f"records=1000,user={ALICE},job={b'hers'.hex()}"
    assert (
        len(users.ringside(BOB, "why", "--export", as_her).stdout)
        < 40
        < len(users.ringside(ALICE, "why", "--export", as_her).stdout)
    )
    assert (
        "cannot be read"
        in users.ringside(BOB, "why", "--history-dir", users.folder / "history", code=1).stderr
    )
    assert [job["name"] for job in why()["jobs"]] == ["hers", "his"]


@contextlib.contextmanager
def host_that_sends(body, repeats=1):
    def serve():
        with contextlib.suppress(OSError), tls.wrap_socket(listener.accept()[0], True) as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            for _ in range(repeats):
                connection.sendall(body)
            connection.unwrap()

    tls = server_context(TOKEN)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_hosts_that_are_broken_spoil_no_verdict(agent):
    def answer(snapshot):
        return b"RINGSIDE-ANSWER-1\nS" + struct.pack("I", len(snapshot)) + snapshot + b"E\0\0\0\0"

    claims_a_terabyte = b"\x28\xb5\x2f\xfd\xe0" + struct.pack("Q", 1 << 40) + bytes(3)
    causes = {
        "not Ringside's": (b"<html>", 1),
        "cut short": (answer(b"abc")[:-6], 1),
        "damaged": (answer(b"abc"), 1),
        "too many": (answer(claims_a_terabyte), 1),
        "too large": (bytes(1 << 20), 10**6),
    }
    addresses = start_cluster(agent, MappedJob(minutes_ago(5), late_rank=1))
    with contextlib.ExitStack() as stack:
        addresses += [stack.enter_context(host_that_sends(*sent)) for sent in causes.values()]
        report = why("--job", "train", "--hosts", ",".join(addresses), *with_token())
    assert named_by(report) == LATE
    assert len(report["file_problems"]) == len(causes)
    assert all(cause in problem["cause"] for cause, problem in zip(causes, report["file_problems"]))


@pytest.mark.one_thread
@pytest.mark.parametrize("seed", range(3))
def test_summaries_that_hold_anything_crash_nothing(agent, seed):
    pick = random.Random(seed)
    for path in MappedJob(minutes_ago(5), hosts=2, gpus=2, steps=200).write(Path("run")):
        for _ in range(1500):
            wild = pick.choice(
                [b"\xff" * 8, b"\xff" * 7 + b"\x7f", bytes(8), pick.randbytes(8), bytes([pick.randrange(40)])]
            )
            place = pick.randrange(8, 153, 8) if len(wild) == 8 else pick.randrange(96, 160)
            patch(path, SAMPLES_AT + 128 + 16 + 160 * pick.randrange(600) + place, wild)
    agent("--history-dir", "history")
    assert why("--html", "page.html")["jobs"]
    run(RINGSIDE, "analyze", "run")


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("now", "given", "meant"),
    [
        ("2026-10-25T01:40Z", "1792887000", "2026-10-25T00:10Z"),
        ("2026-10-25T01:40Z", "1792890600", "2026-10-25T01:10Z"),
        ("2026-10-25T01:40Z", "02:10", "2026-10-25T01:10Z"),
        ("2026-10-25T01:40Z", "02:50", "2026-10-25T00:50Z"),
        ("2026-10-25T10:00Z", "23:00", "2026-10-24T21:00Z"),
        ("2026-03-29T10:00Z", "23:00", "2026-03-28T22:00Z"),
        ("2026-10-25T10:00Z", "23:00Z", "2026-10-24T23:00Z"),
    ],
)
def test_times_around_a_change_of_daylight_saving(monkeypatch, now, given, meant):
    def seconds(text):
        return int(datetime.datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp())

    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    clock = with_clock(seconds(now) - time.time())
    asked = ["--hosts", "a", "--from", given, "--exec", "echo >question"]
    run(*clock, RINGSIDE, "why", *asked, code=1)
    assert Path("question").read_text().split()[-1].split(",")[0] == f"from={seconds(meant) * SECOND}"


@pytest.mark.parametrize(
    ("question", "cause"), [("0,1,0,,", "no parameter '0'"), ("records=many", "'records' is malformed")]
)
def test_a_question_that_is_not_understood_is_refused(question, cause):
    assert cause in run(RINGSIDE, "why", "--export", question, code=1).stderr
