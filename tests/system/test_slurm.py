"""The Slurm recipes and `why --job`, under a real Slurm of one node."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from fleet import free_address, named_by, need, why
from support import BUILD, PLUGIN, RINGSIDE, SOURCE, Trace, eventually, run

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow]
DEPLOY = SOURCE / "scripts/deploy"


@pytest.fixture
def _slurm(spawn, tmp_path, monkeypatch):
    if os.getuid() != 0:
        pytest.skip("slurmd needs root")
    monkeypatch.setenv("PATH", f"{RINGSIDE.parent}:{os.environ['PATH']}:/usr/sbin")
    host = socket.gethostname().split(".")[0]
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_address().split(":")[1],
        "SlurmdPort": free_address().split(":")[1],
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "AuthType": "auth/munge",
        "AuthInfo": f"socket={tmp_path}/munge.socket",
        "SlurmUser": "root",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": shutil.which("true"),
        "SlurmdParameters": "config_overrides",
        "TaskProlog": DEPLOY / "slurm-task-prolog",
        "StateSaveLocation": tmp_path / "state",
        "SlurmdSpoolDir": tmp_path / "spool",
        "SlurmctldPidFile": tmp_path / "slurmctld.pid",
        "SlurmdPidFile": tmp_path / "slurmd.pid",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=4",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    Path("slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    Path("munge.key").write_bytes(os.urandom(64))
    Path("munge.key").chmod(0o600)
    files = [
        f"--{option}={tmp_path}/munge.{name}"
        for option, name in (
            ("socket", "socket"),
            ("key-file", "key"),
            ("pid-file", "pid"),
            ("seed-file", "seed"),
        )
    ]
    spawn([need("munged"), "--foreground", "--force", *files])
    eventually(Path("munge.socket").exists)
    for daemon in ("slurmctld", "slurmd"):
        spawn([need(daemon), "-D"])
    eventually(lambda: run("sinfo", "--noheader", "--format=%T", code=None).stdout.strip() == "idle")
    yield
    run("scancel", "--user=root", "--signal=KILL", "--full")
    run("scontrol", "shutdown")


@pytest.mark.usefixtures("_slurm")
def test_a_job_gets_the_plugin_is_found_by_its_number_and_is_traced(nccl, monkeypatch):
    nccl("--help")  # skips if there is none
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
