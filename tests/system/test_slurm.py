"""The Slurm recipes and `why --job`, under a real Slurm."""

import functools
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from databases import MadeUpLedger
from fleet import named_by, why
from slurm import start_slurm
from support import BUILD, PLUGIN, RINGSIDE, SOURCE, Trace, eventually, job_command, run

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow]
DEPLOY = SOURCE / "scripts/deploy"


@pytest.fixture
def slurm(spawn, munge, tmp_path, monkeypatch):
    """slurm(nodes, ...) starts one."""
    if os.getuid() != 0:
        pytest.skip("slurmd needs root")
    monkeypatch.setenv("PATH", str(RINGSIDE.parent), prepend=":")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    yield functools.partial(start_slurm, spawn, munge)
    if Path("slurmctld.pid").exists():
        run("scancel", "--user=root", "--signal=KILL", "--full")
        run("scontrol", "shutdown")


def test_a_job_gets_the_plugin_is_found_by_its_number_and_is_traced(nccl, slurm, monkeypatch):
    nccl("--help")  # skips if there is none
    slurm([socket.gethostname().split(".")[0]], TaskProlog=DEPLOY / "slurm-task-prolog")
    monkeypatch.delenv("RINGSIDE_OUTPUT_DIR")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(PLUGIN.parent))
    rig = [
        SOURCE / "tests/rig/run",
        "--build",
        os.environ.get("RINGSIDE_RIG_BUILD") or BUILD / "rig",
        "--ranks",
        "3",
    ]
    workload = "--no-check --bytes 64K --compute-us 20000 --slow-rank 2 --slow-us 30000 --iters 2000"
    with subprocess.Popen(["srun", *map(str, rig), "--gpus-per-node", "1", "--", *workload.split()]) as srun:
        try:
            number = eventually(
                lambda: run("squeue", "--noheader", "--states=running", "--format=%i").stdout
            ).strip()
            eventually(
                lambda: (
                    run(RINGSIDE, "why", "--job", number, "--fail-on", "late_rank", code=None).returncode == 3
                )
            )
            assert (
                run(DEPLOY / "slurm-trace-job", number, "500ms").stdout.count(
                    f"/ringside-traces/{number}/trace-"
                )
                == 3
            )
            # With --exec there is no host but those that Slurm names.
            through_srun = f"srun --jobid {number} --overlap --nodelist {{host}}"
            assert named_by(why("--job", number, "--exec", through_srun)) == [("late_rank", "node2", [2])]
        finally:
            srun.terminate()
    assert all(Trace(path).slices("coll") for path in Path("ringside-traces", number).glob("trace-*.json"))


def test_the_health_check_drains_no_more_than_its_share_and_spares_a_repaired_node(
    slurm, prometheus, tmp_path
):
    ledger = MadeUpLedger(prometheus)
    for number, host in enumerate(["gpu1", "gpu2", "gpu3"] * 2 + ["gpu4"]):
        ledger.job(str(number), 30 - number, lost=100, host=f"{host}.example.org")
    ledger.write()
    check = shutil.copy(DEPLOY / "slurm-health-check", tmp_path)
    # Slurm gives it almost no environment. The second line lets the test count the checks that have ended.
    Path("health-check.env").write_text(
        f"PROMETHEUS={prometheus} MOST_PERCENT=40 STATE_DIR={tmp_path} PATH={os.environ['PATH']}\n"
        f"export SLURM_CONF={tmp_path}/slurm.conf; trap 'echo $node >>{tmp_path}/checked' EXIT\n"
    )
    # A node that undid its own drain is not checked until Slurm pings it, at a third of this timeout.
    pings = {"SlurmdTimeout": 15, "ReturnToService": 2}
    slurm([f"gpu{number}" for number in range(5)], HealthCheckProgram=check, HealthCheckInterval=1, **pings)

    def drained():
        lines = run("sinfo", "--Node", "--noheader", "--states=drain", "--format=%N %E").stdout.splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def after_more_checks():
        Path("checked").write_text("")
        eventually(lambda: len(Path("checked").read_text().split()) >= 10)
        return drained()

    eventually(lambda: len(list(Path().glob("drained-*"))) == 2)
    first = eventually(lambda: len(now := drained()) == 2 and now)
    (spared,) = {"gpu1", "gpu2", "gpu3"} - set(first)
    for node, reason in first.items():
        assert reason.startswith(f"Ringside: {node}.example.org should stay out: it was blamed in 2 jobs")
    assert after_more_checks() == first
    run("scontrol", "update", f"NodeName={','.join(first)}", "State=RESUME")
    eventually(lambda: spared in drained())
    assert list(after_more_checks()) == [spared]


@pytest.mark.beyond_ci
def test_requeued_array_and_heterogeneous_jobs_are_traced_and_found_in_a_real_slurmdbd(
    slurm, monkeypatch, tmp_path
):
    slurm([f"gpu{number}" for number in range(4)], accounting=True, MinJobAge=2)
    # Each node has maps of its own.
    Path("on").write_text(
        f'#!/bin/sh\nexport SLURMD_NODENAME=$1 RINGSIDE_RUN_DIR={tmp_path}/run-$1; shift; exec "$@"\n'
    )
    Path("ringside").write_text(f'#!/bin/sh\nexec {tmp_path}/on $SLURMD_NODENAME {RINGSIDE} "$@"\n')
    pretend_job = shlex.join(map(str, job_command("init work-forever wait")))
    Path("rank").write_text(f"#!/bin/sh\nsleep 600 | ./on $SLURMD_NODENAME {pretend_job} >>started\n")
    run("chmod", "+x", "on", "ringside", "rank")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def start(command, processes):
        Path("started").write_text("")
        output = run(*shlex.split(command)).stdout
        eventually(lambda: Path("started").read_text().count("work-forever") == processes)
        return output.strip()

    def traced(job):
        return run(DEPLOY / "slurm-trace-job", job, "200ms").stdout.count("/trace-")

    def end(job):
        run("scancel", job)
        eventually(lambda: not run("squeue", "--noheader", "--states=all").stdout)

    def found(job):
        report = why("--job", job, "--exec", "./on {host}")
        assert report["file_problems"] == []
        return sum(one["files"] for one in report["jobs"]), {one["name"] for one in report["jobs"]}

    requeued = start("sbatch --parsable --nodelist=gpu0 --wrap 'srun ./rank'", 1)
    run("scontrol", "requeuehold", requeued)
    eventually(lambda: run("squeue", "--noheader", "--states=pending").stdout)
    run("scontrol", "update", f"JobId={requeued}", "ReqNodeList=gpu1", "StartTime=now")
    start(f"scontrol release {requeued}", 1)
    end(requeued)
    assert found(requeued) == (2, {requeued})

    array = start("sbatch --parsable --array=6-7 --nodes=2 --wrap 'srun ./rank'", 4)
    number = run("squeue", "--noheader", "--format=%A", f"--jobs={array}_6").stdout.strip()
    assert number != array
    assert (traced(f"{array}_6"), found(f"{array}_6")) == (2, (2, {number}))
    end(array)
    assert [found(f"{array}_{task}") for task in (6, 7)] == [(2, {number}), (2, {array})]

    parts = start("sbatch --parsable --nodes=1 : --nodes=2 --wrap 'srun --het-group=0,1 ./rank'", 3)
    assert (traced(f"{parts}+1"), found(f"{parts}+1")) == (3, (3, {parts}))
    end(parts)
    assert found(f"{parts}+1") == found(parts) == (3, {parts})
