"""`ringside analyze` on samples alone."""

import gzip
import json
import random
from pathlib import Path

import pytest
from fleet import VERSION_AT, patch
from support import RINGSIDE, analyze, json_lines, run, simulate, verdict

pytestmark = pytest.mark.one_thread
MS = 10**6


def save_by_host():
    """The rig's ranks share a host, so each gets a name, a file and a clock of its own here."""
    Path("samples").mkdir()
    for status in json_lines("status"):
        rank, lines = status["rank"], json_lines("samples", "--pid", status["pid"])
        for line in lines:
            line.update(
                {key: time + rank * 10**9 for key, time in line.items() if key.endswith("unix_ns")},
                host=f"node{rank}",
            )
        write(f"samples/node{rank}.jsonl", lines)
    assert not Path("out").exists()


def write(path, lines):
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("--slow-rank 1 --slow-us 2500", ("late_rank", 1)),
        ("--slow-sender 1 --slow-receiver 2 --link-mbs 8", ("slow_link", 1, 2)),
    ],
)
def test_real_nccl_at_the_default_weight_with_no_trace(nccl, fault, finding):
    nccl(f"--no-check --bytes 16K --iters 2500 {fault}", ranks=3)
    save_by_host()
    assert verdict("samples")[0] == finding


@pytest.mark.unsanitized
def test_a_rank_that_is_late_in_all_to_alls_is_named_or_doubted(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    nccl("--no-check --op alltoall --bytes 16K --iters 1000 --slow-rank 1 --slow-us 1500", ranks=2)
    save_by_host()
    report = analyze("samples")
    assert {finding["rank"] for finding in report["findings"]} <= {1}
    assert report["findings"] or any("late" in doubt["text"] for doubt in report["cannot_tell"])


def sampled_job(seed, late_rank=None):
    """Four ranks meet in pairs {0, 1} and {2, 3}, and then in {0, 2} and {1, 3}, 4,000 times."""
    pick, lines, now = random.Random(seed), [], [10**18] * 4
    for seq in range(4000):
        for comm, ranks in enumerate([(0, 1), (2, 3), (0, 2), (1, 3)]):
            delay = {rank: 3 * MS * (rank == late_rank and comm < 2) for rank in ranks}
            arrivals = [now[rank] + MS + pick.randrange(MS // 10) + delay[rank] for rank in ranks]
            kept = pick.random() < 0.01
            for place, rank in enumerate(ranks):
                now[rank] = max(arrivals) + MS
                line = {"kind": "coll", "weight": 100, "function": "AllReduce", "seq": seq, "bytes": 4096}
                line |= {"comm": hex(comm + 1), "rank": place, "ranks": 2, "duration_source": "gpu"}
                line |= {"start_unix_ns": arrivals[place], "duration_ns": now[rank] - arrivals[place]}
                lines += [line | {"host": f"h{rank}", "pid": 1, "process_rank": rank, "world_size": 4}] * kept
    return lines


@pytest.mark.parametrize("seed", range(4))
def test_a_rank_that_only_passes_a_wait_on_is_not_named(seed):
    write("late.jsonl", sampled_job(seed, late_rank=1))
    (finding,) = analyze("late.jsonl")["findings"]
    assert (finding["rank"], finding["part"], finding["victims"]) == (1, "unknown", [0])
    assert finding["cost_share"] == pytest.approx(3 / 7.1, abs=0.06)
    write("healthy.jsonl", sampled_job(seed))
    report = analyze("healthy.jsonl")
    assert report["findings"] == []
    # It counts from each rank's first sample to its last.
    seqs = [[line["seq"] for line in sampled_job(seed) if line["process_rank"] == rank] for rank in range(4)]
    assert report["jobs"][0]["operations"][0]["count"] == pytest.approx(
        sum(own[-1] - own[0] for own in seqs), rel=0.03
    )


@pytest.mark.unsanitized
def test_a_healthy_pipelines_uneven_waits_are_no_finding_and_a_slow_stage_is_named():
    # A stage's first receive of a step waits for long and its second does not, so a few of them mislead.
    plan = {"data": 3, "stages": 4, "steps": 1000, "messages": 1, "sampled": True}
    simulate("healthy", **plan)
    assert verdict("healthy") == []
    simulate("faulty", **plan, slow_ranks=[7], slow_by=4000)
    assert verdict("faulty") == [("late_rank", 7)]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        pytest.param(
            {"tensor": 4, "gpus_per_host": 4, "slow_link": (3, 7), "link_slowdown": 25},
            ("slow_link", [3, 7]),
            id="tensor parallel siblings wait unseen for a link",
        ),
        pytest.param(
            {"stages": 3, "slow_link": (4, 5), "link_slowdown": 50},
            ("slow_link", [4, 5]),
            id="the rest of a ring seems to end early",
        ),
        pytest.param(
            {"tensor": 2, "stages": 2, "gpus_per_host": 2, "tree": True, "slow_ranks": [3], "slow_by": 1500},
            ("late_rank", [2, 3]),
            id="each role shows another part of its time",
        ),
        pytest.param(
            {"stages": 3, "slow_ranks": [6], "slow_by": 5000, "fault_share": 0.4, "seed": 5},
            ("late_rank", [6]),
            id="a stage is late now and then",
        ),
    ],
)
def test_without_gpu_timing_only_the_culprit_is_named(plan, expected):
    simulate(**plan, steps=2000, gpu_timing=False, sampled=True)
    assert [(one["kind"], one["suspects"]) for one in analyze("job")["findings"]] == [expected]


def overlapping_job(seed, operations, delay=0, share=1):
    """Two ranks run two communicators side by side, and rank 1 starts a share of the rounds late."""
    pick, lines, now = random.Random(seed), [], 10**18
    for seq in range(operations):
        late, ends = delay * (pick.random() < share), []
        for comm in ("0x1", "0x2"):
            arrivals = [now + int(pick.expovariate(1 / MS)) + late * rank for rank in range(2)]
            ends.append(max(arrivals) + 5 * MS)
            for rank in range(2 * (pick.random() < 0.01)):
                line = {"kind": "coll", "weight": 100, "function": "AllGather", "seq": seq, "bytes": 4096}
                line |= {"comm": comm, "rank": rank, "ranks": 2, "duration_source": "gpu"}
                line |= {"start_unix_ns": arrivals[rank], "duration_ns": ends[-1] - arrivals[rank]}
                lines.append(line | {"host": f"h{rank}", "pid": 1, "process_rank": rank, "world_size": 2})
        now = max(ends)
    write("job.jsonl", lines)
    return analyze("job.jsonl")


def test_communicators_that_overlap_neither_make_a_late_rank_nor_double_its_cost():
    assert [seed for seed in range(30) if overlapping_job(seed, 1200)["findings"]] == []
    (finding,) = overlapping_job(0, 5000, delay=7 * MS)["findings"]
    assert (finding["rank"], finding["cost_share"]) == (1, pytest.approx(0.5, abs=0.1))


def test_a_rank_that_is_late_now_and_then_is_named_once_there_are_enough_samples():
    def reports(operations):
        return [overlapping_job(seed, operations, delay=20 * MS, share=0.3) for seed in range(8)]

    few = reports(1500)
    assert {finding["rank"] for report in few for finding in report["findings"]} <= {1}
    assert not any("all_clear" in report for report in few)
    assert [[finding["rank"] for finding in report["findings"]] for report in reports(15000)] == [[1]] * 8


def test_graph_replays_are_counted_by_whichever_number_advances():
    lines = sampled_job(0, late_rank=1)
    reports = []
    for numbers in (lambda seq: (seq, 0), lambda seq: (seq, 1), lambda seq: (7, seq + 1)):
        write("job.jsonl", [line | dict(zip(("seq", "replay"), numbers(line["seq"]))) for line in lines])
        report = analyze("job.jsonl")
        reports.append((report["findings"][0]["cost_share"], report["jobs"][0]["operations"][0]["count"]))
    assert reports[1:] == reports[:1] * 2


def test_a_links_steps_that_wait_at_once_cost_their_time_once():
    lines = sampled_job(0)
    for line in [line for line in lines if line["comm"] in ("0x1", "0x2")]:
        for way in ("send", "recv"):
            wait = MS if line["process_rank"] == (way == "recv") else MS // 100
            end = {"peer": 1 - line["rank"], "channel": 0, "direction": way, "duration_ns": wait}
            lines += [
                line | end | {"kind": "proxy_step", "step": step, "wait_wire_ns": wait} for step in range(8)
            ]
            lines.append(line | end | {"kind": "proxy_op", "wait_wire_ns": 8 * wait})
    write("job.jsonl", lines)
    (finding,) = analyze("job.jsonl")["findings"]
    assert (finding["kind"], finding["rank"], finding["peer"]) == ("slow_link", 0, 1)
    assert finding["cost_share"] == pytest.approx(1 / 4.1, abs=0.06)


def test_a_slow_link_is_named_beside_a_late_rank_unless_that_is_its_sender():
    def with_slow_link_from(sender):
        lines = sampled_job(0, late_rank=1)
        for line in lines[:]:
            for way in ("send", "recv"):
                is_slow = line["comm"] in ("0x1", "0x2") and line["process_rank"] == (
                    sender if way == "send" else sender ^ 1
                )
                step = {"kind": "proxy_step", "peer": 1 - line["rank"], "channel": 0, "direction": way}
                lines.append(line | step | {"wait_wire_ns": 2 * MS if is_slow else MS // 10})
        write("job.jsonl", lines)
        return verdict("job.jsonl")

    assert with_slow_link_from(2) == [("late_rank", 1), ("slow_link", 2, 3)]
    assert with_slow_link_from(0) == [("late_rank", 1), ("slow_link", 0, 1)]
    assert with_slow_link_from(1) == [("late_rank", 1)]


def test_files_as_they_are_saved_and_gathered():
    lines = sampled_job(0, late_rank=1)
    write("clean.jsonl", lines)
    text, expected = Path("clean.jsonl").read_text(), analyze("clean.jsonl")["findings"]
    Path("saved").mkdir()
    Path("saved/ONE.JSON.GZ").write_bytes(
        gzip.compress(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    )
    Path("saved/pretty.json").write_text(
        "".join(json.dumps(line, indent=2, sort_keys=True) for line in lines[:90])
    )
    assert analyze("saved")["findings"] == expected
    assert (
        json.loads(run(RINGSIDE, "analyze", "--json", "/dev/stdin", input=text).stdout)["findings"]
        == expected
    )

    first, rest = text.split("\n", 1)
    Path("noisy.jsonl").write_text(
        f'{first}\nringside: 3 earlier samples, "lost"\n{{"kind": "coll"}}\n{rest}{first[:40]}'
    )
    report = analyze("noisy.jsonl")
    assert report["findings"] == expected
    assert [problem["cause"].split(" at byte")[0] for problem in report["file_problems"]] == [
        "it is cut short",
        "1 damaged value left out, the first",
        "1 line left out, for lack of a sample's fields",
    ]
    assert "only `ringside analyze` takes" in run(RINGSIDE, "merge", "clean.jsonl", "-o", "x", code=1).stderr
    assert (
        "one of the inputs" in run(RINGSIDE, "analyze", "clean.jsonl", "--html", "clean.jsonl", code=1).stderr
    )


def labelled(text, label):
    return "".join(label + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(
    ("gather", "left_out"),
    [
        (lambda text: labelled(text, "gpu-01.example: "), 0),
        (lambda text: labelled(text, "  7: "), 0),
        (lambda text: run("jq", "--slurp", input=text).stdout, 0),
        (lambda text: run("jq", "--slurp", "--compact-output", input=text).stdout, 0),
        (lambda text: "[notice] Welcome {user\r\n\nWarning: added a key\n" + labelled(text, "h0: "), 2),
    ],
    ids=["pdsh", "srun --label", "array", "compact array", "banner"],
)
def test_samples_as_a_remote_shell_or_jq_passes_them_on(gather, left_out):
    # Times that survive jq, which keeps 17 digits of a double; and more lines than one read takes.
    lines = [
        line | {"start_unix_ns": line["start_unix_ns"] // 3200 * 3200} for line in sampled_job(0, late_rank=1)
    ]
    write("clean.jsonl", lines * 8)
    Path("all.txt").write_text(gather(Path("clean.jsonl").read_text()))
    clean, report = analyze("clean.jsonl"), analyze("all.txt")
    assert (report["findings"], report["jobs"]) == (clean["findings"], clean["jobs"])
    assert [problem["cause"].split(" left out")[0] for problem in report["file_problems"]] == (
        [f"{left_out} damaged values"] if left_out else []
    )


def test_samples_in_an_archive_are_read_whole():
    write("clean.jsonl", sampled_job(0))
    run("tar", "czf", "all.tar.gz", "clean.jsonl")
    assert analyze("all.tar.gz") == analyze("clean.jsonl")


def test_too_few_samples_say_so_and_traces_beside_them_are_another_job():
    write("few.jsonl", sampled_job(0, late_rank=1)[:12])
    simulate()
    report = analyze("few.jsonl", "job")
    assert [job["from_samples"] for job in report["jobs"]] == [True, False]
    assert report["findings"] == []
    assert any("too few of their arrivals" in doubt["text"] for doubt in report["cannot_tell"])


def test_wild_numbers_do_no_harm():
    pick, lines = random.Random(0), sampled_job(0, late_rank=1)
    lines += [
        line | {"kind": "proxy_step", "peer": 1 - line["rank"], "direction": way, "wait_wire_ns": 5}
        for line in lines
        for way in ("send", "recv")
    ]
    for line in lines[1:]:
        line[pick.choice(list(line))] = pick.choice(
            [-1, 0, 1, 10**9, 2**62, 2**63 - 1, 2**64 - 1, 1e300, "x", None, []]
        )
    write("wild.jsonl", lines)
    assert analyze("wild.jsonl", "--html", "page.html")["jobs"]


@pytest.mark.unsanitized
def test_the_samples_in_maps_of_version_1_name_a_late_rank(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "2")
    nccl("--bytes 64K --iters 80 --compute-us 10000 --slow-rank 1 --slow-us 20000", ranks=3)
    assert [(job["from_samples"], job["from_summaries"]) for job in analyze("run")["jobs"]] == [(False, True)]
    for path in Path("run").glob("samples-*"):
        patch(path, VERSION_AT, b"\1")
    report = analyze("run")
    assert [(finding["kind"], finding["rank"]) for finding in report["findings"]] == [("late_rank", 1)]
    assert [(job["ranks"], job["from_samples"]) for job in report["jobs"]] == [(3, True)]
