"""Files as users bring them to `analyze` and `merge`."""

import gzip
import json
import os
import pty
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import RINGSIDE, SOURCE, analyze, job, rewrite, run, simulate, verdict

LATE = [("late_rank", 2)]


@pytest.fixture
def files():
    return simulate(slow_ranks=[2], steps=8)


def jq(*arguments):
    def convert(data):
        if not shutil.which("jq"):
            pytest.skip("jq is not installed")
        return subprocess.run(["jq", *arguments], input=data, capture_output=True, check=True).stdout

    return convert


SAVED_AGAIN = {
    "gzip": gzip.compress,
    "gzip in two parts": lambda data: gzip.compress(data[:5000]) + gzip.compress(data[5000:]),
    "BOM and CRLF": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "tabs": lambda data: json.dumps(json.loads(data), indent="\t").encode(),
    "jq": jq("."),
    "jq, sorted on one line": jq("-cS", ".traceEvents |= sort_by(.ts)"),
    "base time last": jq("{ringside, traceEvents, baseTimeNanoseconds}"),
    "text that looks like an event's end": lambda data: data.replace(
        b'"training_step":0', b'"x":"},{\\"}, {"'
    ),
}


@pytest.mark.one_thread
@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_file_that_was_saved_again_gives_the_same_report(files, how):
    expected = analyze("job")
    Path("again/sub folder").mkdir(parents=True)
    for path in files:
        Path("again/sub folder", path.name.upper()).write_bytes(SAVED_AGAIN[how](path.read_bytes()))
    assert analyze("again") == expected


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.one_thread
def test_a_file_that_is_cut_short_is_used_as_far_as_it_goes(files, pack):
    data = pack(files[1].read_bytes())
    files[1].unlink()
    Path(f"{files[1]}.partial").write_bytes(data[: len(data) * 3 // 4])
    report = analyze("job")
    assert verdict("job") == LATE
    assert [(Path(p["path"]).stem, p["skipped"]) for p in report["file_problems"]] == [(files[1].name, False)]
    assert "cut short" in report["file_problems"][0]["cause"]
    assert "cut short" in run(RINGSIDE, "merge", "job", "-o", "merged.json").stderr
    assert json.loads(Path("merged.json").read_text())["traceEvents"]


@pytest.mark.one_thread
def test_one_damaged_event_costs_only_itself(files):
    expected = analyze("job")["jobs"]
    files[0].write_bytes(files[0].read_bytes().replace(b'"cat":"kernel"', b'"cat":kernel', 1))
    report = analyze("job")
    assert report["jobs"] == expected
    assert re.match(r"1 damaged value left out, the first at byte \d+", report["file_problems"][0]["cause"])


@pytest.mark.one_thread
def test_an_event_with_no_time_is_counted_and_not_put_at_zero(files):
    rewrite(files[0], lambda whole: whole["traceEvents"][-1].update(ts=None))
    assert [problem["cause"] for problem in analyze("job")["file_problems"]] == [
        "1 event with no time left out"
    ]


@pytest.mark.one_thread
def test_copies_count_once_and_the_fullest_is_used(files):
    expected = analyze("job")["jobs"]
    Path("job/a copy.json.gz").write_bytes(gzip.compress(files[0].read_bytes()))
    Path("job/a.json.partial").write_bytes(files[1].read_bytes()[:20000])
    report = analyze("job", files[2], "job/")
    assert report["jobs"] == expected
    assert [problem["cause"][:15] for problem in report["file_problems"]] == ["it is a copy of"] * 2


def test_jobs_in_one_folder_are_kept_apart():
    simulate(seed=1, steps=8)
    simulate(seed=2, steps=8, data=3, slow_ranks=[1])
    report = analyze("job")
    assert [(job["name"], job["ranks"]) for job in report["jobs"]] == [("job1", 4), ("job2", 3)]
    assert [(finding["job"], finding["rank"]) for finding in report["findings"]] == [(1, 1)]


@pytest.mark.one_thread
def test_runs_with_the_same_communicator_hash_are_kept_apart():
    job("init start work stop finalize")
    job("init start work work stop finalize")
    assert [job["operations"][0]["count"] for job in analyze("out")["jobs"]] == [100, 200]


@pytest.mark.one_thread
def test_captures_of_one_process_add_up_and_overlaps_count_once():
    job("init work start work stop start work stop dump finalize")
    assert [job["operations"][0]["count"] for job in analyze(*Path("out").glob("trace*"))["jobs"]] == [200]
    assert [job["operations"][0]["count"] for job in analyze("out", "run")["jobs"]] == [300]


@pytest.mark.one_thread
def test_the_time_between_captures_is_no_part_of_the_run(files):
    (whole,) = analyze("job")["findings"]
    for path in files:
        later = path.with_name("later-" + path.name)
        text = re.sub(r'"seq":(\d+)', lambda seq: f'"seq":{int(seq[1]) + 1000}', path.read_text())
        later.write_text(re.sub(r'(TimeNanoseconds":|"st\w+_unix_ns": )1798000', r"\g<1>1798009", text))
    (finding,) = analyze("job")["findings"]
    assert finding["cost_share"] == pytest.approx(whole["cost_share"], abs=0.04)
    assert finding["cost_ns"] == pytest.approx(2 * whole["cost_ns"], rel=0.2)


STRAYS = {
    "config.json": (b'{"learning_rate": 0.1}', "not a trace"),
    "chrome.json": (b'{"traceEvents": [{"ph": "X", "cat": "coll", "ts": 1}]}', "not a trace"),
    "list.json": (b"[1, 2]", "bare JSON array"),
    "brackets.json": (b"[" * 10**6, "bare JSON array"),
    "log.jsonl": (b'{"kind": "coll"}\n{"kind": "coll"}\n', "not a trace"),
    "empty.json": (b"", "empty"),
    "wide.json": ('{"traceEvents": []}'.encode("utf-16"), "UTF-16"),
    "trace.json.zst": (b"\x28\xb5\x2f\xfd", "no compression but gzip"),
    "deep.json": (b'{"a":' * 10**6, "deeper than the limit of 64"),
    "deep events.json": (
        b'{"traceEvents":[{},' + b"[" * 70 + b"]" * 70 + b",{},{}]}",
        "deeper than the limit",
    ),
    "long.json.gz": (gzip.compress(b'{"a":"' + b"x" * (17 << 20), 1), "longer than the limit of 16 MiB"),
}


@pytest.mark.one_thread
def test_other_files_are_named_and_change_nothing(files):
    for name, (data, _) in STRAYS.items():
        Path("job", name).write_bytes(data)
    done = run(RINGSIDE, "analyze", "job")
    assert done.stdout.startswith("late_rank: rank 2")
    for name, (_, cause) in STRAYS.items():
        assert re.search(f"job/{name}: skipped: .*{cause}", done.stderr)


def test_a_trace_that_cannot_be_read_fails_the_command_but_not_the_report(files):
    rewrite(files[0], lambda whole: whole["traceEvents"][0]["args"].update(format_version=2))
    report = analyze("job", code=1)
    assert (report["findings"][0]["rank"], report["jobs"][0]["missing_ranks"]) == (2, [0])
    assert "newer Ringside (format version 2)" in report["file_problems"][0]["cause"]


def test_nothing_to_read_is_an_error():
    Path("empty").mkdir()
    assert "no trace, dump or map in empty" in run(RINGSIDE, "analyze", "empty", code=1).stderr
    assert "nowhere: No such file" in run(RINGSIDE, "analyze", "nowhere", code=1).stderr
    run(RINGSIDE, "analyze", code=2)


def test_a_pipe_can_be_analysed_but_not_merged(files):
    assert verdict(*files) == LATE
    assert (
        "late_rank: rank 2"
        in run(RINGSIDE, "analyze", "/dev/stdin", *files[:2], input=files[2].read_text()).stdout
    )
    assert (
        "is a pipe"
        in run(RINGSIDE, "merge", "/dev/stdin", "-o", "m", input=files[2].read_text(), code=1).stderr
    )


def test_a_terminal_gets_a_progress_bar_and_a_log_does_not(files):
    ours, theirs = pty.openpty()
    subprocess.run([RINGSIDE, "analyze", "job"], stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    assert re.match(rb"\rreading \[[#.]{30}] .* of [\d.]+ KiB", os.read(ours, 1000))
    os.close(ours)
    assert run(RINGSIDE, "analyze", "job").stderr == ""


ODD_VALUES = [
    b"-1",
    b"0",
    b"1",
    b"1e300",
    b"-1e300",
    b"9223372036854775807",
    b"1048576",
    b"null",
    b'"x"',
    b"{}",
    b"[]",
]


def spoil(data, pick):
    if pick.random() < 0.7:
        rate = pick.choice([0.002, 0.02, 0.2])
        return re.sub(
            rb'(?<=:) ?([\d.]+|"\w*")',
            lambda m: pick.choice(ODD_VALUES) if pick.random() < rate else m[0],
            data,
        )
    for _ in range(pick.randint(1, 20)):
        at = pick.randrange(len(data))
        data = (
            data[:at]
            + pick.choice([b"", b'"', b"\\", b"{", b"]", b"\n", b"\xff"])
            + data[at + pick.randrange(40) :]
        )
    return data


@pytest.mark.one_thread
@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_ROUNDS", "8"))))
def test_spoiled_files_never_crash_a_reader(seed):
    pick = random.Random(seed)
    simulate(seed=seed, steps=4, data=3, stages=2, messages=2, slow_ranks=[1], gpu_timing=seed % 2 == 0)
    for kept in (SOURCE / "tests/kept").glob("*.json*.gz"):
        Path("job", kept.stem).write_bytes(gzip.decompress(kept.read_bytes()))
    for path in sorted(Path("job").iterdir()):
        path.write_bytes(spoil(path.read_bytes(), pick))
    sample_map = bytearray(gzip.decompress((SOURCE / "tests/kept/map-v1.gz").read_bytes()))
    for at in [at for at in range(16, 50_000) if sample_map[at] and pick.random() < 0.05]:
        sample_map[at + pick.randrange(4)] = pick.choice([0, 1, 127, 255])
    Path("job/samples-1").write_bytes(sample_map)
    packed = bytearray(gzip.decompress((SOURCE / "tests/kept/packed-v1.json.partial.gz").read_bytes()))
    for _ in range(pick.choice([3, 30])):
        packed[pick.randrange(18, len(packed))] = pick.choice([0, 1, 127, 255])
    Path("job/packed.json.partial").write_bytes(packed)

    for command in (["analyze", "--html", "page.html"], ["merge", "-o", "merged.json"]):
        done = run(RINGSIDE, *command, "--json", "job", code=None)
        assert done.returncode in (0, 1)
        assert [line for line in done.stderr.splitlines() if not line.startswith("ringside: ")] == []
        assert json.loads(done.stdout)
    assert json.loads(Path("merged.json").read_bytes())["traceEvents"]
