"""The deployment files, with real Prometheus and real NCCL."""

import json
import math
import os
import re
import urllib.parse
from pathlib import Path

import pytest
import yaml
from fleet import Metrics, answer_of, fetch, need, with_token
from remote_write import free_address
from support import HERE, RINGSIDE, SOURCE, eventually, job, job_command, read_until, run, traces

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow]
DEPLOY = SOURCE / "scripts/deploy"


def start_prometheus(spawn, agent_url):
    """Returns query(expression). Only the rules' times are changed, from minutes to seconds."""
    rules = (DEPLOY / "alerts.yml").read_text()
    Path("rules.yml").write_text(rules.replace("> 300", "> 2").replace("> 600", "> 2"))
    # In the rig every rank is a node.
    as_hosts = {
        "source_labels": ["rank"],
        "regex": "(.+)",
        "target_label": "instance",
        "replacement": "node$1",
    }
    agent_is_on_node_2 = {
        **as_hosts,
        "source_labels": ["__name__"],
        "regex": "ringside_agent_info",
        "replacement": "node2",
    }
    scrape = {
        "job_name": "ringside",
        "static_configs": [{"targets": [urllib.parse.urlparse(agent_url).netloc]}],
        "metric_relabel_configs": [as_hosts, agent_is_on_node_2],
    }
    times = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    Path("prometheus.yml").write_text(
        json.dumps({"global": times, "rule_files": ["rules.yml"], "scrape_configs": [scrape]})
    )
    address = free_address()
    spawn(
        [
            need("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={address}",
            "--log.level=warn",
        ]
    )
    eventually(lambda: answer_of(f"http://{address}/-/ready"))

    def query(expression):
        found = json.loads(
            fetch(f"http://{address}/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        )
        return [(one["metric"], float(one["value"][1])) for one in found["data"]["result"]]

    eventually(lambda: query("up == 1"))
    return query


def test_prometheus_sees_real_jobs_with_a_slow_host_and_a_hang(nccl, agent, spawn, monkeypatch, hook):
    running = agent("--node", "gpu-2")
    query = start_prometheus(spawn, running.url)
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    slow = "--no-check --bytes 256K --compute-us 5000 --slow-rank 2 --slow-us 30000"
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    nccl(f"{slow} --iters 100", ranks=3)

    def by_rank(series):
        return [value for _, value in query(f"sum by (rank) ({series})")]

    eventually(lambda: by_rank("ringside_running") == [0] * 3)
    assert by_rank('ringside_operations_total{kind="coll"}') == [100] * 3
    assert by_rank('ringside_operation_bytes_total{kind="coll"}') == [100 * (256 << 10)] * 3
    assert (
        by_rank('ringside_collective_duration_seconds_count{collective="AllReduce",size_class="256KiB"}')
        == [100] * 3
    )
    # A ring moves 2 (n - 1) / n of the buffer out of each rank.
    assert sum(by_rank('ringside_peer_bytes_total{direction="send"}')) == 100 * 4 * (256 << 10)
    assert query("ALERTS") == []

    dashboard = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
    # test_watch.py has the first panels, and `watch`'s metrics.
    empty_panels = [target["expr"] for panel in dashboard["panels"][3:] for target in panel["targets"]]

    def has_data(panel):
        found = query(panel.replace("$__rate_interval", "5m").replace("$job", ".*"))
        return any(math.isfinite(value) for _, value in found)

    # The panels are asked during the hang, because some series end with their job.
    def firing():
        found = {one["alertname"]: one for one, _ in query('ALERTS{alertstate="firing"}')}
        empty_panels[:] = [panel for panel in empty_panels if not has_data(panel)]
        return len(found) >= 2 and not empty_panels and (found, running.metrics())

    monkeypatch.setenv("SLURM_JOB_ID", "2")
    alerts, metrics = nccl(f"{slow} --op mixed --iters 20 --hang-rank 1 --hang-at 12", ranks=3, until=firing)
    assert sorted(alerts) == ["RingsideHostSlowAcrossJobs", "RingsideJobStuck"]
    assert (alerts["RingsideJobStuck"]["job_id"], alerts["RingsideHostSlowAcrossJobs"]["host"]) == (
        "2",
        "gpu-2",
    )

    variable = re.fullmatch(r"label_values\((\w+), (\w+)\)", dashboard["templating"]["list"][1]["query"])
    assert {one[variable[2]] for one, _ in query(variable[1])} == {"1", "2"}

    assert metrics.find(
        "nccl_p2p_bus_bandwidth_gbs", p2p_operation="Send", gpu="GPU0", slurm_job_id="2", n_nodes="3"
    )
    ours = [line for line in metrics.text.splitlines() if re.match(r"(# \w+ )?ringside_", line)]
    run("promtool", "check", "metrics", input="\n".join(ours) + "\n")
    documented = set(
        re.findall(
            r"`((?:ringside|nccl)_(?!finding|watch|judged|lost_gpu|last_lost|clean)\w+)`",
            (SOURCE / "docs/metrics.md").read_text(),
        )
    )
    assert documented == set(re.findall(r"# TYPE ((?:ringside|nccl)_\w+)", metrics.text))


def test_the_alerts_fire_at_their_own_thresholds_and_not_before():
    assert "SUCCESS" in run(need("promtool"), "test", "rules", HERE / "alerts_test.yml").stdout


def test_node_exporter_serves_the_text_file(agent, spawn):
    job("init work finalize")
    agent("--textfile", "ringside.prom", listen=None)
    address = free_address()
    options = ["--collector.disable-defaults", "--collector.textfile", "--collector.textfile.directory=."]
    spawn([need("prometheus-node-exporter"), *options, f"--web.listen-address={address}"])
    metrics = Metrics(eventually(lambda: answer_of(f"http://{address}/metrics")))
    assert metrics.find("node_textfile_scrape_error") == [({}, 0)]
    assert metrics.total("ringside_operations_total", kind="coll") == 100


@pytest.mark.parametrize("name", ["ringside-agent", "ringside-watch"])
def test_systemd_accepts_the_unit(name):
    unit = (DEPLOY / f"{name}.service").read_text()
    Path(f"{name}.service").write_text(unit.replace("/usr/local/bin/ringside", f'"{RINGSIDE}"'))
    assert name not in run(need("systemd-analyze"), "verify", f"./{name}.service").stderr


def test_the_daemonsets_command_serves_the_port_that_it_declares(agent):
    pod = yaml.safe_load((DEPLOY / "daemonset.yaml").read_text())["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    _, _, option, address, *rest = container["command"]
    port = container["ports"][0]["containerPort"]
    assert (option, address, pod["metadata"]["annotations"]["prometheus.io/port"]) == (
        "--listen",
        f"0.0.0.0:{port}",
        str(port),
    )
    for option in ("--history-dir", "--token-file"):
        place = rest.index(option) + 1
        assert any(rest[place].startswith(mount["mountPath"] + "/") for mount in container["volumeMounts"])
        rest[place] = Path(rest[place]).name
    assert pod["spec"]["runtimeClassName"] == "nvidia"
    with_token()
    assert fetch(f"http://{agent(*rest).address}{container['livenessProbe']['httpGet']['path']}")


def test_the_slurm_recipe_against_stand_ins_for_slurm(spawn, monkeypatch, tmp_path):
    monkeypatch.delenv("RINGSIDE_OUTPUT_DIR")
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    for line in run(DEPLOY / "slurm-task-prolog").stdout.splitlines():
        monkeypatch.setenv(*line.removeprefix("export ").split("=", 1))
    assert os.environ["NCCL_PROFILER_PLUGIN"] == "libnccl-profiler-ringside.so"
    assert "RINGSIDE_GPU_TIMING" not in os.environ
    assert run(DEPLOY / "slurm-task-prolog").stdout == ""
    read_until(spawn(job_command("init work-forever wait")), "work-forever")

    for name, body in {
        "squeue": "echo 77 77 1",
        "srun": 'while [ "$1" != ringside ]; do shift; done; exec "$@"',
    }.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{RINGSIDE.parent}:{os.environ['PATH']}")
    assert "/ringside-traces/77/trace-" in run(DEPLOY / "slurm-trace-job", "77", "100ms").stdout
    assert traces()[0].slices("coll")
