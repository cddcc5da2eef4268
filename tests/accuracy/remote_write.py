"""Writes made-up series into a Prometheus or a VictoriaMetrics, and starts one that takes them."""

import contextlib
import json
import socket
import struct
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

DATABASES = ["prometheus", "victoria-metrics"]
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def labels(name: str, **others: object) -> bytes:
    pairs = sorted([("__name__", name), *others.items()])
    return b"".join(field(1, field(1, key.encode()) + field(2, str(text).encode())) for key, text in pairs)


@cache
def timestamp(unix_seconds: int) -> bytes:
    return b"\x10" + varint(1000 * unix_seconds)


def series(own: bytes, samples: Iterable[tuple[int, float]]) -> bytes:
    """Its times are Unix seconds of this century, which all take six bytes."""
    pack = struct.Struct("<3sd7s").pack
    return field(1, own + b"".join([pack(b"\x12\x10\x09", value, timestamp(at)) for at, value in samples]))


def write(url: str, all_series: list[bytes]) -> None:
    for first in range(0, len(all_series), 4000):
        message = b"".join(all_series[first : first + 4000])
        as_one_literal = varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
        OPENER.open(
            urllib.request.Request(f"{url}/api/v1/write", as_one_literal, {"Content-Encoding": "snappy"})
        )


def flush(url: str, database: str) -> None:
    if database == "victoria-metrics":
        OPENER.open(f"{url}/internal/force_flush")


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return f"127.0.0.1:{taken.getsockname()[1]}"


def scrape_config(*targets: str) -> dict[str, object]:
    scrape = {"job_name": "any name", "static_configs": [{"targets": targets}]}
    return {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}


def options_for(database: str, address: str) -> list[str]:
    """Its settings are in DATABASE.yml, and its data beside that."""
    options = {
        "prometheus": f"--config.file={database}.yml --web.listen-address={address} --log.level=warn "
        "--storage.tsdb.path=prometheus --web.enable-remote-write-receiver",
        "victoria-metrics": f"-promscrape.config={database}.yml -httpListenAddr={address} -loggerLevel=ERROR "
        "-storageDataPath=victoria -search.latencyOffset=1s",
    }
    return options[database].split()


@contextlib.contextmanager
def running(database: str, folder: Path, scraped: Iterable[str] = ()) -> Iterator[str]:
    """Its URL."""
    address = free_address()
    (folder / f"{database}.yml").write_text(json.dumps(scrape_config(*scraped)))
    with subprocess.Popen([database, *options_for(database, address)], cwd=folder) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionError, urllib.error.URLError):
                    OPENER.open(f"http://{address}/api/v1/query?query=1")
                    break
                time.sleep(0.05)
            yield f"http://{address}"
        finally:
            process.kill()
