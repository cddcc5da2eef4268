"""Verdicts on kept maps and traces of the rig's own workload under real NCCL."""

import kept_runs
import pytest
from support import RINGSIDE, SOURCE, analyze

pytestmark = pytest.mark.one_thread


def only_finding_in(seed):
    truth, report = kept_runs.ask_why(RINGSIDE, SOURCE / f"tests/accuracy/kept/rig/{seed}-faulty.tar.gz")
    (finding,) = report["findings"]
    assert truth.agrees_with([finding]), finding["summary"]
    return truth, finding


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(9401, id="a tensor parallel sibling waits unseen for a slow link"),
        pytest.param(9437, id="a slow sender's end is noted after its node has gone on"),
        pytest.param(9488, id="a graph's collectives show on only some ranks of a node"),
        pytest.param(9518, id="a node that waits for a stopped rank has no stop of its own"),
        pytest.param(9549, id="a replica's luck is held against the noise of its own stage"),
        pytest.param(9561, id="receives hide the first stage's work, and the last is heavy"),
        pytest.param(9812, id="a node begins to send while one of its ranks still waits for a slow link"),
        pytest.param(9929, id="one of two nodes seems queued, as it sends over a slow link"),
    ],
)
def test_without_gpu_timing_the_one_fault_is_found_at_its_cost(seed):
    truth, finding = only_finding_in(seed)
    assert finding["cost_share"] == pytest.approx(truth.cost, rel=1 / 3)


def test_the_work_that_a_slow_link_hides_on_its_sender_s_node_comes_back_when_it_is_mended():
    _, finding = only_finding_in(9722)
    # A step takes 47 ms with the fault and 18 ms without. Some of the run is without it.
    assert 0.35 < finding["cost_share"] < 0.6


def test_a_link_s_episode_is_found_among_the_few_messages_that_summaries_keep():
    _, finding = only_finding_in(9500)
    assert finding["to_unix_ns"] - finding["from_unix_ns"] == pytest.approx(40 * 11.9e6, rel=0.25)


def test_a_link_that_is_slow_now_and_then_is_found_though_healthy_messages_vary_as_much():
    truth, finding = only_finding_in(6326)
    assert finding["cost_share"] == pytest.approx(truth.cost, abs=0.05)


def test_the_sender_whose_proxy_a_slow_link_keeps_busy_is_not_called_late_too():
    (finding,) = analyze(SOURCE / "tests/accuracy/kept/rig/6305-traces.tar.gz")["findings"]
    assert (finding["kind"], finding["suspects"]) == ("slow_link", [0, 1])


def test_a_sender_s_end_that_is_stamped_after_its_next_kernel_began_is_no_sign_of_overlap():
    (finding,) = analyze(SOURCE / "tests/accuracy/kept/rig/6505-traces.tar.gz")["findings"]
    assert (finding["kind"], finding["suspects"]) == ("slow_link", [0, 1])


def test_one_hiccup_does_not_make_a_host_late_that_is_always_a_little_behind():
    _, report = kept_runs.ask_why(RINGSIDE, SOURCE / "tests/accuracy/kept/rig/9911-healthy.tar.gz")
    assert report["findings"] == []
    assert report["jobs"][0]["step_breakdown"]
