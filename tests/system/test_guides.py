"""Runs the commands of the guides, and finds the output that they show."""

import os
import re
import shlex
import socket
import sys
from pathlib import Path

import pytest
from databases import MadeUpLedger
from support import BUILD, HERE, PLUGIN, RINGSIDE, SOURCE, Trace, run

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow]
RIG = shlex.join(
    [str(SOURCE / "tests/rig/run"), "--build", os.environ.get("RINGSIDE_RIG_BUILD") or str(BUILD / "rig")]
)
SLOW = "--bytes 256K --iters 60 --compute-us 20000 --slow-rank 2 --slow-us 25000"
MARK = "==== next command"
# Waits for at most a minute.
UNTIL = (
    'until_true() { for _ in $(seq 300); do eval "$1" >/dev/null 2>&1 && return; sleep 0.2; done; false; }'
)


@pytest.fixture(autouse=True)
def _as_a_user(nccl, monkeypatch):
    nccl("--help")  # skips if there is none
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{RINGSIDE.parent}:{os.environ['PATH']}:/usr/sbin")
    monkeypatch.setenv("SLURM_JOB_ID", "4242")
    monkeypatch.delenv("RINGSIDE_OUTPUT_DIR")


def stand_in(name, script):
    Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
    Path("bin", name).chmod(0o755)


def torchrun(workload, hosts="--gpus-per-node 1"):
    stand_in("torchrun", f'exec {RIG} --ranks "$2" {hosts} --timeout 100 -- --no-check {workload}')


def commands_of(guide):
    """Each with the lines that it is shown to print."""
    commands = []
    for block in re.findall(r"```console\n(.*?)```", (SOURCE / "docs/guides" / guide).read_text(), re.S):
        for line in block.splitlines():
            if line.startswith("$ "):
                commands.append((line[2:], []))
            elif line != "...":
                commands[-1][1].append(line)
    return commands


def without_numbers(line):
    line = line.replace(f"{Path.cwd()}/", "")
    for host in (socket.gethostname(), re.sub(r"[^\w-]", "_", socket.gethostname())):
        line = re.sub(rf"\b{re.escape(host)}\b", "node0", line)
    line = re.sub(r"\d{4}-\d\d-\d\dT[\d:]+[+-]\d{4}|\d+T\d+Z", "TIME", line)
    numbers = r"[\d.]+ (us|ms|s)\b|0x[0-9a-f]+|(?<!rank )\b\d[\d.]*"
    return " ".join(re.sub(numbers, "N", line).split())


def follow(guide, before, last="true", prefix=()):
    """`before` has what goes on between the commands, by the start of the one that follows."""
    commands = commands_of(guide)
    script = ["set -e", UNTIL, "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT"]
    for command, _ in commands:
        script += [f"{{ {text}; }} >&2" for start, text in before.items() if command.startswith(start)]
        script += [f"echo {MARK}", command]
    outputs = run(*prefix, "bash", "-c", "\n".join([*script, last])).stdout.split(MARK)[1:]
    assert len(outputs) == len(commands) > 2
    for (command, shown), output in zip(commands, outputs):
        printed = list(map(without_numbers, output.splitlines()))
        for line in shown:
            assert without_numbers(line) in printed, f"{command}\n{output}"


def test_my_job_is_slow():
    torchrun(SLOW)
    stand_in("ssh", 'shift; exec sh -c "$*"')
    follow("slow.md", {})
    assert "rank 2" in Path("report.html").read_text()


def test_my_job_hung():
    torchrun("--bytes 256K --iters 60 --compute-us 2000 --hang-rank 2 --hang-at 20")
    all_dumps = """until_true '[ "$(ls ringside-traces/dump-*.json | wc -l)" -ge 3 ]'; sleep 1"""
    follow("hung.md", {"ringside why": all_dumps, "ringside status": "kill $(jobs -p); wait"})


def test_my_job_crashed_or_never_started():
    """The first job is 4242, and the second 4243."""
    Path("4242.py").write_text("if rank == 1 and step == 20: raise RuntimeError('a bad batch')")
    Path("4243.py").write_text("if rank == 1: time.sleep(100)")
    rank = f"LD_PRELOAD=libcpugpu.so {sys.executable} -B {HERE}/failing_rank.py $SLURM_JOB_ID.py"
    stand_in("torchrun", f'exec {RIG} --ranks "$2" --gpus-per-node 1 --timeout 100 --program env -- {rank}')
    before = {
        "ringside run": "[ ! -e ran ] || export SLURM_JOB_ID=4243; touch ran",
        "ringside why --job": """until_true 'ringside why --job 4243 | grep "bootstrap.*0, 2-3"'""",
    }
    follow("crashed.md", before)


def test_trace_a_few_steps(monkeypatch):
    torchrun("--bytes 1M --iters 100000 --compute-us 5000", hosts="")
    running = """until_true '[ "$(ringside status | grep -c "last finished")" = 2 ]'"""
    follow("trace.md", {"ringside trace": running, "ringside analyze": "kill $(jobs -p); wait"})
    assert Trace("job.json").slices("coll")

    (program,) = re.findall(r"```python\n(.*?)```", (SOURCE / "docs/guides/trace.md").read_text(), re.S)
    monkeypatch.setenv("PYTHONPATH", str(SOURCE / "python"))
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", str(PLUGIN))
    monkeypatch.setenv("RINGSIDE_OUTPUT_DIR", "steps")
    run(sys.executable, "-B", "-c", "batches, train = range(110), id\n" + program)
    (path,) = Path("steps").iterdir()
    whole = [one for one in Trace(path).args("training_step") if not one.get("unfinished")]
    assert [one["training_step"] for one in whole] == [100, 101, 102]


def test_put_it_on_a_cluster(monkeypatch):
    """On a host of its own, whose changes to the system's folders and whose network end with the test."""
    stand_in(
        "own-host",
        """set -e
ip link set lo up
mount -t tmpfs tmpfs layers
for folder in etc opt usr/local/bin var/lib var/cache; do
  layer=layers/$folder
  mkdir -p $layer/upper $layer/work
  mount -t overlay overlay -o lowerdir=/$folder,upperdir=$layer/upper,workdir=$layer/work /$folder
done
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mount -t bpf bpf /sys/fs/bpf
echo "127.0.0.1 node0 node1 node2 node3" >>/etc/hosts
exec "$@"
""",
    )
    Path("layers").mkdir()
    own_host = ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "own-host"]
    if (tried := run(*own_host, "true", code=None)).returncode != 0:
        pytest.skip(f"cannot make a host of its own: {tried.stderr.splitlines()[-1]}")
    # Laid out as the portable archive, which takes minutes to build.
    run("make", "-C", BUILD, "install", f"DESTDIR={Path.cwd()}", "prefix=/ringside")
    Path("ringside/scripts").mkdir()
    run("cp", "-r", SOURCE / "scripts/deploy", "ringside/scripts")
    run(
        "tar",
        "-cf",
        f"ringside-{run(RINGSIDE, '--version').stdout.split()[1]}-linux-x86_64.tar.gz",
        "ringside",
    )
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(f"{RINGSIDE.parent}:", "/usr/local/bin:"))
    for name in ("RUN_DIR", "BPF_DIR", "AGENT_SOCKET"):
        monkeypatch.delenv(f"RINGSIDE_{name}")
    torchrun(SLOW)
    stand_in(
        "systemctl",
        """unit=/etc/systemd/system/$3.service
OPTIONS=$(cat "$(sed -n "s/^EnvironmentFile=-\\?//p" "$unit")" 2>/dev/null | sed -n "s/^OPTIONS=//p")
set -f
$(sed -n "s/^ExecStart=//p" "$unit" | sed "s/.OPTIONS/$OPTIONS/") >"$3.log" 2>&1 &""",
    )
    follow(
        "cluster.md",
        {
            "ringside doctor": "export $(tail -n 1 /etc/environment); until_true 'grep giving *agent.log'",
            "ringside doctor --watch": "until_true 'ringside doctor --watch localhost | grep ^ok..*watch'",
            "ringside why": "torchrun --nproc-per-node 4 train.py",
        },
        prefix=own_host,
    )


def test_find_the_bad_hardware(prometheus, monkeypatch):
    ledger = MadeUpLedger(prometheus, hosts=[f"gpu{number}" for number in range(100)])
    gpu = {"gpu": "GPU-5e1f", "gpu_index": 3, "gpu_pci": "0000:3b:00.0"}
    ledger.job("4242", 50, "vision", 90_000, gpus=4096, host="gpu17", **gpu)
    ledger.job("4250", 40, "speech", 30_000, gpus=2048, host="gpu17", **gpu)
    ledger.job("4251", 30, "search", 9_000, gpus=1024, kind="slow_link", host="gpu42", nic="mlx5_2/1")
    ledger.job("4260", 20, gpus=4096, clean=["gpu5"])
    for host in range(5):
        pace = 8e-11 if host == 4 else 2e-11
        ledger.add("ringside_wire_seconds_per_byte", 20, pace, job_id=4260, host=f"gpu{host}", nic="mlx5_0/1")
    ledger.write()
    monkeypatch.setenv("PROMETHEUS", prometheus)
    stand_in("sbatch", 'echo "$1" >submitted')
    follow("hardware.md", {})
    assert Path("submitted").read_text() == "--exclude=gpu17\n"


def test_every_link_of_the_manual_leads_somewhere():
    def anchors_of(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
