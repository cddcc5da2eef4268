"""What is built and installed, and the commands of the README."""

import json
import os
import re
import runpy
from pathlib import Path

import pytest
from support import BUILD, PLUGIN, SOURCE, Trace, is_built_with, job, json_lines, run

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow]
REFUSE_NEW_MAPS = """
#include <errno.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char** words) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_bpf, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
      BPF_JUMP(BPF_JMP | BPF_JEQ, BPF_MAP_CREATE, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {6, rules};
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execv(words[1], words + 1);
}
"""


def test_the_plugin_exports_its_api_and_nothing_else():
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", PLUGIN).stdout.splitlines()}
    declared = re.findall(
        r"^RINGSIDE_API int (\w+)", (SOURCE / "include/ringside/ringside.h").read_text(), re.M
    )
    declared += ["ringside_python_gc"] + ["ringside_fabric_provider"] * is_built_with("LIBFABRIC")
    assert exported == {*declared, *(f"ncclProfiler_v{version}" for version in range(1, 8))}


def test_the_plugin_needs_only_the_runtimes_and_is_never_unloaded():
    dynamic = run("readelf", "--dynamic", PLUGIN).stdout
    needed = set(re.findall(r"NEEDED.*\[([\w+-]+?)(?:-linux.*)?\.so", dynamic))
    assert (
        {"libc", "libstdc++"}
        <= needed
        <= {"libc", "libm", "libdl", "libpthread", "libstdc++", "libgcc_s", "ld"}
    )
    assert "NODELETE" in dynamic
    assert "STATIC_TLS" not in dynamic


def test_a_node_with_no_libbpf_gets_a_bpf_map(bpffs, tmp_path):
    (tmp_path / "libbpf.so.1").write_text("found first, and not loadable")
    job("init work finalize", ["env", f"LD_LIBRARY_PATH={tmp_path}"])
    assert [status["store"] for status in json_lines("status")] == ["bpf"]


def test_a_locked_memory_limit_is_named_when_it_refuses_the_map(bpffs):
    # Kernels from 5.11 have no such limit, so a filter answers as an older one would.
    Path("old_kernel.c").write_text(REFUSE_NEW_MAPS)
    run(*os.environ["CC"].split(), "old_kernel.c", "-o", "old_kernel")
    _, warnings = job("init work finalize", ["prlimit", "--memlock=65536", "./old_kernel"])
    assert "locked-memory limit of 64 KiB: raise `ulimit -l`" in warnings
    assert [status["store"] for status in json_lines("status")] == ["file"]


def test_configure_finds_the_toolkit_and_lists_what_is_in_and_out(tmp_path, monkeypatch):
    if (SOURCE / "config.status").exists():
        pytest.skip("a tree that is configured in place cannot be configured elsewhere")
    for header, text in {
        "include/nvtx3/nvToolsExt.h": "typedef int nvtxDomainHandle_t;",
        "extras/CUPTI/include/cupti_activity.h": "typedef int CUpti_ActivityKernel9;",
    }.items():
        Path("toolkit", header).parent.mkdir(parents=True)
        Path("toolkit", header).write_text(text)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    (tmp_path / "source").symlink_to(SOURCE)
    listed = run("source/configure", "--quiet", "--without-libfabric").stdout
    assert {"in:  nvtx", "in:  cupti", "out: libfabric"} <= {
        line.strip().split(",")[0] for line in listed.splitlines()
    }


@pytest.mark.parametrize(
    ("option", "package"),
    [("libbpf", "libbpf-dev"), ("libfabric", "libfabric-dev"), ("nvtx", "cuda-nvtx-dev")],
)
def test_a_dependency_that_is_asked_for_and_missing_stops_configure(tmp_path, option, package):
    if (SOURCE / "config.status").exists():
        pytest.skip("a tree that is configured in place cannot be configured elsewhere")
    for header in ("bpf/btf.h", "rdma/providers/fi_prov.h", "nvtx3/nvToolsExt.h"):
        (tmp_path / "include" / header).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "include" / header).write_text("#error unusable\n")
    (tmp_path / "source").symlink_to(SOURCE)
    assert package in run("source/configure", f"--with-{option}={tmp_path}", code=1).stderr


def test_the_examples_build_and_run_against_an_install(tmp_path):
    run("make", "-C", BUILD, "install", f"DESTDIR={tmp_path}/stage", "prefix=/opt/r")
    root = tmp_path / "stage/opt/r"
    assert sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()) == [
        "bin/ringside",
        "include/ringside/ringside.h",
        "include/ringside/ringside.hpp",
        "include/ringside/sample_map.h",
        *["lib/libfabric/libringside-fi.so"] * is_built_with("LIBFABRIC"),
        "lib/libnccl-profiler-ringside.so",
        "lib/pkgconfig/ringside.pc",
        "share/man/man1/ringside.1",
    ]
    search = {"PKG_CONFIG_PATH": f"{root}/lib/pkgconfig", "PKG_CONFIG_SYSROOT_DIR": f"{tmp_path}/stage"}
    flags = run("pkg-config", "--cflags", "--libs", "ringside", env=os.environ | search).stdout.split()
    for compiler, standard, source in (("CC", "c99", "trace.c"), ("CXX", "c++11", "trace.cc")):
        strict = [
            f"-std={standard}",
            "-Wall",
            "-Wextra",
            "-Wpedantic",
            "-Werror",
            "-Wno-missing-field-initializers",
        ]
        run(*os.environ[compiler].split(), *strict, SOURCE / "examples" / source, *flags, "-o", "example")
        trace = Trace(run(root / "bin/ringside", "run", "--", "./example").stdout.strip())
        assert [span["name"] for span in trace.args("range")] == ["gradients"] * 3


def assert_ends_with_the_verdict(output):
    last_screen = output.splitlines()[-20:]
    (verdict,) = (line for line in last_screen if line.startswith("late_rank: rank 2 "))
    page = last_screen[-1]
    assert verdict.removeprefix("late_rank: ")[:-1] in Path(page.split(": ")[1]).read_text()


def test_the_demo_runs_real_nccl(nccl, monkeypatch):
    nccl("--help")  # skips if there is none
    for name in ("OUTPUT", "RUN", "BPF"):
        monkeypatch.delenv(f"RINGSIDE_{name}_DIR")
    output = run(SOURCE / "scripts/demo", BUILD).stdout
    assert "Real NCCL" in output
    assert "from summaries" in (BUILD / "demo/report.txt").read_text()
    assert not (BUILD / "demo/traces").exists()
    can_pin = run("unshare", "--mount", "true", code=None).returncode == 0
    assert len(list((BUILD / "demo/maps").glob("samples-*"))) == (0 if can_pin else 8)
    assert_ends_with_the_verdict(output)


def test_the_demo_plays_a_recording_where_there_is_no_nccl(monkeypatch, tmp_path):
    monkeypatch.setenv("RINGSIDE_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("RINGSIDE_NO_INSTALL", "1")
    output = run(SOURCE / "scripts/demo", BUILD).stdout
    assert "RECORDED" in output
    assert "SIMULATED" in output
    assert_ends_with_the_verdict(output)


def test_the_benchmark_drives_the_plugin_on_one_thread_or_two():
    for split in "01":
        result = json.loads(
            run(BUILD / "test-bin/bench", PLUGIN, "--collectives", 100, "--split", split).stdout
        )
        assert (result["calls"], result["dropped"]) == (36600, 0)
    assert [status["totals"]["proxy_step"]["count"] for status in json_lines("status")] == [6400] * 2


@pytest.mark.parametrize(
    ("shape", "tasks", "steps"),
    [("--peers 64 --steps 1", 12800, 12800), ("--ahead 30", 100, 6400), ("--pxn 1", 100, 6400)],
)
def test_the_benchmarks_other_shapes_arrive_whole(shape, tasks, steps):
    assert (
        json.loads(
            run(
                BUILD / "test-bin/bench", PLUGIN, "--gap-us", 500, "--collectives", 100, *shape.split()
            ).stdout
        )["dropped"]
        == 0
    )
    totals = json_lines("status")[0]["totals"]
    assert (totals["coll"]["count"] + totals["p2p"]["count"], totals["proxy_step"]["count"]) == (tasks, steps)


@pytest.mark.parametrize(
    ("goal", "installs"), [("all", False), ("install", False), ("demo", True), ("check", True)]
)
def test_only_some_goals_install_packages_and_all_name_them(monkeypatch, goal, installs):
    stand_ins = {
        "dpkg-query": 'case "$*" in *libfmt-dev) ;; *) printf installed ;; esac',
        "apt-cache": "echo Candidate: 1",
        "apt-get": f'echo "$*" >>"{Path.cwd()}/apt.log"',
        "sudo": 'exec "$@"',
    }
    Path("bin").mkdir()
    for name, script in stand_ins.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
    monkeypatch.delenv("RINGSIDE_NO_INSTALL", raising=False)
    Path("built").mkdir()
    Path("built/GNUmakefile").write_text(f"{goal}:\n\t@echo made\n")
    done = run("make", "-C", SOURCE, "-f", "Makefile", goal, f"BUILD={Path.cwd()}/built")
    assert "made" in done.stdout
    assert Path("apt.log").exists() == installs
    assert re.search(
        r"Installing with .*libfmt-dev" if installs else r"apt-get install .*libfmt-dev", done.stderr
    )


@pytest.mark.parametrize("gpus", [1, 2])
def test_gpu_check_times_only_with_a_gpu_for_each_rank(monkeypatch, gpus):
    Path("torch.py").write_text(f"class cuda:\n is_available = lambda: True\n device_count = lambda: {gpus}")
    main = runpy.run_path(SOURCE / "scripts/gpu-check")["main"]
    checks = ["check_events", "check_probes", "check_cupti"]
    timed = ["check_trainings", "print_slowdown", "print_training_slowdown"]
    called = []
    for name in checks + timed:
        main.__globals__[name] = lambda *_, name=name: called.append(name) or [True]
    monkeypatch.setattr("sys.argv", ["gpu-check", "--build", str(BUILD)])
    assert main() == 0
    assert called == checks + timed * (gpus == 2)
