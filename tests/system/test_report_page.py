"""The page that `analyze --html` writes, as a real browser draws it."""

import html
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from browser import elements_of
from support import analyze, rewrite, simulate
from written_dumps import PAIR, Dump

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow]


def drawn(*arguments):
    """The page's elements once its script has run, and the report."""
    report = analyze(*arguments, "--html", "page.html")
    return elements_of("page.html"), report


def hints(page, chart):
    return re.findall("<title>(.*?)</title>", re.search(f'<svg class="{chart}".*?</svg>', page, re.S)[0])


def test_the_page_shows_the_findings_and_each_chart_points_at_the_fault():
    simulate("good", data=6, seed=1)
    simulate(data=6, slow_ranks=[4], slow_link=(0, 1), link_slowdown=6)
    page, report = drawn("job", "--baseline", "good")
    for finding in report["findings"]:
        assert finding["summary"][1:] in page
    late = [re.match(r"rank (\d+) on gpu-\d .* (\d+)%", hint).groups() for hint in hints(page, "heat")]
    assert {rank for rank, percent in late if int(percent) > 30} == {"4"}
    assert [hint.split(",")[0] for hint in hints(page, "links")][0::6] == ["rank 0 to 1"]
    assert len(hints(page, "links")) == 6
    assert [hint.split(":")[0] for hint in hints(page, "bandwidth")] == [
        "AllReduce, 6 ranks, 4 B",
        "AllReduce, 6 ranks, 64 MiB",
    ]
    parts = dict(hint.rstrip("%").split(": ") for hint in hints(page, "breakdown"))
    assert int(parts["waiting for late ranks"]) == pytest.approx(30, abs=4)
    waits = {hint.split(",")[0] for hint in hints(page, "step") if re.search(r"waits for [34]\S* ms", hint)}
    assert waits == {f"rank {rank}" for rank in (0, 1, 2, 3, 5)}
    assert re.search(r'class="path" d="M180 ', page)
    assert "Changes from the baseline" in page
    assert "NaN" not in page


def test_a_large_job_is_grouped_and_text_from_its_traces_stays_text():
    markup = '</script><!--<img src=x onerror="document.body.remove()">'
    files = simulate(data=130, steps=9, messages=1, slow_ranks=[77])
    rewrite(files[77], lambda whole: whole["ringside"].update(host=markup))
    page, _ = drawn("job")
    assert f"Rank 77 on host {html.escape(markup, quote=False)} arrives" in page
    assert "<img" not in page
    assert re.findall('class="culprit">(.*?)<', page) == ["77", "75\N{EN DASH}77"]


def test_the_timeline_marks_an_episode_at_its_time_of_day(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    simulate(data=8, gpus_per_host=2, steps=200, messages=1, slow_ranks=[2], fault_steps=range(100, 130))
    page, report = drawn("job")
    began = datetime.fromtimestamp(
        report["findings"][0]["from_unix_ns"] / 1e9, timezone(timedelta(hours=5.5))
    )
    assert f"From {began:%Y-%m-%d %H:%M:%S} GMT+5:30" in page
    ((start, width),) = re.findall(r'class="episode" x="([\d.]+)" y="\d+" width="([\d.]+)"', page)
    assert ((float(start) - 180) / 720, float(width) / 720) == pytest.approx((0.47, 0.2), abs=0.02)
    assert re.findall('class="host">(.*?)<', page)[:4] == [f"gpu-{host}" for host in range(4)]


def test_samples_fill_the_heat_map():
    simulate(sampled=True, steps=2000, messages=1, slow_ranks=[2])
    late = [re.match(r"rank (\d+) .* (\d+)%", hint).groups() for hint in hints(drawn("job")[0], "heat")]
    assert {rank for rank, percent in late if int(percent) > 50} == {"2"}


def test_a_hang_shows_who_waits_for_whom():
    for rank in range(4):
        dump = Dump(rank, comms={PAIR: (rank, 4)})
        (dump.open(PAIR) if rank == 2 else dump.open()).save()
    page, _ = drawn(*Path().glob("dump-*"))
    assert hints(page, "waits")[::3] == ["ranks 0\N{EN DASH}1, 3 on n0 +2", "rank 2 on n2"]
    assert page.count('class="node astray"') == 2


def test_the_all_clear_says_what_would_have_shown():
    simulate()
    assert "A late rank that cost 8% of the run would have shown." in drawn("job")[0]


def test_a_job_with_nothing_to_chart_says_so():
    simulate(gpu_timing=False, gpus_per_host=4, steps=2)
    page, _ = drawn("job")
    assert "Can't tell whether" in page
    assert "No arrivals could be compared" in page
    assert "No operation has a known bus bandwidth" in page
