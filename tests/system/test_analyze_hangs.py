"""Hangs and mismatches that real NCCL cannot be made to show on a CPU, as dumps written here."""

from pathlib import Path

import pytest
from support import analyze, rewrite, verdict
from written_dumps import PAIR, SECOND, THIRD, WORLD, Dump

pytestmark = pytest.mark.one_thread


def cause():
    (finding,) = analyze(".")["findings"]
    return finding["cause"], finding["rank"]


def test_the_rank_that_never_called_is_named_though_another_has_no_file():
    Dump(0).open().save()
    Dump(1).open().save()
    Dump(3, reason="request").save()
    assert cause() == ("never_joined", 3)
    assert "Missing, with no file: rank 2." in analyze(".")["findings"][0]["evidence"]


def test_all_ranks_with_no_file_are_suspects():
    Dump(0).open().save()
    Dump(2).open().save()
    (finding,) = analyze(".")["findings"]
    assert (finding["cause"], finding["suspects"], finding["host"]) == ("missing", [1, 3], None)


def test_a_rank_that_is_stuck_in_another_communicator_is_a_victim():
    Dump(0).open().save()
    Dump(1).open().save()
    Dump(2, comms={PAIR: (0, 2)}).open(PAIR).save()
    Dump(3, comms={PAIR: (1, 2)}, reason="request").save()
    assert cause() == ("never_joined", 3)


def test_a_gpu_that_never_began_what_its_host_called():
    for rank in range(4):
        Dump(rank).open(on_gpu=rank != 2).save()
    assert cause() == ("gpu_stuck", 2)


def test_communicators_called_in_different_orders():
    Dump(0, 2, comms={PAIR: (0, 2)}).open(WORLD).open(PAIR, on_gpu=False).save()
    Dump(1, 2, comms={PAIR: (1, 2)}).open(PAIR).open(WORLD, on_gpu=False).save()
    assert cause()[0] == "deadlock"


@pytest.mark.parametrize("astray", [{"seq": 3}, {"function": "AllGather", "seq": 0}])
def test_the_rank_that_uses_communicators_in_another_order_is_named(astray):
    for rank in range(4):
        dump = Dump(rank, comms={PAIR: (rank, 4)})
        (dump.open(PAIR, **astray) if rank == 2 else dump.open(WORLD)).save()
    (finding,) = analyze(".")["findings"]
    assert (finding["cause"], finding["suspects"]) == ("deadlock", [2])
    assert [line.split(" last called ")[0] for line in finding["evidence"] if " last called " in line] == [
        "Rank 2",
        "Rank 0",
    ]


def test_the_rank_that_skips_an_exchange_is_named():
    for rank in range(4):
        dump = Dump(rank, comms={PAIR: (rank, 4)})
        (dump.open(WORLD) if rank == 2 else dump.open(PAIR, function="Recv", seq=0, peer=2)).save()
    assert cause() == ("deadlock", 2)


def test_the_one_rank_that_calls_a_barrier_is_named():
    for rank in range(4):
        (Dump(rank).open() if rank == 1 else Dump(rank, reason="request")).save()
    (finding,) = analyze(".")["findings"]
    assert (finding["cause"], finding["suspects"]) == ("extra_call", [1])
    assert "The others may be at fault" in finding["evidence"][-1]


def test_the_ranks_that_broke_with_their_past_are_named_though_they_are_not_the_fewest():
    for rank in range(5):
        dump = Dump(rank, 5, comms={PAIR: (rank, 5), THIRD: (rank, 5)})
        for seq in range(3, 9):
            for comm in (WORLD, PAIR, THIRD):
                dump.add(comm, "coll", "AllReduce", {"seq": seq, "duration_source": "gpu"})
        if rank < 2:
            dump.open(THIRD, seq=9)
        elif rank < 4:
            dump.open(WORLD, seq=9)
        else:
            dump.add(WORLD, "coll", "AllReduce", {"seq": 9, "duration_source": "gpu"}).open(PAIR, seq=9)
        dump.save()
    (finding,) = analyze(".")["findings"]
    assert (finding["cause"], finding["suspects"]) == ("deadlock", [0, 1])
    assert "broke with the order of its own earlier calls" in finding["evidence"][-1]


def test_a_chain_of_waits_is_told_from_its_end():
    for rank in range(2):
        Dump(rank).open().save()
    Dump(2, comms={PAIR: (0, 2)}).open(PAIR).save()
    Dump(3, comms={PAIR: (1, 2)}, reason="request").save()
    waits = analyze(".")["findings"][0]["waits"]
    assert {(tuple(wait["ranks"]), int(wait["comm"], 16), tuple(wait["for_ranks"])) for wait in waits} == {
        ((0, 1), WORLD, (2, 3)),
        ((2,), PAIR, (3,)),
    }


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ("waits waits waits", ("in_call", 0, [0])),
        ("idle waits waits", ("never_joined", 1, [1])),
        ("unsaved waits waits", ("missing", 1, [1])),
        ("idle", ("never_joined", 1, [1])),
        ("unsaved", ("missing", 1, [1])),
        ("idle idle", ("never_joined", None, [1, 2])),
        ("calls", ("unknown", None, [0, 1])),
    ],
)
def test_a_rank_inside_a_call_is_named_only_if_it_can_wait_for_nobody(others, expected):
    for rank, state in enumerate(["calls", *others.split()]):
        dump = Dump(rank, len(others.split()) + 1, reason="peer_hang" if state == "idle" else "hang")
        if state != "unsaved":
            {"calls": dump.in_call, "waits": dump.open}.get(state, lambda: None)()
            dump.save()
    (finding,) = analyze(".")["findings"]
    assert (finding["cause"], finding["rank"], finding["suspects"]) == expected


def test_a_call_that_an_earlier_dump_shows_open_has_returned_if_a_later_one_lacks_it():
    Dump(0, 2).in_call().save()
    Path("dump-0.json").rename("earlier.json")
    Dump(1, 2, reason="peer_hang").save()
    assert cause() == ("never_joined", 1)
    Dump(0, 2, reason="request").save()
    rewrite("dump-0.json", lambda whole: whole["ringside"].update(start_unix_ns=1, stop_unix_ns=301 * 10**9))
    assert verdict(".") == []


def test_a_hang_that_began_after_the_time_asked_for_is_left_out():
    for rank in range(2):
        dump = Dump(rank, 2).add(WORLD, "coll", "AllGather", {"seq": 0}, 2 * SECOND)
        (dump.open() if rank == 0 else dump).save()
    for path in Path().glob("dump-*"):
        rewrite(path, lambda whole: whole.update(baseTimeNanoseconds=1_798_000_000 * 10**9))
        rewrite(path, lambda whole: whole["ringside"].update(stop_unix_ns=1_798_000_300 * 10**9))
    assert verdict(".", "--to", "1798000100") == verdict(".", "--from", "1798000100") == [("hang", 1)]
    assert verdict(".", "--to", "1798000001") == []


def test_a_receive_whose_send_never_came():
    Dump(0, 2).open(function="Recv", seq=0, peer=1).save()
    Dump(1, 2, reason="request").save()
    assert cause() == ("never_joined", 1)


def test_a_receive_that_is_posted_behind_a_send_with_no_data_waits_for_nobody():
    Dump(0, 2).on_network("Send", 1, waiting_for="gpu").on_network("Recv", 1, waiting_for="wire").save()
    Dump(1, 2).on_network("Recv", 0, waiting_for="wire").save()
    assert cause() == ("gpu_stuck", 0)


def test_where_all_are_stuck_alike_none_is_singled_out():
    for rank in range(4):
        Dump(rank).open().save()
    (finding,) = analyze(".")["findings"]
    assert (finding["cause"], finding["suspects"]) == ("unknown", [0, 1, 2, 3])
    assert (finding["rank"], finding["host"]) == (None, None)


def test_a_dump_of_a_running_job_is_no_hang():
    Dump(0, 2, reason="request").open(lasting=20_000).save()
    Dump(1, 2, reason="request").save()
    assert verdict(".") == []


def test_gpus_that_compute_for_long_are_no_hang():
    for rank in range(2):
        Dump(rank, 2, reason="request").open(on_gpu=False, lasting=10 * SECOND).save()
    assert verdict(".") == []


@pytest.mark.parametrize(
    ("odd", "differs_in"),
    [
        ({"bytes": 32}, "size"),
        ({"datatype": "ncclInt32"}, "type"),
        ({"function": "AllGather", "seq": 0}, "function"),
    ],
)
def test_a_mismatch_names_the_minority_and_explains_its_hang(odd, differs_in):
    for rank in range(4):
        Dump(rank).open(**(odd if rank == 1 else {})).save()
    (finding,) = analyze(".")["findings"]
    assert (finding["kind"], finding["suspects"], finding["differs_in"]) == ("mismatch", [1], differs_in)


def test_of_two_ranks_that_disagree_the_one_that_changed_comes_first():
    Dump(0, 2).open(bytes=32).save()
    Dump(1, 2).open().save()
    (finding,) = analyze(".")["findings"]
    assert (finding["rank"], sorted(finding["suspects"])) == (0, [0, 1])


@pytest.mark.parametrize(("dropped", "found"), [(0, ["mismatch"]), (1, [])])
def test_a_send_and_its_receive_must_agree_unless_their_count_may_be_off(dropped, found):
    Dump(0, 2).add(WORLD, "p2p", "Send", {"peer": 1, "bytes": 8}).save(dropped)
    Dump(1, 2).add(WORLD, "p2p", "Recv", {"peer": 0, "bytes": 16}).save()
    assert [finding[0] for finding in verdict(".")] == found


def test_an_operation_that_one_trace_leaves_out_is_no_mismatch():
    for rank in range(2):
        dump = Dump(rank, 2)
        for function, seq in [("Broadcast", 0), ("AllReduce", 3), ("Broadcast", 1)][rank:]:
            dump.add(WORLD, "coll", function, {"seq": seq})
        dump.save()
    assert verdict(".") == []
