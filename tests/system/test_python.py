"""The Python package, from the source tree. Each script has a process, and so a Ringside, of its own."""

import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from support import HERE, PLUGIN, RINGSIDE, SOURCE, Trace, analyze, conda_package, is_built_with, run, traces

pytestmark = pytest.mark.unsanitized


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SOURCE / "python"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(PLUGIN.parent))


def python(script, code=0):
    return run(sys.executable, "-c", "import os, pytest, ringside\n" + textwrap.dedent(script), code=code)


def steps_of(trace):
    return [one["training_step"] for one in trace.args("training_step") if not one.get("unfinished")]


def test_with_no_plugin_annotations_warn_once_and_only_a_trace_raises(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    if not run(sys.executable, "-c", f"import ctypes; ctypes.CDLL('{PLUGIN.name}')", code=None).returncode:
        pytest.skip("this host has Ringside installed")
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", "/nowhere/libnccl-profiler-ringside.so")
    monkeypatch.setenv("PYTHONWARNINGS", "always")
    done = python("""
        for _ in range(3):
            with ringside.range("a"), ringside.leave_out():
                ringside.mark("b")
            ringside.step()
        with pytest.raises(ringside.RingsideError, match="cannot load the plugin"):
            ringside.trace().start()
    """)
    assert done.stderr.count("do nothing: cannot load the plugin") == 1


def test_torch_profile_writes_the_same_under_start_and_stop_as_in_a_with():
    torch = conda_package("--with-deps", "pytorch-2", "pytorch=2.*=cpu_generic*", "python=3.12")
    script = """
import ringside
with ringside.torch_profile("with") as profile:
    profile.step()
profile = ringside.torch_profile("calls")
profile.start()
profile.step()
profile.stop()
"""
    run(torch / "bin/python", "-c", script)
    for folder in ("with", "calls"):
        assert sorted(path.name.split("-")[0] for path in Path(folder).iterdir()) == ["pytorch", "trace"]


def test_a_trace_with_ranges_marks_and_a_dump():
    done = python("""
        import pathlib, sys

        @ringside.range
        def bare(value): return value
        @ringside.range("named é")
        def named(): raise KeyError

        with ringside.trace(pathlib.Path("my traces/"), events=["API", "group"]) as trace:
            with ringside.range('with "quotes"'):
                assert (bare(3), bare.__name__) == (3, "bare")
                pytest.raises(KeyError, named)
                ringside.mark("here")
        print(trace.path, ringside.dump("d.json"), sep="\\n")
        assert ringside.counters().dropped_events == 0 and "torch" not in sys.modules
    """)
    trace, dump = map(Trace, done.stdout.splitlines())
    assert (Path(trace.path).parent.name, Path(dump.path).name) == ("my traces", "d.json")
    assert "api,group" in trace.metadata["events"]
    for written in (trace, dump):
        assert [(one["name"], one["depth"]) for one in written.args("range")] == [
            ("bare", 1),
            ("named é", 1),
            ('with "quotes"', 0),
        ]
        assert [one["name"] for one in written.slices("mark")] == ["here"]
    assert "call ringside.enable() before the first communicator" in done.stderr


@pytest.mark.parametrize(
    ("schedule", "steps"),
    [
        ("wait=2, active=2, repeat=2", [[2, 3], [6, 7]]),
        ("wait=0, active=4, repeat=0", [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]),
    ],
)
def test_a_schedule_traces_its_steps(schedule, steps):
    done = python(f"""
        with ringside.trace(schedule=ringside.Schedule({schedule})) as trace:
            for _ in range(11): ringside.step()
        print(*trace.paths, sep="\\n")
    """)
    assert [steps_of(Trace(path)) for path in done.stdout.splitlines()] == steps


def test_errors_say_what_to_do():
    python("""
        def fails(kind, advice, call, *arguments, **options):
            with pytest.raises(kind, match=advice): call(*arguments, **options)
        Error = ringside.RingsideError
        open("file", "w").close()
        fails(Error, "give a path that can be written", ringside.trace("file/x.json").start)
        fails(Error, "lists the kinds", ringside.trace(events="colls").start)
        fails(Error, "shorten it", ringside.mark, "x" * 256)
        fails(Error, "ask after", lambda: ringside.trace().path)
        fails(ValueError, "NUL", ringside.mark, "a\\0b")
        fails(ValueError, "positive", ringside.trace, duration=-1)
        fails(ValueError, "at least 1", ringside.Schedule, 1, 0)
        fails(ValueError, "from 0", ringside.step, -1)
        fails(TypeError, "inside it", ringside.range, lambda: (yield))
        with ringside.trace():
            fails(Error, "stop it or wait", ringside.trace().start)
        with pytest.warns(match="traced nothing"), ringside.trace(schedule=ringside.Schedule(1, 1)): pass
    """)
    del os.environ["LD_LIBRARY_PATH"]
    if not run(sys.executable, "-c", f"import ctypes; ctypes.CDLL('{PLUGIN.name}')", code=None).returncode:
        pytest.skip("this host has Ringside installed")
    assert "install Ringside with pip" in python("ringside.enable()", code=1).stderr


def test_a_forked_child_leaves_its_parents_trace_alone():
    python("""
        with ringside.trace(schedule=ringside.Schedule(0, 2)):
            if os.fork() == 0:
                for _ in range(3): ringside.step()
                raise SystemExit
            assert os.wait()[1] == 0
            ringside.step(), ringside.step()
    """)
    assert [steps_of(trace) for trace in traces()] == [[0, 1]]


def test_other_threads_run_while_a_call_waits():
    python("""
        import sys, threading
        sys.setswitchinterval(1000)  # so the other thread runs only if this one lets go
        go, ran = threading.Lock(), []
        go.acquire()
        ringside.counters()
        threading.Thread(target=lambda: ran.append(go.acquire())).start()
        go.release()
        for _ in range(100): ran or ringside.counters()
        assert ran
    """)


def test_enable_reaches_child_processes(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    monkeypatch.setenv("NCCL_PROFILER_PLUGIN", str(PLUGIN))
    fabric = is_built_with("LIBFABRIC")
    done = python(f"""
        ringside.enable(), ringside.enable(fabric={fabric})
        os.system("echo $NCCL_PROFILER_PLUGIN $LD_LIBRARY_PATH $FI_HOOK $FI_PROVIDER_PATH")
    """)
    assert done.stdout.strip() == f"{PLUGIN.name} {PLUGIN.parent}" + f" ringside {PLUGIN.parent}" * fabric


@pytest.mark.parametrize("version", ["2.26.5", "2.27.3", "2.32.3"])
def test_python_and_real_nccl_share_one_copy(nccl, monkeypatch, version):
    # The loader's path offers NCCL another copy than the package's.
    shutil.copytree(SOURCE / "python/ringside", "site/ringside")
    Path("site/ringside/lib").mkdir()
    own = Path(shutil.copy(PLUGIN, "site/ringside/lib")).resolve()
    shutil.copy(HERE / "nccl_rank.py", "site")
    monkeypatch.delenv("PYTHONPATH")
    assert (
        nccl("site/nccl_rank.py out", version, plugin=None, program=sys.executable).stdout.count(
            f"loaded {own}"
        )
        == 2
    )
    for trace in traces():
        assert [one["training_step"] for one in sorted(trace.args("coll"), key=lambda one: one["seq"])] == [
            2,
            2,
            3,
            3,
            4,
            4,
        ]
    steps = analyze("out")["jobs"][0]["steps"]
    assert [(row["step"], row["ranks"]) for row in steps] == [(2, 2), (3, 2), (4, 2)]
    assert steps[1]["latest_rank"] == 1
    assert 0.25e9 < steps[1]["late_ns"] <= steps[1]["duration_ns"] >= 0.5e9
    assert "LATEST RANK" in run(RINGSIDE, "analyze", "out").stdout


def test_the_torchrun_example_gives_one_timeline_with_both_profilers(perfetto_query, monkeypatch):
    torch = conda_package("--with-deps", "pytorch-2", "pytorch=2.*=cpu_generic*", "python=3.12")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    options = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    # With or without Ringside, gloo's threads abort if they ask for the GIL while Python shuts down.
    example = str(SOURCE / "examples/train.py")
    Path("rank.py").write_text(f"import os, runpy\nrunpy.run_path({example!r})\nos._exit(0)\n")
    run(torch / "bin/python", "-m", "torch.distributed.run", *options, "rank.py")
    assert len(list(Path("ringside-traces").iterdir())) == 4
    assert [(row["step"], row["ranks"]) for row in analyze("ringside-traces")["jobs"][0]["steps"]] == [
        (2, 2),
        (3, 2),
        (4, 2),
    ]
    run(RINGSIDE, "merge", "ringside-traces", "-o", "job.json")
    # Each of PyTorch's operators lies in the range around it, on the same rank.
    inside = """
        with placed as (select s.name, ts, dur, substr(p.name, instr(p.name, 'rank '), 6) as rank from slice s
          join thread_track t on s.track_id = t.id join thread using (utid) join process p using (upid))
        select a.rank from placed a join placed b
          on a.rank = b.rank and a.ts <= b.ts and b.ts + b.dur <= a.ts + a.dur
        where a.name = 'forward' and b.name = 'aten::linear'"""
    assert sorted(perfetto_query("job.json", inside)) == ["rank 0"] * 3 + ["rank 1"] * 3
