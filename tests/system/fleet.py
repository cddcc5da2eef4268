"""An agent to test with, and what it serves."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from support import RINGSIDE, eventually, read_until, run

# Offsets in a map of version 1.
VERSION_AT, JOB_AT, TOTALS_AT, LOSSES_AT, SAMPLES_AT = 8, 152, 224, 416, 71024
CAPACITY_AT, HEARTBEAT_AT, PID_AT, CPU_AT = 12, 24, 64, 464

TOKEN = "s3cret token"


def fetch(url, **headers):
    request = urllib.request.Request(url, headers=headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return response.read().decode(errors="replace")


def status_of(url, **headers):
    try:
        fetch(url, **headers)
    except urllib.error.HTTPError as error:
        return error.code
    return 200


def answer_of(url):
    try:
        return fetch(url)
    except (ConnectionError, urllib.error.URLError):
        return None


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return program


def with_token():
    Path("token").write_text(TOKEN + "\n")
    return ["--token-file", "token"]


def as_host(folder):
    """A prefix for an agent or a command that has maps of its own."""
    place = Path(folder).resolve()
    return ["env", f"RINGSIDE_RUN_DIR={place}", f"RINGSIDE_AGENT_SOCKET={place}.agent/socket"]


def start_cluster(agent, job, hosts=(0, 1, 2), options=()):
    """Starts an agent for each of the job's hosts, and gives their addresses."""
    for host in hosts:
        job.write(Path(f"gpu{host}"), host)
    return [agent(*with_token(), *options, prefix=as_host(f"gpu{host}")).address for host in hosts]


def with_clock(offset=None, file=None):
    """A prefix for a command whose wall clock is off by that many seconds, or by those in the file."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        pytest.skip("libfaketime is not installed")
    source = f"FAKETIME_TIMESTAMP_FILE={Path(file).resolve()}" if file else f"FAKETIME={round(offset):+}"
    return ["env", f"LD_PRELOAD={library}", "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_NO_CACHE=1", source]


def why(*arguments, code=0, prefix=()):
    return json.loads(run(*prefix, RINGSIDE, "why", "--json", *arguments, code=code).stdout)


def remove_maps():
    for path in Path("run").glob("samples-*"):
        path.unlink()


def named_by(report):
    return [(finding["kind"], finding["host"], finding["suspects"]) for finding in report["findings"]]


def patch(path, offset, data):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(data)


def proceed(process, until=None):
    """Lets a pretend job go on from its `wait`."""
    print(file=process.stdin, flush=True)
    return read_until(process, until) if until else process.wait()


class Metrics:
    def __init__(self, text):
        self.text, self.series = text, []
        for line in text.splitlines():
            if not line.startswith("#"):
                name, labels, value = re.fullmatch(r"(\w+)(\{.*})? (\S+)", line).groups()
                pairs = re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels or "")
                self.series.append(
                    (name, {key: re.sub(r"\\(.)", r"\1", text) for key, text in pairs}, float(value))
                )

    def find(self, name, **labels):
        """The labels and value of each series that has these labels."""
        return [
            (own, value)
            for found, own, value in self.series
            if found == name and labels.items() <= own.items()
        ]

    def total(self, name, **labels):
        return sum(value for _, value in self.find(name, **labels))


class Agent:
    def __init__(self, *arguments, prefix=(), listen="127.0.0.1:0", command="agent"):
        self.log = Path(tempfile.mkstemp(dir=".", suffix=".log")[1]).resolve()
        words = [*prefix, RINGSIDE, command, *(["--listen", listen] if listen else []), *arguments]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log)
        gives_maps = command == "agent" and os.environ["RINGSIDE_AGENT_SOCKET"] != "off"
        last_words = "BPF maps" if gives_maps else "serving"
        eventually(lambda: last_words in self.said() or self.process.poll() is not None)
        assert self.process.poll() is None, self.said()
        self.url = listen and eventually(lambda: re.search(r"https?://\S+", self.said())).group()
        self.address = listen and self.url.split("/")[2]

    def said(self):
        return self.log.read_text(errors="replace")

    def metrics(self):
        return Metrics(fetch(self.url))

    def when(self, condition):
        """The first metrics for which it holds."""
        return eventually(lambda: condition(metrics := self.metrics()) and metrics)

    def when_total(self, name, value, **labels):
        return self.when(lambda metrics: metrics.total(name, **labels) == value)

    def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
            assert self.process.wait(60) == 0, self.said()

    def kill(self):
        self.process.kill()
        self.process.wait()
