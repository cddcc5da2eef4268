"""Measures `ringside why` on a large job of a week, whose agents are played on loopback.

Exits with 1 if a target is missed. docs/performance.md explains the method.
"""

import argparse
import asyncio
import concurrent.futures
import dataclasses
import functools
import itertools
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from map_writer import ALL_REDUCE, DIGEST, SECOND, MappedJob
from token_keys import server_context

GPUS, MOST_RECORDS, MOST_DIGESTS, LATE_RANK, TOKEN = 8, 3 << 20, 1 << 19, 37, "benchmark"
STEP, WEEK, EPISODES = SECOND // 10, 600_000 * SECOND, 20
NO_DELAY = (0, 0, 0, 0)


def culprit_of(episode: int, ranks: int) -> int:
    return ranks * (2 * episode + 1) // (2 * EPISODES)


def digests_of(start: int, ranks: int, rank: int) -> list[bytes]:
    """A checkpoint every half hour, and in turn stalls of 1 s and episodes that lose 3 s of 30."""
    digests: list[bytes] = []
    noise = random.Random(0)

    def add(
        length: int, slower: int = 0, stop: int = 0, is_own: bool = False, is_planned: bool = False
    ) -> None:
        nonlocal start
        steps = (length - slower - stop) // STEP
        delay = (stop, start + stop, stop // 1000, 1) if stop else NO_DELAY
        own = steps * STEP // 2 + slower * is_own + noise.randrange(length // 1000)
        sums = (steps, steps, steps << 20, length - stop, own, length - stop - own, length // 100)
        delays = [NO_DELAY] * 3
        delays[1 if is_planned else 0 if is_own else 2] = delay
        waited = 0 if is_own else stop
        fields = (*sums, *itertools.chain(*delays), waited, *NO_DELAY, 0, 0, 0, 0, ALL_REDUCE, 0, 1)
        digests.append(DIGEST.pack(start, length, *fields))
        start += length

    for part in range(1000):
        episode, is_next = divmod(part, 1000 // EPISODES)
        if is_next == 0:
            lost = {"slower": 3 * SECOND} if episode % 2 else {"stop": SECOND}
            add(30 * SECOND, **lost, is_own=rank == culprit_of(episode, ranks), is_planned=False)
        add(WEEK // 1000 - 30 * SECOND * (is_next == 0), 0, 20 * SECOND * (part % 3 == 1), True, True)
    return digests


def answer_of(program: Path, job: MappedJob, question: str, host: int) -> bytes:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as maps:
        for rank in range(host * GPUS, (host + 1) * GPUS):
            job.write_rank(rank, Path(maps))
        settings = {"RINGSIDE_RUN_DIR": maps, "RINGSIDE_BPF_DIR": maps, "RINGSIDE_AGENT_SOCKET": "off"}
        command = [str(program), "why", "--export", question]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, check=True).stdout


@dataclasses.dataclass
class PlayedAgents:
    """They answer from memory. An answer about one episode is made when it is first asked for."""

    program: Path
    job: MappedJob
    answers: list[bytes]
    further: dict[tuple[int, str], bytes] = dataclasses.field(default_factory=dict)

    def answer(self, host: int, question: str) -> bytes:
        asked = dict(word.split("=") for word in question.split(","))
        if "digests" in asked:
            return self.answers[host]
        if (host, question) not in self.further:
            first, last = ((int(asked[name]) - self.job.start) // STEP for name in ("from", "to"))
            part = dataclasses.replace(self.job, first_kept_step=max(first, 0), steps=last, digests=None)
            self.further[host, question] = answer_of(self.program, part, question, host)
        return self.further[host, question]

    async def serve(self, host: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        answer = self.answer(host, path.split("/")[-1].split("?")[0])
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(answer) + answer)
        await writer.drain()
        writer.close()


async def ask(agents: PlayedAgents, curve: str) -> tuple[float, float]:
    """Its seconds, and its peak MiB."""
    program, ranks = agents.program, agents.job.ranks
    tls = server_context(TOKEN)
    tls.set_ecdh_curve(curve)
    servers = [
        await asyncio.start_server(functools.partial(agents.serve, host), "127.0.0.1", 0, ssl=tls)
        for host in range(agents.job.hosts)
    ]
    hosts = ",".join(f"127.0.0.1:{server.sockets[0].getsockname()[1]}" for server in servers)
    command = [
        "/usr/bin/time",
        "--format=%e %M",
        str(program),
        "why",
        "--json",
        "--job",
        "train",
        "--hosts",
        hosts,
        "--token-file",
        "/dev/stdin",
    ]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    output, errors = await process.communicate(TOKEN.encode())
    for server in servers:
        server.close()
    report = json.loads(output)
    listed = [episode["suspects"] for episode in report["jobs"][0]["episodes"]]
    assert listed == [*([culprit_of(episode, ranks)] for episode in range(EPISODES)), [LATE_RANK]], listed
    assert report["jobs"][0]["ranks"] == ranks, errors
    seconds, kibibytes = map(float, errors.split()[-2:])
    return seconds, kibibytes / 1024


def measure(program: Path, hosts: int, share: int, curve: str) -> tuple[float, float]:
    """Each host has that `share` of an answer."""
    start, records = time.time_ns() - WEEK - 600 * SECOND, MOST_RECORDS // share
    job = MappedJob(start, WEEK // STEP, STEP, hosts=hosts, gpus=GPUS, late_rank=LATE_RANK, has_gap=True)
    job.first_kept_step = job.steps - records // GPUS // 3 - 1
    job.digests = functools.partial(digests_of, start, job.ranks)
    question = f"to={time.time_ns()},records={records},digests={MOST_DIGESTS // share}"
    with concurrent.futures.ProcessPoolExecutor() as pool:
        answers = list(pool.map(functools.partial(answer_of, program, job, question), range(hosts)))
    agents = PlayedAgents(program, job, answers)
    seconds, mebibytes = sorted([asyncio.run(ask(agents, curve)) for _ in range(4)][1:])[1]
    print(f"{job.ranks} ranks, {sum(map(len, answers)) / 1e6:.0f} MB: {seconds} s, {mebibytes:.0f} MiB")
    return seconds, mebibytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--hosts", type=int, default=1024)
    parser.add_argument(
        "--curve", default="prime256v1", help="of the agents' key exchange, as OpenSSL names it"
    )
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    program = arguments.build.resolve() / "ringside"
    (small, _), (seconds, mebibytes) = (
        measure(program, hosts, arguments.hosts, arguments.curve)
        for hosts in (arguments.hosts // 4, arguments.hosts)
    )
    rows = [
        ("seconds", seconds, 10),
        ("peak MiB", mebibytes, 1024),
        ("time for four times the hosts", seconds / small, 6),
    ]
    for name, value, target in rows:
        print(f"{name:<32}{value:>8.3g}  under {target}: {'met' if value < target else 'MISSED'}")
    return 0 if all(value < target for _, value, target in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
