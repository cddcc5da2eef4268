"""Traces as they are gathered from many hosts: in archives, behind links, and through a pipe."""

import gzip
import io
import json
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import RINGSIDE, SOURCE, analyze, run, simulate, verdict

pytestmark = pytest.mark.one_thread
LATE = [("late_rank", 2)]


@pytest.fixture
def files(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("scratch"))
    yield simulate(slow_ranks=[2], steps=8)
    assert not list(Path("scratch").iterdir())


def pack(name, paths):
    Path(name).parent.mkdir(exist_ok=True)
    ending = name.lower().rsplit(".", 1)[-1]
    if ending == "zip":
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in paths:
                archive.write(path)
    else:
        with tarfile.open(name, "w:" + {"tgz": "gz", "tar": ""}.get(ending, ending)) as archive:
            for path in paths:
                archive.add(path)
    return name


def problems(report):
    return {problem["path"]: problem["cause"] for problem in report["file_problems"]}


@pytest.mark.parametrize(
    "name", ["job.tar", "job.tar.gz", "JOB.TGZ", "job.tar.xz", "job.tar.bz2", "my job.zip"]
)
def test_an_archive_reads_as_its_folder_does(files, name):
    expected = analyze("job")
    assert analyze(pack(f"packed/{name}", files)) == analyze("packed") == expected
    Path("packed", name).rename("download")
    assert analyze("download") == expected


def test_archives_of_each_host_s_archive_are_read_and_merged(files):
    hosts = [pack(f"hosts/gpu-{index}.tgz", [path]) for index, path in enumerate(files)]
    assert verdict(pack("all.zip", hosts)) == LATE
    merged = [
        json.loads(run(RINGSIDE, "merge", "--json", path, "-o", "m.json").stdout)
        for path in ("job", "all.zip")
    ]
    assert merged[0]["slices"] == merged[1]["slices"]
    assert merged[1]["files"][0] == f"all.zip/hosts/gpu-0.tgz/{files[0]}"
    run(RINGSIDE, "merge", "all.zip", "-o", "all.zip", code=1)
    assert zipfile.is_zipfile("all.zip")


def test_names_beyond_ascii_are_kept_in_a_zip(files):
    Path("job").rename("z\u00fcrich")
    merged = run(
        RINGSIDE, "merge", "--json", pack("job.zip", sorted(Path("z\u00fcrich").iterdir())), "-o", "m.json"
    )
    assert json.loads(merged.stdout)["files"] == [f"job.zip/z\u00fcrich/{path.name}" for path in files]


def test_a_map_is_read_from_an_archive():
    Path("samples-1").write_bytes(gzip.decompress((SOURCE / "tests/kept/map-v1.gz").read_bytes()))
    assert analyze(pack("maps.tgz", ["samples-1"])) == analyze("samples-1")


@pytest.mark.parametrize("packed", [True, False])
def test_a_dash_is_the_standard_input(files, packed):
    piped, named = (pack("job.tgz", files), []) if packed else (files[2], files[:2])
    for command in (["analyze"], ["merge", "-o", "m.json"]):
        done = subprocess.run(
            [RINGSIDE, *command, "-", *named], input=Path(piped).read_bytes(), capture_output=True, check=True
        )
        assert done.stdout.startswith((b"late_rank: rank 2", b"m.json: "))


def test_linked_folders_are_followed_once_and_what_is_skipped_is_named(files):
    Path("links").mkdir()
    for name, target in {"a": "../job", "b": "../job", "circle": ".", "gone": "nowhere"}.items():
        Path("links", name).symlink_to(target)
    for number in range(7):
        Path(f"links/{number}.log").touch()
    report = analyze("links")
    assert (report["findings"][0]["rank"], report["jobs"][0]["files"]) == (2, len(files))
    assert sorted(problems(report)) == [*(f"links/{number}.log" for number in range(7)), "links/gone"]
    warnings = run(RINGSIDE, "analyze", "links").stderr
    assert "links/gone: skipped: No such file" in warnings
    assert "2 more, which --json lists: skipped: not named as a trace" in warnings


def test_an_archive_s_names_are_only_text(files):
    with tarfile.open("odd.tar", "w") as archive:
        for index, path in enumerate(files):
            archive.add(path, f"../../\x1b[2J{index}.json")
        link = tarfile.TarInfo("link.json")
        link.type, link.linkname = tarfile.SYMTYPE, str(files[0].resolve())
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("\x1b[2Jnotes.txt"), io.BytesIO())
    done = run(RINGSIDE, "analyze", "odd.tar")
    assert done.stdout.startswith("late_rank: rank 2")
    assert "odd.tar/link.json: skipped: not a plain file" in done.stderr
    assert "notes.txt: skipped" in done.stderr
    assert "\x1b" not in done.stderr
    assert not list(Path("../..").glob("*0.json"))


def test_an_archive_that_is_cut_short_gives_its_whole_files_and_fails(files):
    data = Path(pack("job.tgz", files)).read_bytes()
    Path("job.tgz").write_bytes(data[: len(data) * 7 // 8])
    report = analyze("job.tgz", code=1)
    assert report["jobs"][0]["missing_ranks"] == [3]
    assert problems(report)["job.tgz"].startswith("cannot unpack it: ")


def test_archives_that_nest_too_deep_or_would_fill_the_disk_are_refused(files, mount, monkeypatch):
    inner = files
    for depth in range(4):
        inner = [pack(f"{depth}.tar", inner)]
    assert "deeper than the limit of 3" in run(RINGSIDE, "analyze", *inner, code=1).stderr
    monkeypatch.setenv("TMPDIR", str(mount("small", "-t", "tmpfs", "-o", "size=32k", "tmpfs")))
    assert "too little room to unpack it; set TMPDIR" in run(RINGSIDE, "analyze", "0.tar", code=1).stderr


def test_merge_names_the_ranks_that_it_lacks(files):
    done = run(RINGSIDE, "merge", "--json", *files[::2], "-o", "m.json")
    assert "lacks ranks 1, 3," in done.stderr
    assert json.loads(done.stdout)["missing_ranks"] == [[1, 3]]
    assert run(RINGSIDE, "merge", *files[::2], "--ranks", "0", "-o", "m.json").stderr == ""
