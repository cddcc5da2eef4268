"""Measures `ringside fleet` on a made-up week of a large fleet, in a real Prometheus and VictoriaMetrics.

Exits with 1 if a target is missed. docs/performance.md explains the method.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import remote_write

HOUR, WEEK, SCRAPE, GPUS = 3600, 7 * 24 * 3600, 60, 8


@dataclass
class Series:
    labels: bytes
    times: range
    value_at: Callable[[int], float]


@dataclass
class Job:
    name: str
    user: str
    hosts: range
    start: int
    end: int
    culprit: int = -1


def make_jobs(hosts: int, start: int, bad_hosts: set[int]) -> list[Job]:
    """Every host is always busy. A bad host slows all its jobs, and one other job in 25 has a slow host."""
    pick, first = random.Random(0), 0
    jobs: list[Job] = []
    while first < hosts:
        own = range(first, min(first + pick.choice([1, 1, 2, 2, 4, 4, 8, 28]), hosts))
        first, moment = own.stop, start
        while moment < start + WEEK:
            end = min(moment + SCRAPE * pick.randint(30, 1410), start + WEEK)
            by_chance = pick.choice(own) if pick.random() < 0.04 else -1
            culprit = min(bad_hosts.intersection(own), default=by_chance)
            jobs.append(Job(str(len(jobs)), f"user{pick.randrange(300)}", own, moment, end, culprit))
            moment = end
    return jobs


def series_of_account(job: Job, start: int, end: int) -> list[Series]:
    gpus, times = GPUS * len(job.hosts), range(start + SCRAPE, end + 1, SCRAPE)
    own = {"job_id": job.name, "user": job.user, "gpus": gpus, "counted_from": start}
    found = [
        Series(
            remote_write.labels("ringside_judged_gpu_seconds_total", **own),
            times,
            lambda at: gpus * (at - start),
        ),
        Series(remote_write.labels("ringside_judged_until_timestamp_seconds", **own), times, float),
    ]
    if job.culprit >= 0:
        own |= {"kind": "late_rank", "host": f"gpu{job.culprit}", "blames": "part"}
        found += [
            Series(
                remote_write.labels("ringside_lost_gpu_seconds_total", **own),
                times,
                lambda at: gpus * (at - start) / 5,
            ),
            Series(remote_write.labels("ringside_last_lost_timestamp_seconds", **own), times, float),
        ]
    return found


def constant(name: str, times: range, value: float, **labels: object) -> Series:
    return Series(remote_write.labels(name, **labels), times, lambda _: value)


def make_series(jobs: list[Job], hosts: int, end: int) -> list[Series]:
    """What `fleet` does not read has one sample, or none. `watch` is restarted once."""
    named, restart = {job.culprit for job in jobs}, end - WEEK // 2
    last_hour = range(end - HOUR + SCRAPE, end + 1, SCRAPE)
    found = [constant("ringside_watch_jobs", range(end - WEEK, end + 1, SCRAPE), 1)]
    found += [constant("ringside_agent_info", last_hour, 1, host=f"gpu{host}") for host in range(hosts)]
    for job in jobs:
        cuts = [job.start, *[restart] * (job.start < restart < job.end), job.end]
        for start, stop in zip(cuts, cuts[1:]):
            found += series_of_account(job, start, stop)
        times = range(job.start + SCRAPE, job.end + 1, SCRAPE)
        lately = range(max(times.start, last_hour.start), times.stop, SCRAPE)
        for host in job.hosts:
            own = {"job_id": job.name, "user": job.user, "host": f"gpu{host}"}
            if job.culprit < 0:
                scrapes = times if host in named else times[:1]
                found.append(
                    constant(
                        "ringside_clean_since_timestamp_seconds", scrapes, job.start, network="true", **own
                    )
                )
            for port in range(GPUS * bool(lately)):
                pace = 2e-11 * (4 if (host % 1000, port) == (7, 3) else 1)
                found.append(
                    constant("ringside_wire_seconds_per_byte", lately, pace, nic=f"mlx5_{port}/1", **own)
                )
    return found


def fill(urls: list[str], all_series: list[Series], end: int) -> int:
    """Half an hour at a time, as Prometheus refuses what is much older than its latest."""
    step, samples = HOUR // 2, 0
    by_part: dict[int, list[Series]] = {}
    for one in all_series:
        for part in range(one.times[0] // step, one.times[-1] // step + 1):
            by_part.setdefault(part, []).append(one)
    for part in range((end - WEEK) // step, end // step + 1):
        packed = []
        for one in by_part[part]:
            times = range(max(one.times.start, part * step), min(one.times.stop, (part + 1) * step), SCRAPE)
            packed.append(remote_write.series(one.labels, zip(times, map(one.value_at, times))))
            samples += len(times)
        for url in urls:
            remote_write.write(url, packed)
    return samples


def wait_until_idle() -> None:
    """Both databases go on compacting for a while."""

    def busy_ticks() -> int:
        return sum(map(int, Path("/proc/stat").read_text().split()[1:4]))

    for _ in range(60):
        before = busy_ticks()
        time.sleep(5)
        if busy_ticks() - before < 100:
            return


def timed(*command: object) -> tuple[float, str]:
    seconds = []
    for _ in range(3):
        began = time.monotonic()
        output = subprocess.check_output(list(map(str, command)), text=True)
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds), output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--hosts", type=int, default=12_500)
    arguments = parser.parse_args()
    end, hosts = int(time.time()) // SCRAPE * SCRAPE - SCRAPE, arguments.hosts
    bad_hosts = set(range(100, hosts, 200))
    jobs = make_jobs(hosts, end - WEEK, bad_hosts)
    lost = sum(GPUS * len(job.hosts) * (job.end - job.start) / 5 / HOUR for job in jobs if job.culprit >= 0)
    are_met = []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        urls = {
            name: stack.enter_context(remote_write.running(name, Path(folder)))
            for name in remote_write.DATABASES
        }
        samples = fill(list(urls.values()), make_series(jobs, hosts, end), end)
        print(f"{hosts} hosts, {len(jobs)} jobs, {samples / 1e6:.0f} million samples", flush=True)
        wait_until_idle()
        for name, url in urls.items():
            remote_write.flush(url, name)
            command = [arguments.build.resolve() / "ringside", "fleet", "--prometheus", url, "--to", end]
            seconds, output = timed(*command, "--json")
            report = json.loads(output)
            assert len(report["jobs"]) == len(jobs)
            assert abs(report["lost_gpu_hours"] / lost - 1) < 1e-3
            assert {f"gpu{host}" for host in bad_hosts} <= {
                one["host"] for one in report["hosts"] if one["should_stay_out"]
            }
            assert {port["nic"] for port in report["slow_ports"]} == {"mlx5_3/1"}
            are_met.append(seconds < 10)
            print(f"{name:<18}{seconds:5.1f} s  under 10: {'met' if are_met[-1] else 'MISSED'}", end="; ")
            print(f"--host, {timed(*command, '--host', 'gpu100')[0]:.1f} s if it is blamed", end=", ")
            print(f"and {timed(*command, '--host', 'other')[0]:.2f} s if not", flush=True)
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
