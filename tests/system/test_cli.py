import gzip
import json
import os
import random
import re
import struct

import pytest
from support import PLUGIN, RINGSIDE, SOURCE, job, json_lines, read_until, run, traces


@pytest.fixture
def map_file(monkeypatch, tmp_path):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    job("init work finalize")
    return next((tmp_path / "run").iterdir())


def test_run_sets_the_plugin_and_passes_on_the_command_and_its_exit_code(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/mine")
    script = 'echo "$NCCL_PROFILER_PLUGIN $LD_LIBRARY_PATH $RINGSIDE_TRACE $*"; exit 9'
    done = run(RINGSIDE, "run", "--trace", "--", "sh", "-c", script, "sh", "--help", "--", "a b", code=9)
    assert done.stdout == f"{PLUGIN.name} /mine:{PLUGIN.parent.resolve()} 1 --help -- a b\n"
    assert run(RINGSIDE, "run", "echo", "--trace", "status", "--", "x").stdout == "--trace status -- x\n"
    assert "No such file" in run(RINGSIDE, "run", "--", "./absent", code=1).stderr


@pytest.mark.parametrize(
    "words",
    ["", "frobnicate", "run", "run --tracee -- true", "samples --kind colls", "samples --last 0", "recover"],
)
def test_wrong_usage_exits_with_2(words):
    assert run(RINGSIDE, *words.split(), code=2).stderr


@pytest.mark.unsanitized
def test_every_help_has_an_example_of_its_command():
    overview = run(RINGSIDE, "--help").stdout
    commands = re.findall(r"^  ([a-z]+)  ", overview.split("Subcommands:")[1], re.M)
    assert len(commands) > 10
    assert re.search(r"Examples?:\n.*ringside ", overview)
    for command in commands:
        assert re.search(rf"Example.*:\n.*ringside {command}", run(RINGSIDE, command, "--help").stdout), (
            command
        )


def test_samples_are_a_table_or_json_lines_and_can_be_filtered(map_file):
    samples = json_lines("samples")
    assert len(samples) == 2100
    assert all({"kind", "weight", "bytes", "duration_ns", "comm", "rank", "seq"} <= set(s) for s in samples)
    header, *rows = run(RINGSIDE, "samples", "--kind", "COLL", "--last", "2", map_file).stdout.splitlines()
    assert "WEIGHT" in header
    assert [row.split()[-1] for row in rows] == ["#98", "#99"]
    assert json_lines("samples", "--pid", samples[0]["pid"], map_file, map_file.parent) == samples
    assert "no sample map of that pid" in run(RINGSIDE, "samples", "--pid", "1").stderr


def test_a_named_map_that_is_deleted_is_no_error_to_its_follower(map_file, spawn):
    copy = map_file.parent.with_name("copy")
    copy.write_bytes(map_file.read_bytes())
    later = map_file.parent.with_name("later")
    later.mkdir()
    command = [RINGSIDE, "samples", "--follow", "--json", "--kind", "coll", copy, later]
    follower = spawn(["sh", "-c", 'exec "$@" 2>complaints', "sh", *command])
    for _ in range(100):
        follower.stdout.readline()
    copy.unlink()
    job("init work finalize", env=os.environ | {"RINGSIDE_RUN_DIR": str(later)})
    assert json.loads(follower.stdout.readline())["kind"] == "coll"
    assert copy.with_name("complaints").read_text() == ""


def test_follow_prints_each_sample_once_from_processes_that_start_later(monkeypatch, spawn):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    follower = spawn([RINGSIDE, "samples", "--follow", "--json", "--kind", "coll"])
    process = spawn("init work wait work finalize")
    read_until(process, "work")
    seen = [json.loads(follower.stdout.readline())["seq"] for _ in range(100)]
    print(file=process.stdin, flush=True)
    seen += [json.loads(follower.stdout.readline())["seq"] for _ in range(100)]
    assert sorted(seen) == list(range(200))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:100_000], "cut short"),
        (lambda data: b"", "not a Ringside sample map"),
        (lambda data: data[:8] + struct.pack("<I", 99) + data[12:], "newer Ringside"),
        (lambda data: data[:12] + struct.pack("<I", 1 << 31) + data[16:], "damaged"),
        (gzip.compress, "gunzip"),
    ],
)
def test_a_bad_map_is_named_with_its_cause_and_the_others_are_read(map_file, spoil, cause):
    map_file.with_name("samples-bad").write_bytes(spoil(map_file.read_bytes()))
    done = run(RINGSIDE, "samples", "--json", code=1)
    assert "samples-bad" in done.stderr
    assert cause in done.stderr
    assert len(done.stdout.splitlines()) == 2100


def test_a_map_full_of_noise_crashes_nothing_and_prints_only_text(map_file):
    data = bytearray(map_file.read_bytes())
    generator = random.Random(1)
    for offset in generator.sample(range(40, 120_000), 40_000):
        data[offset] = generator.choice([0x1B, 0x80, 0xFF, generator.randrange(256)])
    map_file.write_bytes(data)
    os.mkfifo(map_file.with_name("samples-fifo"))
    for command in ("samples", "status"):
        text = run(RINGSIDE, command, code=1).stdout
        assert "\\x1b" in text or command == "samples"
        assert "\x1b" not in text
        assert [json.loads(line) for line in run(RINGSIDE, command, "--json", code=1).stdout.splitlines()]


def test_recover_takes_crlf_names_other_files_and_keeps_its_input(tmp_path):
    job("init start work stop")
    (whole,) = traces()
    cut = whole.path.read_bytes()[:200_000]
    inputs = {
        "crlf.json.partial": cut.replace(b"\n", b"\r\n"),
        "zipped.json.partial": gzip.compress(cut),
        "other.json.partial": b"[" * 10**6,
    }
    for name, data in inputs.items():
        (tmp_path / name).write_bytes(data)
    done = run(RINGSIDE, "recover", tmp_path, code=1)
    assert (tmp_path / "zipped.json").read_text() == (tmp_path / "crlf.json").read_text()
    assert "other.json.partial: not a trace" in done.stderr
    assert len(json.loads((tmp_path / "crlf.json").read_text())["traceEvents"]) == cut.count(b"\n") - 1
    assert all((tmp_path / name).read_bytes() == data for name, data in inputs.items())


def test_the_settings_page_is_the_table_in_the_code(monkeypatch):
    assert run(RINGSIDE, "settings").stdout in (SOURCE / "docs/settings.md").read_text()
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "30")
    assert "RINGSIDE_HANG_TIMEOUT=30 is not valid" in run(RINGSIDE, "settings", code=1).stderr
