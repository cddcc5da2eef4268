"""Real NCCL on NVLink hosts with GPU timing off, and on hosts that run ahead."""

import collections
import itertools
import os
import signal
import time
from pathlib import Path

import pytest
from support import analyze, eventually, hangs, have_dumped, job_command, json_lines, read_until, traces


@pytest.fixture(autouse=True)
def _as_in_a_fleet(_private_settings, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "2s")


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        ("--hang-rank 6 --hang-at 3", 6),
        ("--tp 4 --hang-rank 1 --hang-at 3", 1),
        ("--tp 4 --norm --skip-rank 6 --hang-at 3", 6),
    ],
)
def test_the_folder_alone_names_the_rank_that_hangs_an_nvlink_host(nccl, fault, culprit):
    nccl(f"--bytes 64K --iters 8 {fault}", "2.30.7", ranks=8, gpus_per_node=4, until=have_dumped(*range(8)))
    for paths in (["out"], ["out", "run"]):
        assert hangs(*paths) == [("never_joined", [culprit])]


@pytest.mark.unsanitized
@pytest.mark.parametrize("version", ["2.26.5", "2.30.7"])
def test_a_hang_is_found_after_an_all_to_all_has_shifted_the_stamps(nccl, monkeypatch, version):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "on")
    workload = "--op alltoall --bytes 64K --iters 8 --hang-rank 2 --hang-at 4"
    nccl(workload, version, ranks=4, gpus_per_node=2, until=have_dumped(0, 1))
    assert hangs("out") == [("missing", [2])]  # its host writes no dump
    assert hangs("out", "run") == [("never_joined", [2])]


@pytest.mark.unsanitized
def test_one_delay_in_an_all_to_all_is_not_one_for_each_peer(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    delay = "--slow-rank 2 --slow-us 1000000 --fault-from 15 --fault-until 16"
    nccl(f"--op alltoall --bytes 64K --iters 30 {delay}", "2.30.7", ranks=6)
    (finding,) = analyze("out")["findings"]
    assert (finding["kind"], finding["suspects"], len(finding["stops"])) == ("stall", [2], 1)
    assert finding["cost_ns"] == pytest.approx(1e9, rel=0.2)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("version", "nics", "extra", "rank"),
    [
        ("2.30.7", False, "--op mixed", 6),
        ("2.26.5", True, "", 6),
        ("2.32.3", False, "--graph", 6),
        (
            "2.32.3",
            True,
            "--op mixed",
            1,
        ),  # the other host waits in an earlier collective than most of its own
        ("2.27.3", True, "--op mixed --graph", 1),  # ranks count replays apart
        (
            "2.26.5",
            False,
            "--op mixed --graph",
            5,
        ),  # receives are posted behind a replay that is not reported
    ],
)
def test_a_frozen_gpu_names_no_rank_of_another_host(nccl, version, nics, extra, rank):
    workload = (
        f"--no-check --iters 8 --slow-rank {rank} --slow-gpu --slow-us 1000000000 --fault-from 3 {extra}"
    )
    nccl(workload, version, ranks=8, gpus_per_node=4, nics=nics, until=have_dumped(*range(8)))
    for paths in (["out"], ["out", "run"]):
        ((cause, suspects),) = hangs(*paths)
        assert cause == "gpu_stuck"
        assert rank in suspects
        assert {suspect // 4 for suspect in suspects} == {rank // 4}


@pytest.mark.unsanitized
def test_a_frozen_gpu_in_the_middle_of_a_single_tree_spares_the_root(nccl, monkeypatch):
    monkeypatch.setenv("NCCL_ALGO", "Ring;allreduce:Tree")
    fault = "--slow-rank 5 --slow-gpu --slow-us 1000000000 --fault-from 4"
    workload = f"--no-check --bytes 256K --tp 2 --layers 2 --iters 8 {fault}"
    nccl(workload, "2.27.3", ranks=6, gpus_per_node=2, nics=True, until=have_dumped(*range(6)))
    assert hangs("out") == [("gpu_stuck", [4, 5])]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("op", "algorithm", "gpus", "nics", "slow_rank"),
    [
        ("allreduce", "Tree", 2, False, None),
        ("allreduce", "Tree", 2, False, 5),
        ("allreduce", "Tree", 4, True, 3),  # the root of the only tree, in some steps
        ("allreduce", "Ring", 4, False, 6),
        ("allreduce", "Ring", 4, True, 6),
        ("alltoall", "Ring", 4, True, 6),
    ],
)
def test_only_the_late_rank_of_an_nvlink_host_is_named(
    nccl, monkeypatch, op, algorithm, gpus, nics, slow_rank
):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    monkeypatch.setenv("NCCL_ALGO", f"Ring;allreduce:{algorithm}")
    fault = f"--slow-rank {slow_rank} --slow-us 90000" if slow_rank else ""
    fault += " --fault-every 2" * (slow_rank == 3)
    nccl(
        f"--no-check --op {op} --bytes 256K --compute-us 30000 --iters 15 {fault}",
        "2.30.7",
        ranks=8,
        gpus_per_node=gpus,
        nics=nics,
    )
    report = analyze("out")
    found = [(finding["kind"], finding["suspects"]) for finding in report["findings"]]
    assert found == ([("late_rank", [slow_rank])] if slow_rank else [])
    if op == "alltoall":
        (row,) = [row for row in report["jobs"][0]["operations"] if row["function"] == "AlltoAll"]
        assert row["count"] == 15
        assert row["busbw_gbs"] > 0


@pytest.mark.unsanitized
def test_ends_that_count_replays_apart_make_no_slow_link(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    monkeypatch.setenv("NCCL_ALGO", "Ring;allreduce:Tree")
    # Rank 4 has network work in both all-reduces of the graph, and rank 3 in one.
    workload = "--no-check --op mixed --graph --bytes 256K --compute-us 10000 --iters 16"
    nccl(f"{workload} --slow-sender 3 --slow-receiver 4 --link-mbs 2", "2.26.5", ranks=8, gpus_per_node=2)
    for path in ("out", "run"):
        links = [one for one in analyze(path)["findings"] if one["kind"] == "slow_link"]
        assert [(link["sender"], link["peer"]) for link in links] == [(3, 4)], path


@pytest.mark.unsanitized
def test_sends_through_a_sibling_s_nic_count_for_their_own_rank(nccl, agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    running = agent()
    # Rank 1 sends to rank 2 through rank 0's NIC, and rank 0 to rank 3 through rank 1's.
    workload = "--no-check --iters 12 --slow-sender 0 --slow-receiver 2 --link-mbs 10"
    nccl(workload, "2.30.7", ranks=4, gpus_per_node=2, nics=True)
    report = analyze("out")
    assert [(one["kind"], one["host"], one["via"], one["peer"]) for one in report["findings"]] == [
        ("slow_link", "node0", 0, 2)
    ]
    links = report["jobs"][0]["links"]
    assert all(link["via"] == link["sender"] ^ 1 for link in links)
    sent = collections.Counter()
    for link in links:
        sent[link["sender"], link["receiver"]] += link["bytes"]
    assert sum(sent.values()) == 2 * 12 * 1.5 * (1 << 20)

    sampled = collections.Counter()
    for step in json_lines("samples", "--kind", "proxy_step"):
        if step["direction"] == "send":
            assert (step["function"], step["seq"] < 12) == ("AllReduce", True)
            sampled[step["rank"], step["peer"]] += step["bytes"]
    assert sampled == sent
    for (sender, receiver), size in sent.items():
        running.when_total(
            "ringside_peer_bytes_total", size, rank=str(sender), peer=str(receiver), direction="send"
        )


@pytest.mark.unsanitized
@pytest.mark.parametrize("version", ["2.26.5", "2.32.3"])
def test_by_default_a_one_host_graph_gets_no_callback_in_its_replays(nccl, monkeypatch, version):
    def collectives_with(timing):
        monkeypatch.setenv("RINGSIDE_GPU_TIMING", timing)
        monkeypatch.setenv("RINGSIDE_RUN_DIR", timing)
        nccl("--graph --iters 12", version, gpus_per_node=2)
        return json_lines("status")[0]["totals"]["coll"]["count"]

    assert collectives_with("auto") <= 2  # the eager one, and the capture
    assert collectives_with("on") == 12


@pytest.mark.unsanitized
@pytest.mark.parametrize(("in_flight", "channels"), [(100, 2), (1000, 16)])
def test_dumps_and_maps_agree_on_a_hang_under_a_long_queue(nccl, monkeypatch, in_flight, channels):
    monkeypatch.setenv("NCCL_MIN_NCHANNELS", str(channels))
    workload = f"--no-check --bytes 1M --iters 3 --in-flight {in_flight} --hang-rank 1 --hang-at 1"
    # Maps alone show a hang only after five times the longest operation, which a busy machine draws out.
    nccl(workload, "2.30.7", until=lambda: have_dumped(0, 1)() and hangs("run"))
    # On a busy machine, a slow start can have been reported first.
    evidence = [max(Path("out").glob("dump-*-rank0-*.json")), "out", "run"]
    for count in (1, 2):
        for paths in itertools.combinations(evidence, count):
            assert [suspects for _, suspects in hangs(*paths)] == [[1]], paths


def test_top_shows_a_sibling_s_sends_in_the_row_of_their_rank(spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    for rank, actions in enumerate(["init send-for-sibling wait", "init-rank-1 wait"]):
        spawn(["env", f"RANK={rank}", *job_command(actions)])
    eventually(lambda: list(Path("run").glob("*")))
    owner, carrier = eventually(lambda: len(rows := json_lines("top")) == 2 and rows[0]["stuck"] and rows)
    assert (owner["rank"], owner["stuck"]) == (1, "AllReduce #0 waits for wire, peer 2")
    assert owner["sent_gbs"] > 0
    assert not carrier["stuck"]
    assert not carrier["sent_gbs"]


def test_a_process_with_two_gpus_keeps_its_ranks_apart(spawn, agent, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    running = agent()
    read_until(spawn(job_command("init work init-rank-1 work work dump wait")), "dump")
    for rank, count in enumerate([100, 200]):
        running.when_total(
            "ringside_peer_bytes_total", count * 8 * 4096, comm_rank=str(rank), direction="send"
        )
    rows = sorted(json_lines("top"), key=lambda row: row["comm_rank"])
    assert [round(row["operations_per_second"] * row["seconds"]) for row in rows] == [100, 200]
    assert collections.Counter(coll["rank"] for coll in traces()[0].args("coll")) == {0: 100, 1: 200}
    assert [job["ranks"] for job in analyze("out")["jobs"]] == [2]


@pytest.mark.slow
def test_time_in_which_the_process_stood_still_is_no_hang(spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "3s")
    process = spawn(job_command("init hang wait"))
    read_until(process, "hang")
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(3.5)
    resumed_at = time.time_ns()
    os.kill(process.pid, signal.SIGCONT)
    (dump,) = eventually(lambda: traces("dump-*.json"))
    assert dump.metadata["stop_unix_ns"] - resumed_at > 1e9


@pytest.mark.unsanitized
def test_a_wait_that_ended_is_no_hang(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "500ms")
    nccl("--iters 3 --slow-rank 1 --slow-us 2000000 --fault-from 2")
    assert [cause for cause, _ in hangs(*Path("out").glob("dump-*"))] == ["never_joined"]
    assert hangs("out") == hangs("out", "run") == []


def test_an_idle_job_writes_nothing_when_another_hangs(spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "300ms")
    idle, peer = spawn(job_command("init-other wait")), spawn(job_command("init wait"))
    read_until(idle, "init-other")
    read_until(peer, "init")
    stuck = spawn(job_command("init hang wait"))
    eventually(lambda: len(traces()) >= 2)
    time.sleep(0.5)
    reasons = {dump.metadata["pid"]: dump.metadata["reason"] for dump in traces()}
    assert reasons == {stuck.pid: "hang", peer.pid: "peer_hang"}


def test_a_map_shows_a_hang_in_the_last_of_300_communicators(spawn):
    process = spawn(job_command("init-many hang-sending wait"))
    read_until(process, "hang-sending")
    eventually(lambda: json_lines("status")[0]["open"])
    time.sleep(1.5)
    process.kill()
    process.wait()
    assert [finding["kind"] for finding in analyze("run")["findings"]] == ["hang"]


@pytest.mark.slow
@pytest.mark.one_thread
def test_a_dump_that_is_cut_short_still_shows_the_hang(spawn):
    read_until(spawn(job_command("init work-long hang-sending wait")), "hang-sending")
    (dump,) = eventually(traces)
    whole = dump.path.read_bytes()
    Path("cut.json.partial").write_bytes(whole[: len(whole) // 10])
    assert hangs("cut.json.partial") == hangs(dump.path) == [("missing", [1])]
