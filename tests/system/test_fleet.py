"""`ringside fleet`, on a made-up ledger in a real Prometheus."""

import http.server
import json
import re
import threading
from pathlib import Path

import pytest
from browser import elements_of
from databases import MadeUpLedger, fleet
from remote_write import free_address
from support import RINGSIDE, SOURCE, run

pytestmark = [pytest.mark.slow, pytest.mark.one_thread]
DEPLOY = SOURCE / "scripts/deploy"
GPU = {"gpu": "GPU-1234", "gpu_index": 3, "gpu_pci": "0000:3b:00.0"}


@pytest.fixture
def night(prometheus):
    """Two hosts are bad, and one has been repaired."""
    ledger = MadeUpLedger(prometheus, hosts=[f"gpu{number}.example.org" for number in range(10)])
    ledger.job("1", 40, "alice", 200, host="gpu1.example.org", **GPU)
    ledger.job("2", 30, "bob", 160, host="gpu1.example.org", **GPU)
    ledger.job("3", 40, "alice", 100, host="gpu2.example.org")
    ledger.job("4", 20, "alice", 100, host="gpu2.example.org")
    ledger.job("5", 40, "alice", 90, host="gpu3.example.org")
    ledger.job("6", 30, "bob", 90, host="gpu3.example.org")
    ledger.job("7", 10, clean=["gpu3.example.org", "gpu4.example.org"])
    ledger.job("</script>\x1b[2J", 10, "bob", 60, kind="slow_link", switch="<b>leaf</b>")
    ledger.write()
    return prometheus


def printed(url, *arguments, code=0):
    return run(RINGSIDE, "fleet", "--prometheus", url, *arguments, code=code).stdout


def test_jobs_and_parts_are_ranked_and_hosts_are_kept_out_until_they_have_been_clean(night):
    report = fleet(night)
    assert [job["name"] for job in report["jobs"]][:3] == ["1", "2", "3"]
    assert report["jobs"][0]["lost_gpu_hours"] == pytest.approx(200 / 3600)
    assert [
        (one["host"], one["jobs"], one["pattern"], one["clean_jobs_since"]) for one in report["parts"][:3]
    ] == [
        ("gpu1.example.org", ["1", "2"], "several_users", 0),
        ("gpu2.example.org", ["3", "4"], "one_user", 0),
        ("gpu3.example.org", ["5", "6"], "several_users", 1),
    ]
    assert report["parts"][0]["gpu"] == {"uuid": "GPU-1234", "index": 3, "pci": "0000:3b:00.0"}
    assert (report["parts"][3]["host"], report["parts"][3]["switch"]) == (None, "<b>leaf</b>")
    assert {job["name"] for job in fleet(night, "--from", "35m", "--to", "15m")["jobs"]} == {"2", "4", "6"}
    assert "\x1b" not in printed(night)

    for options, hosts in {
        "": "gpu1,gpu2",
        "--most-out=1": "gpu1",
        "--most-out=19%": "gpu1",
        "--from=25m": "",
    }.items():
        assert printed(night, "--exclude-list", *options.split()) == hosts + "\n"
    for host, code, words in (
        (" GPU1 ", 3, "gpu1.example.org should stay out: it was blamed in 2 jobs; late_rank lost 0.1"),
        ("gpu3.example.org", 0, "with 1 clean job since"),
        ("gpu", 0, "gpu was blamed in no job"),
    ):
        assert words in printed(night, "--host", host, "--fail-on", "any", code=code).splitlines()[0]
    assert "since its repair" in printed(night, "--host=gpu1", "--fail-on=any", "--repaired=25m")
    printed(night, "--host=gpu2", "--fail-on=any", "--repaired=25m", code=3)
    # Nothing was scraped then.
    assert "Can't tell" in printed(night, "--host=gpu1", "--fail-on=any", "--to=2d", code=4)
    printed(night, "--exclude-list", "--to=2d", code=1)


def test_counters_that_began_before_the_period_or_were_reset_count_only_their_growth(prometheus):
    ledger = MadeUpLedger(prometheus)
    ledger.add("ringside_judged_gpu_seconds_total", 30, *range(1000, 3000, 100), job_id="long")
    ledger.add(
        "ringside_lost_gpu_seconds_total",
        22,
        500,
        510,
        520,
        530,
        5,
        15,
        job_id="long",
        kind="stall",
        host="a",
    )
    ledger.write()
    (job,) = fleet(prometheus, "--from", ledger.now - 20 * 60 - 30)["jobs"]
    assert (job["lost_gpu_hours"] * 3600, job["judged_gpu_hours"] * 3600) == pytest.approx((35, 1000))


@pytest.mark.unsanitized
def test_the_page_has_a_map_of_hosts_against_time(night):
    fleet(night, "--html", "fleet.html", "--from", "1h")
    page = elements_of("fleet.html")
    cells = re.findall(r'<rect class="cell" x="([\d.]+)".*?<title>(gpu\d)', page)
    assert [host for _, host in cells] == ["gpu1", "gpu1", "gpu2", "gpu2", "gpu3", "gpu3"]
    places = [float(x) for x, _ in cells]
    assert places[0] == places[2] < places[1] < places[3]
    assert re.findall(r'class="out">(gpu\d)', page) == ["gpu1", "gpu2"]
    assert "switch &lt;b&gt;leaf" in page


@pytest.mark.unsanitized
def test_the_check_for_node_problem_detector_marks_no_more_than_its_share(night, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(RINGSIDE.parent), prepend=":")
    monkeypatch.setenv("STATE_DIR", str(tmp_path))
    config = json.loads((DEPLOY / "node-problem-detector.json").read_text())
    (rule,) = config["rules"]
    assert rule["condition"] == config["conditions"][0]["type"]

    def check(node, url=night, share="10%"):
        monkeypatch.setenv("NODE_NAME", f"{node}.example.org")
        done = run(DEPLOY / Path(rule["path"]).name, url, share, code=None)
        assert 0 < len(done.stdout) < config["pluginConfig"]["max_output_length"]
        return done.returncode

    assert [check(f"gpu{number}") for number in range(1, 5)] == [1, 0, 0, 0]
    assert [check("gpu2", share="20%"), check("gpu1", share=rule["args"][1])] == [1, 0]
    assert [check("gpu1", url=f"http://{free_address()}"), check("gpu1", share="")] == [2, 2]
    Path("repaired").touch()
    assert check("gpu1") == 0


def test_a_port_that_is_slower_than_its_like_shows_with_no_finding(prometheus):
    ledger = MadeUpLedger(prometheus)
    slowness = {
        ("a", "mlx5_1/1"): (1.7, 1.8),
        ("b", "mlx5_0/1"): (2, 1),
        ("c", "mlx5_0/1"): (4, 1),
        ("c", "mlx5_1/1"): (4, 1),
    }
    for number, usual in enumerate((1e-10, 5e-10)):
        for host in "abcdef":
            for nic in ("mlx5_0/1", "mlx5_1/1"):
                pace = usual * slowness.get((host, nic), (1, 1))[number]
                ledger.add(
                    "ringside_wire_seconds_per_byte", 9 - number, pace, job_id=number, host=host, nic=nic
                )
    ledger.write()
    ports = [(one["host"], one["nic"], one["slow_jobs"]) for one in fleet(prometheus)["slow_ports"]]
    assert ports == [("c", None, 1), ("a", "mlx5_1/1", 2)]


def test_a_hosted_database_gets_its_token_and_tenant_and_its_warnings_keep_no_host_out():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"]))
            asked.append(
                (self.path.split("/api")[0], self.headers["Authorization"], self.headers["X-Scope-OrgID"])
            )
            result = [{"metric": {}, "value": [1, "1"]}] * (b"ringside_watch_jobs" in form)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"data": {"result": result}, "warnings": ["a store is down"]}).encode()
            )

    Path("bearer").write_text("\ufeff" + "x" * 2000 + "\r\n")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/prometheus/"
        options = [url, "--prometheus-token-file=bearer", "--prometheus-header", "X-Scope-OrgID: training"]
        assert "warns: a store is down" in printed(*options, "--host=a", "--fail-on=any", code=4)
        assert not fleet(*options)["is_whole"]
        assert printed(*options, "--exclude-list", code=1) == ""
        assert "a store is down" in run(RINGSIDE, "why", "--job=1", "--prometheus", *options, code=1).stderr
        server.shutdown()
    assert set(asked) == {("/prometheus", "Bearer " + "x" * 2000, "training")}
    for wrong in (
        "--prometheus-header=tenant",
        "--most-out=1.5",
        "--most-out=200%",
        "--repaired=1h",
        "--host= ",
    ):
        printed(url, wrong, code=2)
