"""Measures `ringside why` on a large job, whose agents are played on loopback.

Exits with 1 if a target is missed. docs/performance.md explains the method.
"""

import argparse
import asyncio
import concurrent.futures
import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from map_writer import SECOND, MappedJob
from token_keys import server_context

GPUS, MOST_RECORDS, LATE_RANK, TOKEN = 8, 4 << 20, 37, "benchmark"


def answer_of(program: Path, job: MappedJob, records: int, host: int) -> bytes:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as maps:
        for rank in range(host * GPUS, (host + 1) * GPUS):
            job.write_rank(rank, Path(maps))
        settings = {"RINGSIDE_RUN_DIR": maps, "RINGSIDE_BPF_DIR": maps, "RINGSIDE_AGENT_SOCKET": "off"}
        command = [str(program), "why", "--export", f"to={time.time_ns()},records={records}"]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, check=True).stdout


async def serve(answer: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.readuntil(b"\r\n\r\n")
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(answer) + answer)
    await writer.drain()
    writer.close()


async def ask(program: Path, answers: list[bytes], curve: str) -> tuple[float, float]:
    """Its seconds, and its peak MiB."""
    tls = server_context(TOKEN)
    tls.set_ecdh_curve(curve)
    servers = [
        await asyncio.start_server(functools.partial(serve, one), "127.0.0.1", 0, ssl=tls) for one in answers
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
    assert [finding["suspects"] for finding in report["findings"]] == [[LATE_RANK]], report["findings"]
    assert report["jobs"][0]["ranks"] == GPUS * len(answers), errors
    seconds, kibibytes = map(float, errors.split()[-2:])
    return seconds, kibibytes / 1024


def measure(program: Path, hosts: int, records: int, curve: str) -> tuple[float, float]:
    job = MappedJob(
        time.time_ns() - 600 * SECOND,
        steps=records // GPUS // 3 + 1,
        hosts=hosts,
        gpus=GPUS,
        late_rank=LATE_RANK,
    )
    with concurrent.futures.ProcessPoolExecutor() as pool:
        answers = list(pool.map(functools.partial(answer_of, program, job, records), range(hosts)))
    seconds, mebibytes = sorted(asyncio.run(ask(program, answers, curve)) for _ in range(3))[1]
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
    program, records = arguments.build.resolve() / "ringside", MOST_RECORDS // arguments.hosts
    (small, _), (seconds, mebibytes) = (
        measure(program, hosts, records, arguments.curve) for hosts in (arguments.hosts // 4, arguments.hosts)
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
