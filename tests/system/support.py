"""Where things are, and how to read what Ringside writes."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from simulation import Plan, generate

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parent.parent
BUILD = Path(os.environ.get("RINGSIDE_BUILD") or SOURCE / "build")
PLUGIN = BUILD / ".libs/libnccl-profiler-ringside.so"
RINGSIDE = BUILD / "ringside"
SANITIZER = os.environ.get("RINGSIDE_SANITIZER", "")
JOB_EXIT_CODE = 7
# By default a sanitizer exits with 1, as Ringside does for a failure that a test may expect.
SANITIZER_EXIT_CODE = 86


def run(*command, code=0, timeout=300, **options):
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
        **options,
    )
    is_expected = done.returncode != SANITIZER_EXIT_CODE if code is None else done.returncode == code
    assert is_expected, done.stdout[-6000:] + done.stderr[-6000:]
    return done


def is_built_with(feature):
    return f"#define HAVE_{feature} 1" in (BUILD / "config.h").read_text()


def conda_package(*arguments):
    """Their folder, or skips the test."""
    fetched = run(SOURCE / "scripts/conda-package", *arguments, code=None, timeout=3600)
    if fetched.returncode != 0:
        pytest.skip(fetched.stderr.strip().splitlines()[-1])
    return Path(fetched.stdout.strip())


def json_lines(*arguments):
    return [json.loads(line) for line in run(RINGSIDE, *arguments, "--json").stdout.splitlines()]


def analyze(*arguments, code=0):
    return json.loads(run(RINGSIDE, "analyze", "--json", *arguments, code=code).stdout)


def verdict(*paths):
    """Each finding's kind and rank, and a link's peer."""
    found = analyze(*paths)["findings"]
    return [tuple(finding[key] for key in ("kind", "rank", "peer") if key in finding) for finding in found]


def simulate(folder="job", **plan):
    """Writes a simulated job's traces, and returns them by rank."""
    generate(Plan(**plan), Path(folder))
    found = Path(folder).glob(f"trace-job{plan.get('seed', 0)}-*")
    return sorted(found, key=lambda path: int(path.stem.split("rank")[1]))


def rewrite(path, change):
    """Saves a trace again, as change(its JSON) leaves it."""
    whole = json.loads(Path(path).read_text())
    change(whole)
    Path(path).write_text(json.dumps(whole))


def shift_clock(path, nanoseconds, host=None):
    def change(whole):
        whole["baseTimeNanoseconds"] += nanoseconds
        for metadata in [whole["ringside"], whole["traceEvents"][0]["args"]]:
            metadata.update(
                {key: time + nanoseconds for key, time in metadata.items() if key.endswith("unix_ns")}
            )
            metadata["host"] = host or metadata["host"]

    rewrite(path, change)


def job_command(actions):
    return [BUILD / "test-bin/job", PLUGIN, *actions.split()]


def results_of(output):
    return {action: int(result) for action, result in map(str.split, output.splitlines())}


def job(actions, prefix=(), **options):
    """Runs the pretend job to its normal end. Returns each action's result, and the warnings."""
    done = run(*prefix, *job_command(actions), code=JOB_EXIT_CODE, **options)
    return results_of(done.stdout), done.stderr


def read_until(process, action):
    """Returns the result of a running job's action."""
    for line in process.stdout:
        if line.startswith(action + " "):
            return int(line.split()[1])
    raise AssertionError(f"the job ended before {action}")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def collectives_in(path):
    """Of a trace that may be running."""
    report = json.loads(run(RINGSIDE, "analyze", "--json", path, code=None).stdout or "{}")
    return sum(row["count"] for job in report.get("jobs", []) for row in job["operations"])


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


class Trace:
    def __init__(self, path):
        self.path = path
        whole = json.loads(Path(path).read_bytes().decode(), parse_constant=refuse_constant)
        self.events, self.metadata = whole["traceEvents"], whole["ringside"]
        self.base = whole["baseTimeNanoseconds"]
        assert all(0 <= event.get("ts", 0) < 2**42 and event.get("dur", 0) >= 0 for event in self.events)

    def slices(self, *categories):
        found = [event for event in self.events if event["ph"] in "Xbi"]
        return [event for event in found if not categories or event["cat"] in categories]

    def args(self, *categories):
        return [{"name": event["name"], **event["args"]} for event in self.slices(*categories)]


def traces(pattern="*.json"):
    """Those in the output folder, by rank and then by name."""
    found = [Trace(path) for path in sorted(Path(os.environ["RINGSIDE_OUTPUT_DIR"]).glob(pattern))]
    return sorted(found, key=lambda trace: trace.metadata["rank"] or 0)


def have_dumped(*ranks):
    """For eventually(). A slow start can be reported too, so only dumps from after the first steps count."""

    def is_past_start(dump):
        launched = [call for call in dump.args("coll", "p2p") if not call.get("api_only")]
        return any(call["seq"] >= 2 or call.get("replay") for call in launched)

    return lambda: (
        {dump.metadata["rank"] for dump in traces("dump-*.json") if is_past_start(dump)} >= set(ranks)
    )


def hangs(*paths):
    findings = analyze(*paths)["findings"]
    return [(finding["cause"], finding["suspects"]) for finding in findings if finding["kind"] == "hang"]
