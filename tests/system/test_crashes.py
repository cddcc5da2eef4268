"""Why a job died or never started, with real processes under real NCCL."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from fleet import named_by, remove_maps, why, with_token
from reason_runs import Unavailable, build_nvml, write_files
from support import HERE, RINGSIDE, analyze, eventually, json_lines, run

pytestmark = pytest.mark.unsanitized
RUN = [RINGSIDE, "run", "--"]


@pytest.fixture
def failing_job(nccl):
    """Runs `fault` on rank 1 at that step, and `always` on every rank at every step."""

    def run_job(fault="pass", step=20, always="", prefix=RUN, ranks=2, gpus_per_node=1, **options):
        lines = "".join(f"    {line}\n" for line in fault.splitlines())
        Path("fault.py").write_text(f"{always}\nif rank == 1 and step == {step}:\n{lines}")
        return nccl(
            f"LD_PRELOAD=libcpugpu.so {sys.executable} -B {HERE}/failing_rank.py fault.py",
            program="env",
            prefix=prefix,
            ranks=ranks,
            gpus_per_node=gpus_per_node,
            code=None,
            **options,
        )

    return run_job


def report_once_ended(*arguments):
    """The lookout writes an exit status a moment after the job's end."""
    eventually(lambda: all(one["ending"]["gone_unix_ns"] for one in json_lines("status")))
    return why(*arguments)


def first_finding():
    done = run(RINGSIDE, "why", "--json", code=None)
    return done.returncode == 0 and next((one for one in why()["findings"] if one["kind"] == "hang"), None)


def reason_of(kind, finding):
    return next((reason for reason in finding["because"] if reason["kind"] == kind), None)


@pytest.mark.parametrize(
    ("fault", "how", "exit_reason"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "signal", {"signal": "SIGKILL", "out_of_memory": False}),
        ("ctypes.string_at(0)", "signal", {"signal": "SIGSEGV"}),
        ("os._exit(5)", "exit", {"status": 5}),
        (
            "class Slow: __del__ = lambda _, nap=time.sleep: nap(1.5)\nsys.slow = Slow(); sys.exit(3)",
            "exit",
            {"status": 3},
        ),
    ],
)
def test_the_rank_that_failed_first_is_named_where_the_launcher_ends_all(
    failing_job, fault, how, exit_reason
):
    failing_job(fault, ranks=4, gpus_per_node=2)
    report = report_once_ended()
    crash = report["findings"][0]
    assert (crash["kind"], crash["host"], crash["suspects"]) == ("crash", "node0", [1])
    assert (crash["how"], crash["victims"], report["jobs"][0]["ending"]) == (how, [0, 2, 3], "failed")
    assert exit_reason.items() <= reason_of("exit", crash).items()
    assert "hang" not in [finding["kind"] for finding in report["findings"]]
    run(RINGSIDE, "why", "--fail-on", "crash", code=3)


@pytest.mark.parametrize("hook", ["", "sys.excepthook = sys.__excepthook__"])
def test_an_exception_is_on_record_with_no_lookout_and_stays_text(failing_job, hook):
    message = "</script>\\x1b[2J \\0\\udc80 line\\nline " + "é" * 5000
    done = failing_job(f"{hook}\nraise ValueError('{message}')", prefix=())
    assert "ValueError: </script>" in done.stderr
    crash = why("--html", "page.html")["findings"][0]
    reason = reason_of("exception", crash)
    assert (crash["suspects"], crash["how"], reason["type"]) == ([1], "exception", "ValueError")
    assert reason["message"].startswith("</script>\x1b[2J  ? line line ééé")
    assert len(reason["message"].encode()) <= 700
    assert [frame.split(":")[0] for frame in reason["frames"]] == [
        "<module> (fault.py",
        "<module> (failing_rank.py",
    ]
    assert "\x1b" not in run(RINGSIDE, "why").stdout + run(RINGSIDE, "status").stdout
    assert "</script>\\" not in Path("page.html").read_text()


def test_the_probes_of_python_can_be_switched_off(failing_job, monkeypatch):
    monkeypatch.setenv("RINGSIDE_PROBES_OFF", "exception,stack")
    failing_job("assert sys.excepthook is sys.__excepthook__ or os._exit(9)\nraise ValueError('secret')")
    crash = report_once_ended()["findings"][0]
    assert (crash["how"], reason_of("exit", crash)["status"]) == ("exit", 1)
    assert not any(b"secret" in path.read_bytes() for path in Path("run").glob("samples-*"))


def test_an_exception_of_every_rank_names_no_host(failing_job):
    failing_job(always="if step == 20: import atexit; atexit.register(time.sleep, 0.5); 1 / 0")
    assert named_by(report_once_ended())[0] == ("crash", None, [0, 1])


@pytest.fixture
def small_cgroup():
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    parent = f"memory{own['memory']}" if "memory" in own else "."
    folder = Path("/sys/fs/cgroup", parent, f"ringside-test-{os.getpid()}")
    try:
        folder.mkdir()
        (folder / ("memory.limit_in_bytes" if "memory" in own else "memory.max")).write_text("300M")
    except OSError as error:
        pytest.skip(f"cannot make a cgroup with a memory limit: {error}")
    yield folder
    eventually(lambda: not (folder / "cgroup.procs").read_text())
    folder.rmdir()


def test_the_agent_records_the_kernels_oom_kill_in_its_history(failing_job, agent, small_cgroup):
    running = agent("--history-dir", "history")
    joins = f"if rank == 1 and step == -1: Path('{small_cgroup}/cgroup.procs').write_text('0')"
    failing_job("blocks = [b'x' * 2**24 for _ in range(200)]", always=joins, prefix=())
    report_once_ended()
    running.stop()
    remove_maps()
    crash = why("--history-dir", "history")["findings"][0]
    assert (crash["suspects"], crash["how"]) == ([1], "out_of_memory")


def test_an_xid_that_is_read_only_after_the_crash_is_its_reason(failing_job, agent, tmp_path):
    try:
        build_nvml(tmp_path)
    except Unavailable as cause:
        pytest.skip(str(cause))
    write_files(tmp_path, {f"gpus/{gpu}/{name}": 1 for gpu in range(2) for name in ("clock", "pids")})
    nvml = ["env", f"LD_LIBRARY_PATH={tmp_path}", f"NVML_STAND_IN={tmp_path}/gpus"]
    agent("--history-dir", "history", prefix=nvml)
    always = "if step == -1: Path(f'gpus/{rank}/pids').write_text(str(os.getpid()))\ntime.sleep(0.05)"
    fault = "Path('gpus/1/pids').write_text('1'); Path('gpus/1/xid').write_text('79'); os.abort()"
    failing_job(fault, always=always, prefix=())
    stored = ["--history-dir", "history"]
    crash = eventually(lambda: next((one for one in why(*stored)["findings"] if reason_of("gpu", one)), None))
    assert (crash["kind"], crash["suspects"]) == ("crash", [1])
    assert "Xid 79" in crash["because"][0]["text"]


def test_the_agent_records_a_signal_in_a_bpf_map_and_watch_alerts(failing_job, bpffs, agent):
    watching = agent(
        *with_token(), "--interval", "500ms", "--hosts", agent(*with_token()).address, command="watch"
    )
    failing_job("os.kill(os.getpid(), signal.SIGKILL)", prefix=())
    watching.when_total("ringside_finding", 1, kind="crash", host="node1")
    (killed,) = (one for one in json_lines("status") if one["rank"] == 1)
    assert (killed["store"], killed["ending"]["signal"]) == ("bpf", "SIGKILL")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_job_that_is_cancelled_is_no_crash(failing_job, number):
    """As scancel does, the signal goes to every rank at once."""
    fault = "pids = {int(path.stem) for path in Path().glob('*.pid')} - {os.getpid()}\n"
    fault += f"for pid in [*pids, os.getpid()]: os.kill(pid, {number})"
    failing_job(fault, always="Path(f'{os.getpid()}.pid').touch()", ranks=4, gpus_per_node=2)
    report = report_once_ended()
    assert report["jobs"][0]["ending"] == "cancelled"
    assert "crash" not in [finding["kind"] for finding in report["findings"]]


def test_each_attempt_has_its_verdict_and_the_list_has_each_jobs_ending(failing_job, monkeypatch):
    monkeypatch.setenv("RINGSIDE_JOB", "train")
    failing_job("raise MemoryError")
    failing_job()
    report = report_once_ended()
    assert [(job["attempt"], job["ending"]) for job in report["jobs"]] == [(1, "failed"), (2, "finished")]
    assert 0 < report["restarts"]["cost_ns"] == report["jobs"][1]["restart_ns"] < 60e9
    text = run(RINGSIDE, "why").stdout
    assert re.findall(r"^(Attempt \d: started|crash:|1 restart cost)", text, re.M) == [
        "Attempt 2: started",
        "Attempt 1: started",
        "crash:",
        "1 restart cost",
    ]
    monkeypatch.setenv("RINGSIDE_JOB", "other")
    failing_job("sys.exit(3)")
    listed = {job["name"]: job for job in report_once_ended()["jobs"]}
    assert (listed["train"]["ending"], listed["other"]["ending"]) == ("finished", "failed")
    assert listed["other"]["worst_finding"]["kind"] == "crash"
    assert re.search(r"other .* failed +crash: rank 1 on host node1", run(RINGSIDE, "why").stdout)


def test_a_rank_that_left_is_named_with_the_exception_that_it_handles(failing_job):
    def finding_with_exception():
        return (finding := first_finding()) and reason_of("exception", finding) and finding

    fault = "def destroy_process_group():\n    time.sleep(100)\n"
    fault += "try:\n    raise MemoryError('no room')\nfinally:\n    destroy_process_group()"
    hang = failing_job(fault, until=finding_with_exception)
    assert (hang["cause"], hang["suspects"]) == ("left", [1])
    assert reason_of("exception", hang)["message"] == "no room"


def test_a_short_timeout_with_no_abort_and_no_agent_leaves_the_hang_and_its_stack(failing_job):
    gives_up = "if step == 19 and rank == 0: import threading; threading.Timer(2.5, os.abort).start()"
    failing_job("def next_batch():\n    time.sleep(100)\nnext_batch()", always=gives_up)
    report = report_once_ended()
    hang = report["findings"][0]
    assert (hang["kind"], hang["cause"], hang["suspects"]) == ("hang", "never_joined", [1])
    assert reason_of("stack", hang)["frames"][0].startswith("next_batch (fault.py")
    assert report["jobs"][0]["ending"] == "failed"
    assert "crash" not in [finding["kind"] for finding in analyze("run")["findings"]]


def test_a_rank_that_writes_a_checkpoint_is_said_to_be_busy_with_that(failing_job):
    writes = "with open('model.pt', 'wb', 0) as file:\n    while True:\n"
    writes += "        file.seek(2**20, 1); file.write(b'x'); time.sleep(0.05)"
    hang = failing_job(writes, until=lambda: (one := first_finding()) and one["writes_checkpoint"] and one)
    assert "rank 1 on host node1 is busy writing a checkpoint" in hang["summary"]
    assert reason_of("stack", hang)["written_file"].endswith("model.pt")


def test_a_skipped_collective_shows_as_the_first_call_that_differs(failing_job):
    always = "if step == 0: others = [join('a'), join('b')]\n"
    always += (
        "if step >= 0 and (rank, step) != (1, 20): all_reduce(others[0])\nif step >= 0: all_reduce(others[1])"
    )
    hang = failing_job(always=always, ranks=3, until=first_finding)
    assert hang["suspects"] == [1]
    called, skipped = hang["diverged"]["called"], hang["diverged"]["instead_of"]
    assert (called["seq"], skipped["seq"], called["comm"] == skipped["comm"]) == (20, 20, False)


def test_a_rank_that_has_not_begun_to_connect_is_named_while_the_others_wait(failing_job):
    hang = failing_job("time.sleep(100)", step=-1, ranks=3, prefix=(), until=first_finding)
    assert (hang["cause"], hang["suspects"]) == ("never_started", [1])
    assert hang["starts"] == [
        {"ranks": [1], "stage": "loaded_nccl", "address": ""},
        {"ranks": [0, 2], "stage": "bootstrap", "address": "lo 127.0.0.1"},
    ]
    assert reason_of("stack", hang)["threads"][0]["state"] == "S"


def test_a_slow_start_that_is_moving_is_no_hang(failing_job):
    def report_while_rank_0_waits():
        return Path("loading").exists() and why("--fail-on", "hang", code=4)

    loads = "while not Path(os.environ['RENDEZVOUS_DIR'], 'world').exists(): pass\nPath('loading').touch()\n"
    report = failing_job(loads + "while True: bytearray(2**26)", step=-1, until=report_while_rank_0_waits)
    assert report["findings"] == []
    assert "still starting" in report["cannot_tell"][0]["text"]


def test_ranks_that_are_all_in_the_bootstrap_show_their_addresses_and_settings(failing_job):
    def once_all_connect():
        return (finding := first_finding()) and finding["cause"] == "connecting" and finding

    always = "if rank == 1 and not os.getenv('NCCL_NET_GDR_LEVEL'):\n"
    always += "    os.environ['NCCL_NET_GDR_LEVEL'] = 'PIX'\n"
    always += "    os.execv(sys.executable, [sys.executable, *sys.argv])\n"
    hang = failing_job(always=always + "join('too large', ranks + 1)", prefix=(), until=once_all_connect)
    assert (hang["rank"], hang["suspects"]) == (None, [])
    assert hang["starts"] == [{"ranks": [0, 1], "stage": "bootstrap", "address": "lo 127.0.0.1"}]
    assert [(one["ranks"], one["value"]) for one in hang["settings"]] == [([0], ""), ([1], "PIX")]


@pytest.mark.parametrize("recorder", ["run", "agent"])
def test_a_job_that_never_started_is_on_record_after_its_end(failing_job, agent, recorder):
    running = agent("--history-dir", "history") if recorder == "agent" else None
    gives_up = "if rank == 0: import threading; threading.Timer(4, exit_slowly).start()"
    exits = (
        "def exit_slowly():\n    until = time.time() + 1.5\n    while time.time() < until: bytearray(2**26)\n"
    )
    gives_up = f"{exits}    os._exit(1)\n{gives_up}"
    failing_job("time.sleep(100)", step=-1, always=gives_up, prefix=() if running else RUN)
    eventually(
        lambda: first_finding() and why()["jobs"][0]["ending"] == "failed" and why()["jobs"][0]["ranks"] == 2
    )
    if running:
        running.stop()
    report = why(*["--history-dir", "history"] * bool(running))
    assert [(one["cause"], one["suspects"]) for one in report["findings"]] == [("never_started", [1])]


def test_run_keeps_the_commands_pid_status_and_output_and_leaves_nothing_behind():
    def lookouts():
        return run("pgrep", "-f", f"ringside run .*{Path.cwd()}", code=None).stdout.split()

    done = run(*RUN, "sh", "-c", "echo $PPID; pgrep -P $$; exit 7", Path.cwd(), code=7)
    assert done.stdout == f"{os.getpid()}\n"
    eventually(lambda: not lookouts())
