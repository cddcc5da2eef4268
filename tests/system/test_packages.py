"""Wheels and the .deb, each installed outside the checkout and used to trace real NCCL."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import BUILD, HERE, SOURCE, run, traces

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow]
# Debian's, so that pip needs no index.
WHEELS = Path("/usr/share/python-wheels")
PIP = ["env/bin/python", "-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir"]
FROM_DEBIAN = ["--no-index", "--find-links", WHEELS]


@pytest.fixture
def venv():
    if not all(list(WHEELS.glob(f"{name}-*")) for name in ("setuptools", "wheel")):
        pytest.skip("python3-setuptools-whl and python3-wheel-whl are not installed")
    run(sys.executable, "-m", "venv", "env")
    return Path("env").resolve()


def assert_traces_real_nccl(nccl, command):
    nccl("--iters 3", plugin=None, prefix=[command, "run", "--trace", "--"])
    assert [len(trace.slices("coll")) for trace in traces()] == [3, 3]
    assert "AllReduce" in run(command, "analyze", "out").stdout


def assert_has_all_three(nccl, venv):
    assert_traces_real_nccl(nccl, venv / "bin/ringside")
    shutil.copy(HERE / "nccl_rank.py", ".")
    assert (
        nccl("nccl_rank.py from-python", plugin=None, program=venv / "bin/python").stdout.count(
            f"loaded {venv}"
        )
        == 2
    )
    assert len(list(Path("from-python").iterdir())) == 2


def test_a_wheel(nccl, venv):
    run(*PIP, "wheel", *FROM_DEBIAN, SOURCE, env=os.environ | {"RINGSIDE_BUILD": str(BUILD)})
    (wheel,) = Path().glob("ringside-*-py3-none-linux_*.whl")
    run(*PIP, "install", "--no-index", wheel)
    assert list(venv.glob("lib/*/site-packages/ringside/py.typed"))
    ignored = ["grep", "SigIgn", "/proc/self/status"]
    assert run(venv / "bin/ringside", "run", "--", *ignored).stdout == run(*ignored).stdout
    assert_has_all_three(nccl, venv)


@pytest.mark.beyond_ci
def test_a_git_url_built_by_clang_with_nothing_optional(nccl, venv, monkeypatch):
    listed = run("git", "-C", SOURCE, "ls-files", "--cached", "--others", "--exclude-standard", code=None)
    if "configure.ac" not in listed.stdout.splitlines():
        pytest.skip("the source is not a git checkout")
    if not shutil.which("clang++-14"):
        pytest.skip("clang++-14 is not installed")
    for name in filter(lambda name: (SOURCE / name).exists(), listed.stdout.splitlines()):
        Path("repo", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SOURCE / name, Path("repo", name))
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "--message=all"],
    ):
        run("git", "-C", "repo", *words)
    without = " ".join(
        f"--without-{name}" for name in ("libbpf", "libfabric", "nvtx", "cupti", "catch2", "nccl")
    )
    monkeypatch.setenv(
        "CONFIGURE_FLAGS", f"--enable-werror {without} CC=clang-14 CXX=clang++-14 CXXFLAGS=-O0"
    )
    run(*PIP, "install", *FROM_DEBIAN, f"git+{Path('repo').resolve().as_uri()}", timeout=900)
    assert_has_all_three(nccl, venv)

    assert "--with-libfabric" in run(venv / "bin/ringside", "run", "--fabric", "--", "true", code=1).stderr
    monkeypatch.setenv("RINGSIDE_NVTX", "per_dev")
    monkeypatch.setenv("RINGSIDE_EVENTS", "cupti")
    warnings = nccl("--iters 1", plugin=None, prefix=[venv / "bin/ringside", "run", "--trace", "--"]).stderr
    assert "built without NVTX" in warnings
    assert "CUPTI cannot be used: Ringside was built without it" in warnings


def test_a_deb(nccl):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is not installed")
    package = run(SOURCE / "scripts/make-deb", BUILD, ".").stdout.strip()
    assert "libsimdjson" in run("dpkg-deb", "--field", package, "Depends").stdout
    run("dpkg-deb", "--extract", package, "root")
    assert (
        "ExecStart=/usr/bin/ringside agent"
        in Path("root/lib/systemd/system/ringside-agent.service").read_text()
    )
    assert Path("root/usr/share/man/man1/ringside.1.gz").exists()
    assert_traces_real_nccl(nccl, Path("root/usr/bin/ringside").resolve())
