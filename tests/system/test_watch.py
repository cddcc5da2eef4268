"""`ringside watch`, from a fault under real NCCL to an alert."""

import getpass
import http.server
import json
import math
import re
import signal
import threading
import urllib.parse
from pathlib import Path

import pytest
from databases import start_database
from fleet import TOKEN, answer_of, as_host, fetch, named_by, need, status_of, why, with_token
from remote_write import free_address, scrape_config
from support import BUILD, RINGSIDE, SOURCE, eventually, read_until, run, traces

DEPLOY = SOURCE / "scripts/deploy"
BEARER = f"Bearer {TOKEN}"
SLOW = "--no-check --bytes 4K --compute-us 20000 --slow-rank 2 --slow-us 30000 --iters 10000"
MISMATCH = "--iters 2 --mismatch-rank 1 --mismatch size"
QUICKLY = ["--interval", "500ms", "--window", "4s"]


@pytest.fixture
def watch(agent):
    return lambda *arguments: agent(*with_token(), *QUICKLY, *arguments, command="watch")


def late_hosts_of(watching):
    return [
        (one["job_id"], one["host"])
        for one, _ in watching.metrics().find("ringside_finding", kind="late_rank")
    ]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("fault", "labels"),
    [
        (
            "--bytes 256K --slow-sender 1 --slow-receiver 2 --link-mbs 10",
            {"host": "node1", "peer_host": "node2"},
        ),
        ("--bytes 4K --slow-rank 2 --slow-us 300000 --once --fault-every 40", {"pattern": "with_steps"}),
    ],
)
def test_a_finding_s_labels_have_a_link_s_two_ends_and_a_stall_s_pattern(nccl, agent, watch, fault, labels):
    watching = watch("--hosts", agent(*with_token()).address)
    workload = f"--no-check --compute-us 10000 --iters 10000 {fault}"
    assert nccl(
        workload,
        ranks=3,
        gpus_per_node=1,
        until=lambda: watching.metrics().find("ringside_finding", **labels),
    )


@pytest.mark.unsanitized
def test_a_finding_comes_is_traced_once_and_ends_with_the_fault(nccl, agent, watch, monkeypatch):
    name = 'a "<job>'
    monkeypatch.setenv("RINGSIDE_JOB", name)
    hosts = ["--hosts", agent(*with_token()).address]
    watching = watch(*hosts, "--trace")
    seen, every_finding = [], set()

    def has_ended():
        every_finding.update(
            (one["kind"], one["host"]) for one, _ in watching.metrics().find("ringside_finding")
        )
        if (now := late_hosts_of(watching)) != (seen or [[]])[-1]:
            seen.append(now)
            if now:
                assert "a &#34;&#60;job&#62;" in fetch(f"http://{watching.address}/", Authorization=BEARER)
                restarted = watch(*hosts)
                eventually(lambda: late_hosts_of(restarted) == now)
        return len(seen) == 2 and watching.metrics().total("ringside_watch_jobs")

    nccl(f"{SLOW} --fault-from 50 --fault-until 200", ranks=3, gpus_per_node=1, until=has_ended)
    assert seen == [[(name, "node2")], []]
    assert 3 <= len(traces("trace-*.json")) <= 3 * len(every_finding)
    report = f"http://{watching.address}/report?job={urllib.parse.quote(name)}"
    assert "rank 2 on host node2" in fetch(report, Authorization=BEARER)
    assert status_of(report) == status_of(f"http://{watching.address}/") == 401
    assert status_of(report + "&from=soon", Authorization=BEARER) == 400


def stale_flags_after_rounds(watching):
    """Of the late rank, after more rounds than it takes to end a finding."""
    rounds = watching.metrics().total("ringside_watch_rounds_total") + 5
    metrics = watching.when(lambda now: now.total("ringside_watch_rounds_total") >= rounds)
    return [flag for _, flag in metrics.find("ringside_finding_stale", kind="late_rank", host="node2")]


@pytest.mark.unsanitized
def test_a_finding_is_held_as_stale_while_its_agents_are_down(nccl, agent, watch):
    Path("rank").write_text(
        f'#!/bin/sh\nRINGSIDE_RUN_DIR="$PWD/host$((RANK / 2))" exec {BUILD}/rig/workload "$@"\n'
    )
    Path("rank").chmod(0o755)
    others, culprits = (agent(*with_token(), prefix=as_host(f"host{number}")) for number in range(2))
    watching = watch("--hosts", f"{others.address},{culprits.address}")

    def lose_and_regain_the_agents():
        if not late_hosts_of(watching):
            return False
        for one in (culprits, others):
            one.kill()
            assert stale_flags_after_rounds(watching) == [1]
        assert "Stale: " in fetch(f"http://{watching.address}/", Authorization=BEARER)
        for number, one in enumerate((others, culprits)):
            agent(*with_token(), prefix=as_host(f"host{number}"), listen=one.address)
        return stale_flags_after_rounds(watching)

    assert nccl(SLOW, ranks=3, gpus_per_node=1, program="./rank", until=lose_and_regain_the_agents) == [0]
    watching.when(lambda metrics: not metrics.find("ringside_finding", kind="late_rank"))


@pytest.mark.unsanitized
def test_a_mismatch_in_a_job_that_ran_between_two_rounds_is_held(nccl, agent, watch):
    watching = watch("--hosts", agent(*with_token()).address)
    watching.when(lambda metrics: metrics.total("ringside_watch_rounds_total"))
    watching.process.send_signal(signal.SIGSTOP)
    try:
        nccl(MISMATCH, ranks=3, gpus_per_node=1)
    finally:
        watching.process.send_signal(signal.SIGCONT)
    watching.when(lambda metrics: metrics.find("ringside_finding", kind="mismatch", host="node1"))
    rounds = watching.metrics().total("ringside_watch_rounds_total") + 4
    later = watching.when(lambda metrics: metrics.total("ringside_watch_rounds_total") >= rounds)
    assert (later.total("ringside_finding", kind="mismatch"), later.total("ringside_watch_jobs")) == (1, 0)
    assert "The job has ended." in fetch(f"http://{watching.address}/", Authorization=BEARER)


def test_shards_split_the_jobs_and_a_silent_agent_is_shown(agent, watch, spawn, monkeypatch):
    for number in range(6):
        monkeypatch.setenv("RINGSIDE_JOB", str(number))
        read_until(spawn("init work wait"), "work")
    silent = free_address()
    hosts = ["--hosts", f"{agent(*with_token()).address},{silent}", "--interval", "1m"]
    shards = [agent(*with_token(), *hosts, "--shard", shard, command="watch") for shard in ("1/2", " 2 / 2")]
    metrics = [one.when_total("ringside_watch_rounds_total", 1, result="done") for one in shards]
    counts = [one.total("ringside_watch_jobs") for one in metrics]
    assert sum(counts) == 6 > max(counts)
    assert metrics[0].find("ringside_watch_silent_host") == [({"host": silent}, 1)]
    for wrong in (["--shard", "3/2", *hosts], []):
        run(RINGSIDE, "watch", *with_token(), *wrong, code=2)


@pytest.fixture
def webhook():
    """Its URL, and the alerts that it has been sent."""
    alerts = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", alerts
        server.shutdown()


def start_alertmanager(spawn, hook_url):
    route = {"receiver": "hook", "group_by": ["..."], "group_wait": "1ms"}
    receivers = [{"name": "hook", "webhook_configs": [{"url": hook_url}]}]
    Path("alertmanager.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
    address = free_address()
    options = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
    spawn([need("prometheus-alertmanager"), *options, f"--web.listen-address={address}", "--log.level=warn"])
    eventually(lambda: answer_of(f"http://{address}/-/ready"))
    return address


def start_prometheus(spawn, address, config, alertmanager):
    """Only the rules' times are changed."""
    Path("rules.yml").write_text(re.sub(r"for: [12]m", "for: 1s", (DEPLOY / "alerts.yml").read_text()))
    config["global"]["evaluation_interval"] = "1s"
    config |= {
        "rule_files": ["rules.yml"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
    }
    start_database(spawn, "prometheus", address, config)


def has_values(address, expression):
    filled = expression.replace("$__rate_interval", "5m").replace("$job", ".*").replace("$__range", "1h")
    found = json.loads(
        fetch(f"http://{address}/api/v1/query?" + urllib.parse.urlencode({"query": filled, "nocache": 1}))
    )
    return any(math.isfinite(float(one["value"][1])) for one in found["data"]["result"])


@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_fault_reaches_a_webhook_with_its_host_and_a_report(
    nccl, agent, watch, spawn, webhook, monkeypatch
):
    monkeypatch.setenv("RINGSIDE_JOB", "4242")
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "10")
    hook_url, alerts = webhook
    prometheus, victoria = free_address(), free_address()
    running = agent(*with_token())
    watches = [watch("--prometheus", f"http://{address}/") for address in (prometheus, victoria)]
    start_database(spawn, "victoria-metrics", victoria, scrape_config(running.address, watches[1].address))
    start_prometheus(
        spawn,
        prometheus,
        scrape_config(running.address, watches[0].address),
        start_alertmanager(spawn, hook_url),
    )
    dashboard = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"][:4] for target in panel["targets"]]
    assert "ringside_lost_gpu_seconds_total" in queries[0]

    def is_told():
        are_stored = alerts and all(
            has_values(address, one) for address in (prometheus, victoria) for one in queries
        )
        return are_stored and [one.metrics() for one in watches]

    served = nccl(f"{SLOW} --fault-from 200", ranks=3, gpus_per_node=1, until=is_told)
    alert = alerts[0]
    assert [alert["labels"][key] for key in ("alertname", "host", "job_id")] == [
        "RingsideLateRank",
        "node2",
        "4242",
    ]
    assert "node2" in alert["annotations"]["summary"]
    assert re.fullmatch(
        rf"Cause: \w.+\. Cost: [\d.]+% of the job's time. Owner: {getpass.getuser()}.",
        alert["annotations"]["description"],
    )
    assert alert["annotations"]["next"].startswith("Check that process's data loader")
    assert "rank 2 on host node2" in fetch(alert["annotations"]["report"], Authorization=BEARER)
    for address, metrics in zip((prometheus, victoria), served):
        assert metrics.find("ringside_finding", host="node2")
        report = why("--job", "4242", "--prometheus", f"http://{address}", *with_token())
        assert named_by(report) == [("late_rank", "node2", [2])]
        for expression in re.findall(
            r"expr: (?:>\n((?: {10}.*\n)+)|(.*))", (DEPLOY / "alerts.yml").read_text()
        ):
            has_values(address, "".join(expression))  # raises if it is refused
    run("promtool", "check", "metrics", input=served[0].text)
    documented = re.findall(
        r"`(ringside_(?:finding|watch|judged|l\w+_(?:gpu|timestamp)|clean)\w*)`",
        (SOURCE / "docs/metrics.md").read_text(),
    )
    assert set(documented) == {
        *re.findall(r"# TYPE (\w+)", served[0].text),
        "ringside_watch_silent_host",
        "ringside_clean_since_timestamp_seconds",
    }

    monkeypatch.setenv("RINGSIDE_JOB", "4243")
    nccl(MISMATCH, ranks=3, gpus_per_node=1)
    eventually(lambda: any(one["labels"]["alertname"] == "RingsideMismatch" for one in alerts))
    watches[1].when(lambda metrics: metrics.find("ringside_finding", job_id="4243", kind="mismatch"))
