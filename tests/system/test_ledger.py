"""What `watch` counts for the fleet's database, and the reports that it keeps."""

import shutil
import time
from pathlib import Path

import pytest
from databases import fleet, start_database
from fleet import TOKEN, fetch, status_of, with_token
from ledger_runs import LedgerRun
from map_writer import SECOND, MappedJob
from remote_write import free_address, scrape_config
from support import BUILD, RINGSIDE, eventually, run

pytestmark = pytest.mark.slow
BEARER = f"Bearer {TOKEN}"


def write_job(name, seconds_ago, late_rank=None):
    """Three GPUs for 10 s, of which a late rank loses 45%."""
    MappedJob(time.time_ns() - seconds_ago * SECOND, name=name, late_rank=late_rank).write(Path("run"))


def after_rounds(watching):
    return watching.when(lambda metrics: metrics.total("ringside_watch_rounds_total", result="done") >= 2)


def gpu_seconds(report):
    return {
        job["name"]: (job["lost_gpu_hours"] * 3600, job["judged_gpu_hours"] * 3600) for job in report["jobs"]
    }


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "database", ["prometheus", pytest.param("victoria-metrics", marks=pytest.mark.beyond_ci)]
)
def test_short_jobs_count_in_full_and_once_across_restarts_and_shards(agent, spawn, database):
    write_job("first", 90, late_rank=1)
    write_job("second", 70, late_rank=1)
    address, first, second = free_address(), free_address(), free_address()
    url = f"http://{address}"
    start_database(spawn, database, address, scrape_config(agent(*with_token()).address, first, second))

    def watch(listen, *options):
        return agent(
            *with_token(), "--interval=200ms", "--prometheus", url, *options, command="watch", listen=listen
        )

    eventually(lambda: "second" in fetch(f"{url}/api/v1/query?nocache=1&query=ringside_running"))
    # Two that begin at once both count all.
    for one in [watch(first), watch(second)]:
        eventually(lambda: len(fleet(url)["jobs"]) == 2)
        one.stop()
    slow = pytest.approx((13.5, 30), rel=0.1)
    assert gpu_seconds(fleet(url)) == {"first": slow, "second": slow}
    assert run(RINGSIDE, "fleet", "--prometheus", url, "--exclude-list").stdout == "gpu1\n"

    write_job("third", 20)
    shards = [watch(first, "--shard=1/2"), watch(second, "--shard=2/2")]
    report = eventually(lambda: len((now := fleet(url))["jobs"]) == 3 and now)
    served = [
        labels["job_id"]
        for one in shards
        for labels, _ in after_rounds(one).find("ringside_judged_gpu_seconds_total")
    ]
    assert served == ["third"]
    assert gpu_seconds(report) == {"first": slow, "second": slow, "third": pytest.approx((0, 30), rel=0.1)}
    (part,) = eventually(lambda: (parts := fleet(url)["parts"])[0]["clean_jobs_since"] and parts)
    assert (part["host"], part["jobs"], part["clean_jobs_since"]) == ("gpu1", ["first", "second"], 1)
    assert run(RINGSIDE, "fleet", "--prometheus", url, "--exclude-list").stdout == "\n"


def test_with_no_database_a_new_watch_leaves_out_what_an_earlier_one_may_have_counted(agent):
    hosts = ["--hosts", agent(*with_token()).address, "--interval=200ms", "--reports-dir=reports"]
    watching = agent(*with_token(), *hosts, command="watch")
    after_rounds(watching)
    write_job("../<short>", 12, late_rank=2)
    metrics = watching.when(
        lambda now: now.find("ringside_lost_gpu_seconds_total", host="gpu2", blames="part")
    )
    assert metrics.total("ringside_lost_gpu_seconds_total") == pytest.approx(13.5, rel=0.1)
    assert not metrics.find("ringside_clean_since_timestamp_seconds")
    assert after_rounds(watching).total("ringside_judged_gpu_seconds_total") == pytest.approx(30, rel=0.1)
    watching.stop()
    again = agent(*with_token(), *hosts, command="watch")
    assert not after_rounds(again).find("ringside_judged_gpu_seconds_total")

    shutil.rmtree("run")
    assert "rank 2 on host gpu2" in fetch(
        f"http://{again.address}/report?job=../%3Cshort%3E", Authorization=BEARER
    )
    assert status_of(f"http://{again.address}/report?job=other", Authorization=BEARER) == 404
    assert [path.stat().st_mode & 0o077 for path in Path().glob("reports")] == [0]


@pytest.mark.unsanitized
def test_a_loss_under_real_nccl_is_near_the_truth_and_its_link_outlives_the_hosts(nccl, tmp_path):
    nccl("--help")  # skips if there is none
    played = LedgerRun(BUILD, tmp_path, "--slow-rank 2 --slow-us 30000", iterations=120, window=4).play()
    assert played.hosts == {"node2"}
    assert played.lost == pytest.approx(played.truly_lost, rel=0.25)
    assert "rank 2 on host node2" in played.page
