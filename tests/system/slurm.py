"""A real Slurm whose nodes all run on this machine, with or without accounting."""

import os
import shutil
import socket
from pathlib import Path

from fleet import need
from remote_write import free_address
from support import eventually, run


def free_port():
    return free_address().split(":")[1]


def write_settings(path, settings):
    Path(path).write_text("".join(f"{name}={value}\n" for name, value in settings))


def start_accounting(spawn, common):
    """Gives the settings for slurm.conf."""
    folder, port, database_port = Path.cwd(), free_port(), free_port()
    options = ["--no-defaults", f"--datadir={folder}/mariadb", "--user=root"]
    run(need("mariadb-install-db"), *options, "--skip-test-db")
    options += [f"--socket={folder}/mariadb.socket", f"--port={database_port}", "--bind-address=127.0.0.1"]
    spawn([need("mariadbd"), *options, "--skip-grant-tables"])
    eventually(Path("mariadb.socket").exists)
    own = {
        "DbdHost": "localhost",
        "DbdAddr": "127.0.0.1",
        "DbdPort": port,
        "CommunicationParameters": "NoInAddrAny",
        "PidFile": folder / "slurmdbd.pid",
        "StorageType": "accounting_storage/mysql",
        "StorageHost": "127.0.0.1",
        "StoragePort": database_port,
    }
    write_settings("slurmdbd.conf", (common | own).items())
    Path("slurmdbd.conf").chmod(0o600)
    spawn([need("slurmdbd"), "-D"])
    eventually(lambda: socket.socket().connect_ex(("127.0.0.1", int(port))) == 0)
    return {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": "127.0.0.1",
        "AccountingStoragePort": port,
        "AccountingStoragePass": common["AuthInfo"].removeprefix("socket="),
    }


def start_slurm(spawn, munge, nodes, accounting=False, **more):
    """SLURM_CONF must name slurm.conf in the working folder."""
    folder = Path.cwd()
    common = {"AuthType": "auth/munge", "AuthInfo": f"socket={munge}", "SlurmUser": "root"}
    settings = common | {
        "ClusterName": "test",
        "SlurmctldHost": f"{socket.gethostname().split('.')[0]}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": shutil.which("true"),
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "bf_interval=1,batch_sched_delay=0,sched_interval=1",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool-%n",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd-%n.pid",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    settings |= start_accounting(spawn, common) if accounting else {}
    host = os.uname().nodename.split(".")[0]
    lines = [
        ("NodeName", f"{node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=4")
        for node in nodes
    ]
    write_settings("slurm.conf", [*(settings | more).items(), *lines])
    spawn([need("slurmctld"), "-D"])
    for node in nodes:
        spawn([need("slurmd"), "-D", "-N", node])
    states = ["sinfo", "--noheader", "--Node", "--states=idle", "--responding", "--format=%N"]
    eventually(lambda: len(run(*states, code=None).stdout.split()) == len(nodes))
