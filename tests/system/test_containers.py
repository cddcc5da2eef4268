"""Jobs in containers and pods, and on hosts that clean /dev/shm under them."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from fleet import TOKEN, proceed
from support import PLUGIN, RINGSIDE, SOURCE, eventually, job, job_command, json_lines, read_until, run
from users import ALICE, BOB, own_shm

DEPLOY = SOURCE / "scripts/deploy"


@pytest.mark.one_thread
def test_containers_that_all_see_uid_0_get_a_run_folder_each(users, spawn, monkeypatch):
    holder = spawn([*own_shm(), "sh", "-c", "echo ready 0; exec cat"])
    read_until(holder, "ready")
    host = ["nsenter", f"--target={holder.pid}", "--mount"]
    monkeypatch.delenv("RINGSIDE_RUN_DIR")

    def as_root_of(user):
        return [*host, *users.prefix(user, "/dev/shm/ringside-UID"), "unshare", "--map-root-user"]

    if run(*as_root_of(ALICE), "true", code=None).returncode != 0:
        pytest.skip("users cannot make user namespaces here")
    for user in (ALICE, BOB):
        read_until(
            spawn(
                [*as_root_of(user), users.folder / "job", users.folder / PLUGIN.name, "init", "work", "wait"]
            ),
            "work",
        )
    assert run(*host, "ls", "/dev/shm").stdout.split() == [f"ringside-{ALICE}", f"ringside-{BOB}"]
    assert len(run(*host, RINGSIDE, "set", "--json").stdout.splitlines()) == 2
    assert len(run(*as_root_of(BOB), users.folder / "ringside", "status", "--json").stdout.splitlines()) == 1


def test_a_map_and_a_socket_that_are_deleted_come_back_and_nothing_counts_twice(spawn, agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    running = agent()
    process = spawn("init work wait work wait")
    running.when_total("ringside_collective_duration_seconds_count", 100)
    for _ in range(2):
        shutil.move("run", "deleted")
        shutil.rmtree("deleted")
        eventually(lambda: len(list(Path().glob("run/[cs]*"))) == 2)
    proceed(process, "work")
    metrics = running.when_total("ringside_operations_total", 200, kind="coll")
    eventually(lambda: running.metrics().total("ringside_collective_duration_seconds_count") >= 200)
    assert running.metrics().total("ringside_collective_duration_seconds_count") == 200
    assert metrics.total("ringside_running") == 1
    assert [result["pid"] for result in json_lines("set")] == [process.pid]
    assert Path(f"/proc/{process.pid}/maps").read_text().count("/samples-") == 1


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("pod", "subdomain", "name"),
    [("llm-7-workers-1-12", "llm-7", "llm-7"), ("llm-workers-3", "llm", "child")],
    ids=["in a JobSet", "in an indexed Job"],
)
def test_a_job_set_is_one_job(pod, subdomain, name):
    Path("hosts").write_text(
        f"127.0.0.1\tlocalhost\n10.0.0.7\t{pod}.{subdomain}.team.svc.cluster.local\t{pod}\n"
    )
    in_pod = ["unshare", "--mount", "sh", "-c", 'mount --bind hosts /etc/hosts && exec "$@"', "sh"]
    if run(*in_pod, "true", code=None).returncode != 0:
        pytest.skip("cannot mount")
    job(
        "init finalize",
        [*in_pod, "env", "KUBERNETES_SERVICE_HOST=k", f"HOSTNAME={pod}", "JOB_NAME=child", "JOBSET_NAME="],
    )
    assert json_lines("status")[0]["job"] == name


@pytest.mark.unsanitized
def test_the_baseline_pod_asks_for_no_rights_and_its_agent_needs_none(agent, spawn, monkeypatch):
    text = (DEPLOY / "baseline-pod.yaml").read_text()
    pod = yaml.safe_load(text)["spec"]
    for forbidden in (
        "hostPath",
        "hostPID",
        "hostIPC",
        "hostNetwork",
        "hostPort",
        "privileged",
        "capabilities",
    ):
        assert forbidden not in json.dumps(pod)
    (sidecar,) = pod["initContainers"]
    monkeypatch.setenv("RINGSIDE_AGENT_SOCKET", "off")
    no_rights = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    Path("etc/ringside").mkdir(parents=True)
    Path("etc/ringside/token").write_text(TOKEN)
    running = agent(*(word.lstrip("/") for word in sidecar["command"][4:]), prefix=no_rights)
    spawn([*no_rights, *job_command("init work wait")])
    running.when_total("ringside_operations_total", 100, kind="coll")


@pytest.mark.unsanitized
def test_the_prolog_cannot_fail():
    prolog = DEPLOY / "slurm-task-prolog"
    assert run("env", "-i", prolog).stdout.count("export ") == 2
    run("sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec env -i "$0" >&-', prolog)
    run("sh", "-c", 'exec "$0" >/dev/full', prolog)
    assert "LD_PRELOAD" not in run("env", "-i", "SLURM_SUBMIT_DIR=/a\nexport LD_PRELOAD=b", prolog).stdout


@pytest.mark.unsanitized
def test_enroots_files_put_the_plugin_and_the_prolog_where_a_task_looks():
    lines = (DEPLOY / "enroot.fstab").read_text().splitlines()
    mounts = [line.split() for line in lines if line and not line.startswith("#")]
    assert all(len(mount) == 6 and {"nofail", "ro"} <= set(mount[3].split(",")) for mount in mounts)
    targets = {mount[1] for mount in mounts}
    loader = run("sh", "-c", 'exec "$(ldd /bin/sh | grep -o "/lib[^ ]*ld-linux[^ ]*")" --help').stdout
    searched = [line.split()[0] for line in loader.splitlines() if "(system search path)" in line]
    assert targets & {f"{folder}/{PLUGIN.name}" for folder in searched}
    prolog = (DEPLOY / "slurm-task-prolog").read_text()
    assert prolog.split("TaskProlog=")[1].split()[0] in targets


@pytest.mark.unsanitized
@pytest.mark.parametrize("version", ["2.26.5", "2.32.3"])
def test_under_enroots_mounts_nccl_loads_ringside_unless_the_user_has_chosen(nccl, monkeypatch, version):
    lines = (DEPLOY / "enroot.fstab").read_text().splitlines()
    targets = [line.split()[1] for line in lines if line.startswith("/opt/ringside/lib/")]
    script = [
        "mount -t tmpfs tmpfs layer && mkdir layer/upper layer/work",
        "mount -t overlay overlay -o lowerdir=/usr,upperdir=layer/upper,workdir=layer/work /usr",
        *(f'mkdir -p {Path(path).parent} && touch {path} && mount --bind "$0" {path}' for path in targets),
        'exec "$@"',
    ]
    Path("layer").mkdir()
    container = ["unshare", "--mount", "sh", "-c", " && ".join(script), PLUGIN]
    if run(*container, "true", code=None).returncode != 0:
        pytest.skip("cannot mount an overlay")
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", "libnccl-profiler-inspector.so")
    nccl("--iters 1 --bytes 1K", version, plugin=None, prefix=container)
    assert json_lines("status") == []
    monkeypatch.delenv("NCCL_PROFILER_PLUGIN")
    nccl("--iters 1 --bytes 1K", version, plugin=None, prefix=container)
    assert len(json_lines("status")) == 2
