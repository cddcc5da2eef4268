"""Root's commands and agent, among the files of users who mean harm."""

import contextlib
import json
import mmap
import os
import socket
import struct
from pathlib import Path

import pytest
from fleet import CAPACITY_AT, CPU_AT, HEARTBEAT_AT, PID_AT, SAMPLES_AT, patch, proceed
from support import JOB_EXIT_CODE, RINGSIDE, analyze, eventually, job, json_lines, read_until, run, simulate
from users import ALICE, BOB, CAROL, ask, own_shm

pytestmark = pytest.mark.one_thread
DEFAULT = "/dev/shm/ringside-UID"
OPERATIONS = "ringside_operations_total"
OUTPUTS = pytest.mark.parametrize(
    "command", [["merge", "job", "-o"], ["analyze", "job", "--html"]], ids=["merge", "html"]
)


@pytest.fixture
def bobs_folder(users):
    """It is not sticky, so the kernel would follow his links."""
    users.shell(BOB, 'mkdir "$1"', users.folder / "bob")
    return users.folder / "bob"


@pytest.fixture
def host(spawn, monkeypatch):
    """The prefix that runs a command on a host with a /dev/shm of its own, and default run folders."""
    holder = spawn([*own_shm(), "sh", "-c", "echo ready 0; exec cat"])
    read_until(holder, "ready")
    monkeypatch.delenv("RINGSIDE_RUN_DIR")
    return ["nsenter", f"--target={holder.pid}", "--mount"]


@contextlib.contextmanager
def listening_as(user, path):
    """The socket's file is root's, and the kernel says that `user` listens."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(path))
        os.seteuid(user)
        try:
            listener.listen()
        finally:
            os.seteuid(0)
        listener.settimeout(60)
        yield listener


@OUTPUTS
def test_an_output_is_not_written_through_a_link_at_its_name_or_its_drafts(users, bobs_folder, command):
    simulate()
    Path("precious").write_text("mine")
    output = bobs_folder / "result"
    # The shell keeps its pid when it becomes the command.
    plant = f'setpriv --reuid={BOB} ln -s "$PWD/precious" "$0.$$.draft" && exec "$@"'
    users.shell(BOB, 'ln -s "$1" "$2"', Path("precious").resolve(), output)
    assert "is a link, which is replaced" in run("sh", "-c", plant, output, RINGSIDE, *command, output).stderr
    assert Path("precious").read_text() == "mine"
    assert not output.is_symlink()
    assert output.stat().st_size > 10_000
    assert [path.is_symlink() for path in bobs_folder.glob("*.draft")] == [True]

    output.unlink()
    users.shell(BOB, 'ln -s "$1" "$2"', Path("absent").resolve(), output)
    run(RINGSIDE, *command, output)
    assert not Path("absent").exists()

    output.unlink()
    users.shell(BOB, 'mkfifo "$1"', output)
    assert "another user's pipe" in run(RINGSIDE, *command, output, code=1).stderr


@OUTPUTS
def test_an_output_can_be_a_descriptor_or_ones_own_pipe(command):
    simulate()
    end = "]}\n" if command[0] == "merge" else "</html>"
    for name in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"):
        assert end in run(RINGSIDE, *command, name).stdout
    os.mkfifo("pipe")
    assert end in run("sh", "-c", 'cat pipe & "$@" >/dev/null; wait', "sh", RINGSIDE, *command, "pipe").stdout


def test_the_agents_text_file_is_not_written_through_a_link(users, bobs_folder, agent):
    Path("precious").write_text("mine")
    users.shell(BOB, 'ln -s "$1" "$2"', Path("precious").resolve(), bobs_folder / "x.prom")
    agent("--textfile", bobs_folder / "x.prom", listen=None)
    assert "ringside_agent_maps" in (bobs_folder / "x.prom").read_text()
    assert Path("precious").read_text() == "mine"


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        ("mkdir -m 777 ringside-0", f"belongs to uid {BOB}"),
        ("mkdir -m 777 x; ln -s x ringside-0", "it is a link"),
    ],
)
def test_a_run_folder_that_another_user_made_is_used_by_nobody(users, host, plant, cause):
    users.shell(BOB, f"cd /dev/shm; {plant}", outer=host)
    read_until(users.job(BOB, "init work wait", host, run_dir="/dev/shm/ringside-0"), "work")
    no_bpf = ["env", "RINGSIDE_BPF_DIR=/nowhere"]
    assert cause in job("init work finalize", [*host, *no_bpf])[1]
    assert run(*host, "sh", "-c", "stat -c %u /dev/shm/ringside-0/*").stdout.split() == [str(BOB)] * 2
    for command in ("status", "samples", "set"):
        done = run(*host, RINGSIDE, command, code=1)
        assert done.stdout == ""
        assert cause in done.stderr
    assert cause in run(*host, RINGSIDE, "doctor", code=1).stdout


def test_a_run_folder_that_others_can_write_in_is_skipped_until_its_users_job_closes_it(users, host):
    folder = f"/dev/shm/ringside-{ALICE}"
    users.shell(ALICE, f"mkdir -m 777 {folder}", outer=host)
    assert users.job(BOB, "init finalize", host, run_dir=folder).wait() == JOB_EXIT_CODE
    assert "other users can write in it" in run(*host, RINGSIDE, "status", code=1).stderr

    process = users.job(ALICE, "init work wait", host, run_dir=DEFAULT)
    read_until(process, "work")
    done = run(*host, RINGSIDE, "status", "--json", code=1)
    assert [json.loads(line)["pid"] for line in done.stdout.splitlines()] == [process.pid]
    assert "it is not its folder's owner's" in done.stderr


def test_a_containers_link_does_not_lead_root_to_a_socket_of_the_host(users, agent):
    running = agent()
    container = own_shm("--pid", "--fork", "--kill-child", "--mount-proc")
    users.job(BOB, "init work wait", container, run_dir=DEFAULT)
    running.when_total(OPERATIONS, 100, kind="coll")
    (result,) = json_lines("set")
    inner = Path(f"/proc/{result['pid']}/root/dev/shm/ringside-{BOB}")
    (name,) = (path.name for path in inner.glob("control-*"))

    Path("decoy").mkdir(mode=0o700)
    os.chown("decoy", BOB, BOB)
    inner.rename(inner.with_name("aside"))
    inner.symlink_to(Path("decoy").resolve())
    with listening_as(BOB, f"decoy/{name}") as listener:
        assert "no running process" in run(RINGSIDE, "set", "--timeout", "1s", code=1).stderr
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.usefixtures("users")
@pytest.mark.parametrize("lie", ["user", "pid"])
def test_nothing_is_asked_of_a_socket_that_is_not_that_of_its_process(lie):
    Path("run").mkdir()
    user, pid = (BOB, os.getpid()) if lie == "user" else (0, 1)
    with listening_as(user, f"run/control-{pid}-0-0x0-1") as listener:
        assert f"held by pid {os.getpid()} of uid {user}" in run(RINGSIDE, "dump", code=1).stderr
        with listener.accept()[0] as connection:
            assert connection.recv(8192) == b""


def test_a_job_obeys_no_other_user_though_its_socket_is_open_to_all(users):
    read_until(users.job(ALICE, "init wait"), "init")
    folder = users.folder / f"run-{ALICE}"
    (path,) = eventually(lambda: list(folder.glob("control-*")))
    for opened in (folder, path):
        opened.chmod(0o777)
    answers = []
    for user in (BOB, ALICE):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            os.seteuid(user)
            try:
                connection.connect(str(path))
            finally:
                os.seteuid(0)
            with contextlib.suppress(ConnectionError):
                connection.send(struct.pack("I", 3))
                answers += [user] * bool(connection.recv(8192))
    assert answers == [ALICE]


def test_a_map_cannot_hide_another_users_by_claiming_its_process(users, agent, host):
    running = agent(prefix=host)
    no_agent = [*host, "env", "RINGSIDE_AGENT_SOCKET=off"]
    users.job(ALICE, "init work hang wait", no_agent, run_dir=DEFAULT)
    running.when_total("ringside_open_operations", 4)
    inside = Path(f"/proc/{host[1].split('=')[1]}/root/dev/shm")
    (hers,) = inside.glob("*/samples-*")

    # Bob gets a map for her process, and makes it look in use and newer than hers.
    (granted,) = ask(BOB, 0, process=hers.read_bytes()[40:224])[1]
    with mmap.mmap(granted, 4096) as memory:
        struct.pack_into("q", memory, HEARTBEAT_AT, 2**61)
        struct.pack_into("Q", memory, CPU_AT, 1)
    os.close(granted)

    statuses = [json.loads(line) for line in run(*host, RINGSIDE, "status", "--json").stdout.splitlines()]
    assert sorted(status["open_count"] for status in statuses) == [0, 4]
    assert len(run(*host, RINGSIDE, "samples", "--json", "--kind", "coll").stdout.splitlines()) == 100
    report = analyze(hers, os.environ["RINGSIDE_BPF_DIR"])
    assert report["file_problems"] == []
    assert "AllReduce" in [row["function"] for one in report["jobs"] for row in one["operations"]]


def test_maps_in_a_folder_that_only_looks_granted_are_their_owners(users, agent, bobs_folder, monkeypatch):
    assert users.job(BOB, "init work finalize", run_dir=bobs_folder / f"user-{ALICE}").wait() == JOB_EXIT_CODE
    monkeypatch.setenv("RINGSIDE_BPF_DIR", str(bobs_folder))
    assert [labels["user"] for labels, _ in agent().metrics().find("ringside_running")] == [str(BOB)]

    os.chown(users.folder / "bpffs", BOB, BOB)
    monkeypatch.setenv("RINGSIDE_BPF_DIR", str(users.folder / "bpffs"))
    assert "is another user's" in agent().said()


def test_granted_maps_are_bounded_for_all_users_and_the_dead_give_way(users, agent):
    running = agent("--max-maps", "2")
    first, _ = (users.job(user, "init work wait") for user in (ALICE, BOB))
    running.when_total(OPERATIONS, 200, kind="coll")
    assert ask(CAROL, 1) == ("this host has reached the limit of 2 maps (--max-maps)", [])
    assert proceed(first) == JOB_EXIT_CODE
    users.job(CAROL, "init work wait")
    running.when_total(OPERATIONS, 100, kind="coll", user=str(CAROL))
    assert sorted(path.parent.name for path in (users.folder / "bpffs").rglob("samples-*")) == [
        f"user-{BOB}",
        f"user-{CAROL}",
    ]


def test_one_user_cannot_push_anothers_samples_out_of_the_log(users, agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(users.folder))
    options = ["--samples-dir", "log", "--samples-file-size", "64KiB", "--samples-files", "4"]
    rarely = ["env", "RINGSIDE_SAMPLE_WEIGHT=100"]
    assert users.job(ALICE, "init work finalize", rarely, run_dir=users.folder).wait() == JOB_EXIT_CODE
    hers = len(json_lines("samples"))
    for _ in range(2):  # the second agent has only the files to go by
        assert users.job(BOB, "init work finalize", run_dir=users.folder).wait() == JOB_EXIT_CODE
        agent(*options).stop()
        files = list(Path("log").glob("*.jsonl"))
        logged = [json.loads(line)["user"] for path in files for line in path.read_text().splitlines()]
        assert len(files) == 4
        assert logged.count(str(ALICE)) == hers > 0
        assert 0 < logged.count(str(BOB)) < 2100


def test_a_users_ended_processes_give_their_series_to_the_living(users, agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(users.folder))
    for user in (ALICE, BOB):
        assert users.job(user, "init finalize", run_dir=users.folder).wait() == JOB_EXIT_CODE
    (hers,) = (path for path in users.folder.glob("samples-*") if path.stat().st_uid == ALICE)
    ended = bytearray(hers.read_bytes()[: SAMPLES_AT + 4096])
    struct.pack_into("I", ended, CAPACITY_AT, 1)
    (ancient := users.folder / "samples-ancient").write_bytes(ended)
    patch(ancient, HEARTBEAT_AT, bytes(8))
    running = agent("--max-series", "16000")
    eventually(lambda: not ancient.exists())  # the agent will not tidy again for a minute

    # Her share is 8,000 series, and each process takes 35. Only 256 of a user's maps are open at once.
    for first in range(10**6, 10**6 + 300, 100):
        for pid in range(first, first + 100):
            struct.pack_into("i", ended, PID_AT, pid)
            (draft := users.folder / "draft").write_bytes(ended)
            os.chown(draft, ALICE, ALICE)
            draft.rename(users.folder / f"samples-{pid}-short")
        running.when(lambda metrics, last=first + 99: f'process="{last}-' in metrics.text)
        for path in users.folder.glob("samples-*-short"):
            path.unlink()

    users.job(ALICE, "init work wait", ["env", "RINGSIDE_AGENT_SOCKET=off"], run_dir=users.folder)
    metrics = running.when_total("ringside_collective_operations_total", 100, user=str(ALICE))
    assert metrics.total("ringside_agent_over_limit_processes") == 0
    assert metrics.total("ringside_agent_over_limit_samples_total") == 0
    assert 223 < len(metrics.find("ringside_running", user=str(ALICE))) < 236
    assert len(metrics.find("ringside_running", user=str(BOB))) == 1
