"""`ringside analyze` on the dumps of PyTorch's Flight Recorder."""

import gzip
import json
import os
import pickle
import random
import tarfile
from pathlib import Path

import pytest
from support import RINGSIDE, SOURCE, analyze, run

pytestmark = pytest.mark.one_thread
KEPT = SOURCE / "tests/kept/flight-recorder.tar.gz"
STUCK_LOADER = [("never_joined", [1])]


@pytest.fixture
def dumps():
    """Of two pipeline stages with two replicas each, where rank 1's loader is stuck."""
    Path("dumps").mkdir()
    with tarfile.open(KEPT) as archive:
        for member in archive:
            Path("dumps", member.name).write_bytes(archive.extractfile(member).read())
    return sorted(Path("dumps").iterdir())


def hangs_in(*paths, **options):
    return [(one["cause"], one["suspects"]) for one in analyze(*paths, **options)["findings"]]


def test_a_hang_is_followed_across_groups():
    (hang,) = analyze(KEPT)["findings"]
    assert (hang["suspects"], hang["host"], hang["pid"]) == ([1], None, None)
    assert [(wait["ranks"], wait["comm_name"], wait["for_ranks"]) for wait in hang["waits"]] == [
        ([0], "mesh_dp", [1]),
        ([2], "mesh_pp", [0]),
        ([3], "mesh_pp", [1]),
    ]


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [
        (".json", lambda dump: json.dumps(dump, indent=1).replace("\n", "\r\n").encode()),
        (".JSON.gz", lambda dump: gzip.compress(json.dumps(dump, sort_keys=True).encode())),
        (".pkl", lambda dump: pickle.dumps(dump, 5)),
    ],
)
def test_a_dump_that_was_saved_again_reads_the_same(dumps, suffix, encode):
    for path in dumps:
        Path(f"{path}{suffix}").write_bytes(encode(pickle.loads(path.read_bytes())))
        path.unlink()
    assert hangs_in("dumps") == STUCK_LOADER


@pytest.mark.parametrize("rank", range(4))
def test_a_missing_dump_moves_no_blame(dumps, rank):
    dumps[rank].unlink()
    assert hangs_in("dumps") == ([("missing", [1])] if rank == 1 else STUCK_LOADER)


def test_a_pickle_is_never_run(dumps):
    class Runs:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    dumps[0].write_bytes(pickle.dumps({"entries": [Runs()]}))
    assert "more than plain data" in run(RINGSIDE, "analyze", "dumps", code=1).stderr
    assert not Path("ran").exists()


def test_what_cannot_be_used_is_refused_with_its_cause(dumps):
    wide = ["x" * 1000]
    for _ in range(8):
        wide = [wide] * 100
    files = {
        "wide_0": (pickle.dumps(wide), "too large"),
        "short_0": (dumps[0].read_bytes()[:5000], "cut short"),
        "other_0": (pickle.dumps([1]), "not a dump"),
        "off_0": (pickle.dumps({"pg_config": {}, "entries": []}), "TORCH_FR_BUFFER_SIZE"),
        "no_rank.pkl": (dumps[0].read_bytes(), "has none"),
    }
    for name, (contents, cause) in files.items():
        Path(name).write_bytes(contents)
        assert cause in run(RINGSIDE, "analyze", name, code=1).stderr


def test_spoiled_dumps_crash_nothing(dumps):
    pick, originals = random.Random(0), [path.read_bytes() for path in dumps]
    for number in range(int(os.environ.get("FUZZ_ROUNDS", "20")) * len(dumps)):
        spoiled = bytearray(originals[number % len(dumps)])
        for _ in range(pick.choice([1, 1, 2, 20])):
            spoiled[pick.randrange(1, len(spoiled))] = pick.randrange(256)
        Path("dumps", f"job{number // len(dumps)}-{number % len(dumps)}").write_bytes(spoiled)
    assert json.loads(run(RINGSIDE, "analyze", "--json", "dumps", code=None).stdout)["jobs"]


def test_beside_ringsides_records_they_show_a_rank_whose_map_is_lost(torch_job, monkeypatch):
    Path("dumps").mkdir()
    monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "2000")
    monkeypatch.setenv("TORCH_FR_DUMP_TEMP_FILE", str(Path("dumps/nccl_trace_rank_").resolve()))
    monkeypatch.setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "500")
    faults = "--fault stuck-loader --fault-from 3"
    torch_job(f"--parallel hsdp --layers 2 --gflops 50 --nccl-timeout 8 {faults}", gpus_per_node=2, code=None)
    assert hangs_in("dumps") == hangs_in("dumps", "run")[:1] == STUCK_LOADER
    sorted(Path("run").glob("samples-*"), key=lambda path: int(path.name.split("-")[1]))[1].unlink()
    assert hangs_in("run")[:1] == [("missing", [1])]
    assert hangs_in("dumps", "run")[:1] == STUCK_LOADER
