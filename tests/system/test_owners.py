"""A job's owner asks the agents and `watch` without the token, with a real MUNGE."""

import json
import os
import time
import urllib.request
from pathlib import Path

import pytest
from fleet import TOKEN, fetch, status_of, with_clock, with_token
from map_writer import SECOND, End, MappedJob
from support import RINGSIDE, run
from users import ALICE, BOB, CAROL

pytestmark = pytest.mark.one_thread


@pytest.fixture
def cluster(users, agent, munge, monkeypatch):
    """An agent, `watch`, and the options of an owner. Alice's job has crashed, and Bob's is slow."""
    monkeypatch.setenv("RINGSIDE_AGENT_SOCKET", "off")
    running = agent(*with_token(), "--munge-socket", munge)
    options = [
        "--hosts",
        running.address,
        "--interval=200ms",
        "--reports-dir=reports",
        "--munge-socket",
        munge,
    ]
    watching = agent(*with_token(), *options, command="watch")
    watching.when(lambda metrics: metrics.total("ringside_watch_rounds_total"))

    def ends(rank):
        return End(SECOND // 10, 256, "ValueError: hush") if rank == 1 else End(SECOND, 15)

    start = time.time_ns() - 12 * SECOND
    for user, job in (
        (ALICE, MappedJob(start, name="hers", ends=ends)),
        (BOB, MappedJob(start + 1, name="his", late_rank=2)),
    ):
        Path("run").mkdir(exist_ok=True)
        for path in job.write(Path("drafts")):
            os.chown(path, user, user)
            path.rename(Path("run", path.name))
    run(RINGSIDE, "credentials", users.folder / "etc", *with_token())
    return running, watching, ["--authority", users.folder / "etc/authority.pem", "--munge-socket", munge]


def test_an_owner_sees_their_own_jobs_on_other_hosts_and_nobody_elses(users, cluster, munge, agent):
    running, _, as_owner = cluster
    hosts = ["why", "--hosts", running.address]
    report = json.loads(users.ringside(BOB, *hosts, *as_owner, "--json").stdout)
    assert [(job["name"], job["ranks"]) for job in report["jobs"]] == [("his", 3)]
    assert "hush" in users.ringside(ALICE, *hosts, *as_owner).stdout
    for user, more in ((BOB, ["--job", "hers"]), (CAROL, [])):
        assert "has a record" in users.ringside(user, *hosts, *as_owner, *more, code=1).stderr

    def bytes_for(credential, question=f"records=1000,user={ALICE}"):
        return len(
            fetch(f"http://{running.address}/v1/snapshots/{question}", Authorization=f"Bearer {credential}")
        )

    def password_of(user):
        return run(RINGSIDE, "password", *with_token(), "--user", user).stdout.strip()

    assert bytes_for(password_of(CAROL)) < 40 < bytes_for(password_of(ALICE))
    url = f"http://{running.address}/v1/snapshots/records=0"
    for_slurm = run("munge", "--no-input", "--socket", munge).stdout.strip()
    for refused in (for_slurm, "MUNGE:x:", password_of(CAROL).replace(str(CAROL), str(ALICE))):
        assert status_of(url, Authorization=f"Bearer {refused}") == 401
    trace = urllib.request.Request(
        f"http://{running.address}/v1/trace/job=686973", b"", {"Authorization": f"Bearer {password_of(BOB)}"}
    )
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(trace)

    # With no MUNGE, an operator hands out a password.
    (users.folder / "password").write_text(password_of(BOB))
    assert (
        "late_rank"
        in users.ringside(BOB, *hosts, *as_owner[:2], "--token-file", users.folder / "password").stdout
    )
    # A server that cannot prove that it has the token is told nothing.
    Path("other").write_text("another token")
    other = agent("--token-file", "other", "--munge-socket", munge)
    assert "cannot prove" in users.ringside(BOB, "why", "--hosts", other.address, *as_owner, code=1).stderr


def test_an_owner_opens_the_link_of_their_own_alert_and_no_other(users, cluster):
    _, watching, as_owner = cluster
    metrics = watching.when(lambda now: now.find("ringside_finding", kind="crash", user=str(ALICE)))
    link = metrics.find("ringside_finding")[0][0]["report"]
    assert "hush" not in metrics.text
    hers, his = (
        "Bearer " + users.ringside(user, "password", "--watch", watching.address, *as_owner).stdout.strip()
        for user in (ALICE, BOB)
    )
    for is_gone in (False, True):
        assert "hush" in fetch(link, Authorization=hers)
        assert [
            status_of(url, Authorization=his) for url in (link, link.split("&")[0], link + "&from=1h")
        ] == [404] * 3
        if not is_gone:
            run("rm", "-r", "run")
    pages = [
        fetch(f"http://{watching.address}/", Authorization=one) for one in (hers, his, f"Bearer {TOKEN}")
    ]
    assert ["hers" in page for page in pages] == [True, False, True]
    assert status_of(f"http://{watching.address}/v1/password", Authorization=his) == 404


def test_the_token_may_come_through_a_pipe(agent):
    MappedJob(time.time_ns() - 20 * SECOND, late_rank=2).write(Path("run"))
    hosts = ["--hosts", agent(*with_token()).address]
    assert "late_rank" in run(RINGSIDE, "why", *hosts, "--token-file=/dev/stdin", input=TOKEN).stdout


@pytest.mark.unsanitized
def test_a_password_expires_and_is_no_token(agent):
    url = f"http://{agent(*with_token()).address}/v1/snapshots/records=0"
    for days, status in ((6, 200), (8, 401)):
        password = run(*with_clock(-days * 86400), RINGSIDE, "password", *with_token(), "--user=root").stdout
        assert status_of(url, Authorization=f"Bearer {password.strip()}") == status
    Path("password").write_text(password)
    assert "not the token" in run(RINGSIDE, "password", "--token-file=password", "--user=1", code=1).stderr
    assert "no user" in run(RINGSIDE, "password", *with_token(), "--user=12x", code=1).stderr
