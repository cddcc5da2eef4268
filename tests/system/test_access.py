"""Who may ask an agent or `watch`, what crosses the network, and whose turn it is."""

import base64
import contextlib
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.parse
from pathlib import Path

import pytest
from fleet import (
    TOKEN,
    Metrics,
    fetch,
    named_by,
    need,
    start_cluster,
    status_of,
    why,
    with_token,
)
from map_writer import SECOND, MappedJob
from support import RINGSIDE, eventually, read_until, run
from token_keys import derive, server_context

LATE = [("late_rank", "gpu1", [1])]
NAME = "a-secret-project"
BEARER = f"Bearer {TOKEN}"
NODE, HEAD = "192.0.2.1", "192.0.2.2"
SNIFFER = """
import socket
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
wire.bind(("wire", 0))
print("ready 0", flush=True)
with open("wire", "wb", buffering=0) as file:
    while True:
        file.write(wire.recv(1 << 17))
"""


def late_job(**plan):
    return MappedJob(time.time_ns() - 300 * SECOND, name=NAME, late_rank=1, **plan)


@pytest.fixture
def machines(spawn, monkeypatch):
    """Prefixes for two machines on a wire of their own, whose bytes go to the file `wire`."""
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")
    if run("unshare", "--net", need("ip"), "link", code=None).returncode != 0:
        pytest.skip("cannot make a network namespace")
    holders = [spawn(["unshare", "--net", "sh", "-c", "echo ready 0; exec cat"]) for _ in range(2)]
    for holder in holders:
        read_until(holder, "ready")
    node, head = (["nsenter", f"--target={holder.pid}", "--net"] for holder in holders)
    run(*node, "ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", holders[1].pid)
    for machine, address in ((node, NODE), (head, HEAD)):
        run(*machine, "ip", "address", "add", f"{address}/24", "dev", "wire")
        for link in ("lo", "wire"):
            run(*machine, "ip", "link", "set", link, "up")
    read_until(spawn([*node, sys.executable, "-c", SNIFFER]), "ready")
    return node, head


def curl(machine, url, *options):
    """The status, and the body."""
    words = [need("curl"), "--silent", "--noproxy", "*", "--write-out", "%{http_code}", *options, url]
    printed = run(*machine, *words, code=None).stdout
    return int(printed[-3:]), printed[:-3]


def assert_wire_is_unreadable():
    wire = Path("wire").read_bytes()
    assert len(wire) > 10_000
    secrets = [TOKEN, NAME, NAME.encode().hex(), "RINGSIDE-ANSWER", derive(TOKEN, "metrics").hex()]
    assert [secret for secret in secrets if secret.encode() in wire] == []


@pytest.mark.unsanitized
def test_with_only_the_token_file_nothing_is_readable_on_the_wire(machines, agent):
    node, head = machines
    late_job().write(Path("run"))
    agent(*with_token(), prefix=node, listen="0.0.0.0:9743")
    report = json.loads(run(*head, RINGSIDE, "why", "--json", "--hosts", NODE, *with_token()).stdout)
    assert named_by(report) == LATE

    options = ["--hosts", NODE, "--url", "https://head.example:9744", *with_token()]
    agent(*options, prefix=head, listen="0.0.0.0:9744", command="watch")
    run(RINGSIDE, "credentials", "out", "--watch-host", " Head.Example ", *with_token())
    browser = ["--cacert", "out/browser-authority.pem", "--resolve", f"head.example:9744:{HEAD}"]
    page = f"https://head.example:9744/report?job={NAME}"
    assert curl(node, page, *browser)[0] == 401
    assert "rank 1 on host gpu1" in curl(node, page, *browser, "--user", f"me:{TOKEN}")[1]
    # A 401 would make a browser ask for the token, and send it in the clear.
    assert curl(node, f"http://{HEAD}:9744/")[0] == 403
    assert_wire_is_unreadable()

    # Whoever has the token cannot pass for another site to that browser.
    for port, site in ((1, "bank.example"), (2, HEAD)):
        options[3] = f"https://{site}:{port}"
        agent(*options, prefix=head, listen=f"0.0.0.0:{port}", command="watch")
        elsewhere = [f"{options[3]}/healthy", "--resolve", f"{site}:{port}:{HEAD}", "--cacert"]
        assert [curl(node, *elsewhere, f"out/{kind}authority.pem")[0] for kind in ("browser-", "")] == [
            0,
            200,
        ]


@pytest.mark.unsanitized
@pytest.mark.slow
def test_prometheus_on_another_machine_needs_the_metrics_token_which_opens_nothing_else(
    machines, agent, spawn, monkeypatch
):
    node, head = machines
    monkeypatch.setenv("RINGSIDE_JOB", NAME)
    read_until(spawn("init work wait"), "work")
    agent(*with_token(), prefix=node, listen="0.0.0.0:9743")
    agent(*with_token(), "--hosts", "localhost", prefix=node, listen="[::]:9744", command="watch")
    run(RINGSIDE, "credentials", "ringside", *with_token())
    assert Path("ringside/metrics-token").stat().st_mode & 0o077 == 0
    trust = {
        "scheme": "https",
        "tls_config": {"ca_file": "ringside/authority.pem", "server_name": "ringside"},
    }
    jobs = {
        "right": trust | {"authorization": {"credentials_file": "ringside/metrics-token"}},
        "wrong": trust | {"authorization": {"credentials": "guess"}},
        "none": trust,
        "plain": {},
    }
    targets = {"static_configs": [{"targets": [f"{NODE}:9743", f"{NODE}:9744"]}]}
    scrapes = [{"job_name": name, **targets, **settings} for name, settings in jobs.items()]
    Path("prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": scrapes})
    )
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
    spawn([*head, need("prometheus"), *options, "--web.listen-address=127.0.0.1:9090"])

    def query(expression):
        status, body = curl(
            head, "http://127.0.0.1:9090/api/v1/query?query=" + urllib.parse.quote(expression)
        )
        found = json.loads(body)["data"]["result"] if status == 200 else []
        return sorted((one["metric"]["job"], one["value"][1]) for one in found)

    eventually(lambda: len(query("up")) == 8)
    assert query("sum by (job) (up)") == [("none", "0"), ("plain", "0"), ("right", "2"), ("wrong", "0")]
    assert query(f'ringside_running{{job_id="{NAME}"}}') == [("right", "1")]
    assert_wire_is_unreadable()

    scraper = ["--insecure", "--oauth2-bearer", Path("ringside/metrics-token").read_text().strip()]
    for page in ("9743/v1/snapshots/records=0", "9744/", f"9744/report?job={NAME}"):
        assert curl(head, f"https://{NODE}:{page}", *scraper)[0] == 401
    assert curl(head, f"http://{NODE}:9743/healthy") == (200, "yes\n")
    assert Metrics(curl(node, "http://127.0.0.1:9743/metrics")[1]).find("ringside_running", job_id=NAME)
    assert curl(node, "http://127.0.0.1:9744/metrics")[0] == 200


def own_certificate():
    subject = ["-subj", "/CN=agent", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key"]
    run(need("openssl"), "req", "-x509", *key, "-out", "ca", *subject)
    Path("both").write_text(Path("ca").read_text() + Path("key").read_text())


@pytest.mark.parametrize("certificate", ["none", "of another token", "that the host trusts"])
def test_a_server_without_the_token_is_told_nothing(certificate, monkeypatch):
    tls = server_context("another")
    if certificate == "that the host trusts":
        own_certificate()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain("both")
        for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
            monkeypatch.setenv(variable, str(Path("ca").resolve()))
    heard = []

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as plain:
            connection = plain if certificate == "none" else tls.wrap_socket(plain, True)
            heard.append(connection.recv(4096))
            connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=serve)).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        complaint = run(RINGSIDE, "why", "--job", NAME, "--hosts", address, *with_token(), code=1).stderr
        server.join()
    assert "cannot prove that it has this token" in complaint
    assert b"GET" not in b"".join(heard)


def test_beyond_metrics_the_agent_answers_only_to_the_token(agent):
    (address,) = start_cluster(agent, late_job(), hosts=[0])
    page = f"http://{address}/v1/snapshots/records=0"
    password = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    given = ["", "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", "Basic !", f"bearer {TOKEN}", password]
    assert [status_of(page, Authorization=one) for one in given] == [401] * 5 + [200] * 2
    assert status_of(f"http://{address}/metrics") == 200
    assert status_of(page.replace("=0", "=x"), Authorization=password) == 400
    without_token = agent().address
    assert status_of(page.replace(address, without_token), Authorization="Bearer ") == 403
    assert (
        "another token or none"
        in run(RINGSIDE, "why", "--hosts", without_token, *with_token(), code=1).stderr
    )
    assert "needs the token" in run(RINGSIDE, "why", "--hosts", address, code=1).stderr
    Path("empty").write_text("\n")
    refused = run(RINGSIDE, "agent", "--listen", "0", "--token-file", "empty", code=1)
    assert "must hold the token" in refused.stderr
    refused = run(RINGSIDE, "credentials", "out", *with_token(), "--watch-host", "a,DNS:com", code=1)
    assert "not a host's name" in refused.stderr


@pytest.mark.unsanitized
def test_a_sites_own_certificates(agent):
    own_certificate()
    addresses = start_cluster(agent, late_job(), options=["--tls-certificate", "both"])
    hosts = ["--hosts", ",".join(addresses), *with_token()]
    assert named_by(why(*hosts, "--tls-ca", "ca")) == LATE
    assert "certificate" in run(RINGSIDE, "why", *hosts, "--tls", code=1).stderr
    assert "needs --tls" in run(RINGSIDE, "why", *hosts, code=1).stderr
    refused = run(RINGSIDE, "agent", "--listen", "0", "--tls-certificate", "ca", code=1)
    assert "lacks the certificate or its key" in refused.stderr


def test_connections_that_say_nothing_keep_nobody_out(agent):
    late_job().write(Path("run"))
    running = agent(*with_token())
    host, port = running.address.split(":")
    with contextlib.ExitStack() as stack:
        for number in range(600):
            stack.enter_context(socket.create_connection((host, port))).send(b"\x16G"[number % 3 :][:1])
        assert named_by(why("--hosts", running.address, *with_token())) == LATE


@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.parametrize("route", ["network", "exec"])
def test_fifty_askers_at_once_all_get_their_turn(agent, route, monkeypatch):
    late_job().write(Path("run"))
    running = agent(*with_token(), "--history-dir", "history")
    for path in Path("run").iterdir():
        path.unlink()
    monkeypatch.setenv("PATH", f"{RINGSIDE.parent}:{os.environ['PATH']}")
    options = {
        "network": ["--hosts", running.address, *with_token()],
        "exec": ["--hosts", "a", "--exec", "env"],
    }
    command = [RINGSIDE, "why", "--json", "--timeout", "1m", *options[route]]
    # `exec` goes on to the agent's local socket. They all begin with their share used up.
    if route == "network":
        page = f"http://{running.address}/v1/snapshots/to=1"
        assert any(status_of(page, Authorization=BEARER) == 429 for _ in range(5000))
    else:
        exported = [RINGSIDE, "why", "--export", "to=1"]
        assert any("BUSY" in run(*exported).stdout for _ in range(5000))
    askers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(50)]
    assert [named_by(json.loads(asker.communicate()[0])) for asker in askers] == [LATE] * 50


@pytest.mark.unsanitized
def test_people_cannot_use_up_the_share_of_watch(agent, spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_JOB", NAME)
    read_until(spawn("init work hang-sending wait"), "hang-sending")
    read_until(spawn("init-rank-1 work wait"), "work")
    running = agent(*with_token())
    watching = agent(*with_token(), "--hosts", running.address, "--interval", "200ms", command="watch")
    watching.when_total("ringside_finding", 1, kind="hang")
    page = f"http://{running.address}/v1/snapshots/records=100000"
    assert any(status_of(page, Authorization=BEARER) == 429 for _ in range(5000))
    rounds = watching.metrics().total("ringside_watch_rounds_total")

    def has_judged_often():
        assert any(status_of(page, Authorization=BEARER) == 429 for _ in range(5000))
        assert fetch(page + "?watch=1", Authorization=BEARER)
        metrics = watching.metrics()
        assert metrics.total("ringside_finding") == 1
        assert not metrics.find("ringside_watch_silent_host")
        return metrics.total("ringside_watch_rounds_total") > rounds + 8

    eventually(has_judged_often)
    assert "busy" not in watching.said()
