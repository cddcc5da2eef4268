"""The portable archive and its wheel, used away from the checkout."""

import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from fleet import need
from support import BUILD, SOURCE, conda_package, eventually, job_command, run, traces

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow, pytest.mark.beyond_ci]
PLUGIN = "lib/libnccl-profiler-ringside.so"
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util)\.so|ld-linux")


@pytest.fixture(scope="module")
def made():
    """The archive and the wheel."""
    done = run(SOURCE / "scripts/make-portable", BUILD, code=None, timeout=3600)
    if done.returncode == 3:
        pytest.skip(done.stderr.strip().splitlines()[-1])
    assert done.returncode == 0, done.stderr[-6000:]
    return [Path(line) for line in done.stdout.splitlines()]


@pytest.fixture
def root(made):
    with tarfile.open(made[0]) as archive:
        archive.extractall("moved here")
    return next(Path("moved here").iterdir()).resolve()


def test_it_is_small_stripped_and_needs_only_glibc_2_28(made, root):
    assert made[0].stat().st_size < 15e6
    files = [path for path in root.rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]
    assert len(files) > 10
    for path in files:
        described = run("readelf", "--wide", "--dynamic", "--version-info", "--sections", path).stdout
        assert max((int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", described)), default=0) <= 28, path
        assert ".symtab" not in described
        for name in re.findall(r"NEEDED.*\[(.*)]", described):
            assert GLIBC.match(name) or list(root.rglob(name)), (path, name)
        assert str(Path.home() / ".cache").encode() not in path.read_bytes(), path
    exported = run("nm", "-D", "--defined-only", root / PLUGIN).stdout.split()[2::3]
    assert all(name.startswith(("ringside_", "ncclProfiler_")) for name in exported)
    assert "ringside_fabric_provider" in exported


def test_it_loads_where_an_old_cpp_runtime_refuses_the_usual_build(root, monkeypatch):
    old = conda_package("libstdcxx-7", "libstdcxx-ng=7.5", "libgcc-ng=7.5") / "lib/libstdc++.so.6"
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL); ctypes.CDLL(sys.argv[2])"
    assert (
        "GLIBCXX"
        in run(sys.executable, "-c", script, old, BUILD / ".libs" / Path(PLUGIN).name, code=1).stderr
    )
    # An error inside the plugin is an exception, which its own runtime must catch.
    script += """
import ringside
try:
    ringside.dump("/dev/null/x")
except ringside.RingsideError:
    with ringside.trace("trace.json"), ringside.range("work"):
        pass
"""
    monkeypatch.setenv("PYTHONPATH", str(root / "python"))
    run(sys.executable, "-c", script, old, root / PLUGIN)
    assert "work" in {event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}


def test_it_runs_on_glibc_2_28_itself(root, monkeypatch):
    tools = conda_package("portable-tools-12")  # which the build has installed
    glibc = tools / "x86_64-conda-linux-gnu/sysroot/lib64"
    on_old_glibc = [glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", glibc]
    monkeypatch.setenv("PYTHONPATH", str(root / "python"))
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", str(root / PLUGIN))
    script = """
import os, ringside
with ringside.trace("trace.json.gz"), ringside.range("work"):
    print(os.confstr("CS_GNU_LIBC_VERSION"))
"""
    assert run(*on_old_glibc, tools / "bin/python", "-B", "-c", script).stdout == "glibc 2.28\n"
    run(*on_old_glibc, root / "bin/ringside", "merge", "trace.json.gz", "-o", "merged.json")
    assert '"work"' in Path("merged.json").read_text()


def test_it_traces_real_nccl_into_a_bpf_map_with_every_part_in(root, nccl, bpffs, hook, monkeypatch):
    Path("libbpf.so.1").write_text("found first, and not loadable")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{Path.cwd()}:{os.environ['LD_LIBRARY_PATH']}")
    for name in ("FI_HOOK", "FI_PROVIDER_PATH"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("RINGSIDE_NVTX", "per_dev")
    monkeypatch.setenv("RINGSIDE_EVENTS", "proxy_step,cupti")
    command = root / "bin/ringside"
    warnings = nccl("--iters 3", plugin=None, prefix=[command, "run", "--trace", "--fabric", "--"]).stderr
    assert "built without" not in warnings
    assert [(len(trace.slices("coll")), bool(trace.slices("fabric"))) for trace in traces()] == [
        (3, True)
    ] * 2
    statuses = run(command, "status", "--json").stdout.splitlines()
    assert [json.loads(status)["store"] for status in statuses] == ["bpf"] * 2
    run("tar", "czf", "out.tgz", "out")
    assert "AllReduce" in run(command, "analyze", "out.tgz").stdout


def test_its_agent_probes_keeps_history_and_answers(root, bpffs, agent, spawn, monkeypatch):
    monkeypatch.setattr("fleet.RINGSIDE", root / "bin/ringside")
    Path("token").write_text("0123456789abcdef" * 4)
    running = agent("--history-dir", "history", "--token-file", "token")
    spawn(["env", "RINGSIDE_JOB=llm", *job_command("init work-forever wait")])
    running.when(lambda metrics: metrics.find("ringside_agent_probe_state", probe="retransmits", state="ok"))
    host = running.url.split("/")[2]
    eventually(
        lambda: "llm" in run(root / "bin/ringside", "why", "--hosts", host, "--token-file", "token").stdout
    )
    tmux = [need("tmux"), "-f", "/dev/null", "-S", "tmux"]
    run(*tmux, "new-session", "-d", f"'{root}/bin/ringside' top; cat")
    try:
        eventually(lambda: "RANK" in run(*tmux, "capture-pane", "-p").stdout)
    finally:
        run(*tmux, "kill-server")


def test_gpu_check_starts_from_it(root):
    if shutil.which("nvidia-smi"):
        pytest.skip("this host has a GPU: run scripts/gpu-check itself")
    assert "nothing was checked" in run(sys.executable, root / "scripts/gpu-check", code=77).stderr


def test_the_wheel_is_the_same_build(made, root, nccl):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "--isolated", "install", "--no-index", made[1])
    (package,) = Path("env").glob("lib/*/site-packages/ringside")
    assert (package / PLUGIN).read_bytes() == (root / PLUGIN).read_bytes()
    nccl("--iters 3", plugin=None, prefix=[Path("env/bin/ringside").resolve(), "run", "--trace", "--"])
    assert [len(trace.slices("coll")) for trace in traces()] == [3, 3]
