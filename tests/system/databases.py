"""A real Prometheus or VictoriaMetrics, with scrapes or with a made-up ledger."""

import json
import time
from pathlib import Path

import remote_write
from fleet import answer_of, need
from support import RINGSIDE, eventually, run


def start_database(spawn, name, address, config):
    Path(f"{name}.yml").write_text(json.dumps(config))
    spawn([need(name), *remote_write.options_for(name, address)])
    eventually(lambda: answer_of(f"http://{address}/api/v1/query?query=1"))


def fleet(url, *arguments, code=0):
    return json.loads(run(RINGSIDE, "fleet", "--prometheus", url, "--json", *arguments, code=code).stdout)


class MadeUpLedger:
    """Jobs that run for a minute, some minutes ago."""

    def __init__(self, url, database="prometheus", hosts=()):
        self.url, self.database, self.now, self.series = url, database, int(time.time()), []
        self.add("ringside_watch_jobs", 1, 1)
        for host in hosts:
            self.add("ringside_agent_info", 1, 1, host=host)

    def add(self, name, minutes_ago, *values, **labels):
        samples = [(self.now - 60 * (minutes_ago - place), value) for place, value in enumerate(values)]
        self.series.append(remote_write.series(remote_write.labels(name, **labels), samples))

    def job(self, name, minutes_ago, user="alice", lost=0, clean=(), gpus=8, **part):
        own, end = {"job_id": name, "user": user}, self.now - 60 * minutes_ago
        account = {**own, "gpus": gpus, "counted_from": end - 60}
        self.add("ringside_judged_gpu_seconds_total", minutes_ago, 60 * gpus, **account)
        if part:
            blame = {**account, "kind": "late_rank", "blames": "part", **part}
            self.add("ringside_lost_gpu_seconds_total", minutes_ago, lost, **blame)
            self.add("ringside_last_lost_timestamp_seconds", minutes_ago, end, **blame)
        for host in clean:
            self.add("ringside_clean_since_timestamp_seconds", minutes_ago, end - 60, host=host, **own)

    def write(self):
        remote_write.write(self.url, self.series)
        self.series = []
        remote_write.flush(self.url, self.database)
