"""The GPU, port, node and switch behind a finding, and a network that is slow from the start."""

import gzip
import json
import os
import time
from pathlib import Path

import pytest
from fleet import named_by, why
from map_writer import ENVIRONMENT, MILLISECOND, SECOND, WIRE_TIME, MappedJob
from reason_runs import Unavailable, build_nvml, write_files
from support import BUILD, RINGSIDE, run

NIC_ERRORS, NIC_BYTES, PROBED, NIC_RATE, PCIE_RATE, PCIE_MOST_RATE, FULL_COUNTER, NO_GPU_DIRECT = (
    8,
    14,
    32,
    34,
    35,
    40,
    41,
    42,
)
PORTS = [f"mlx5_{number}/1" for number in range(2)]


def make_sysfs(folder="sys"):
    """Each of two GPUs shares a PCI switch with a port. A third port is down."""
    for number in range(3):
        bridge, port = f"devices/pci0000:00/0000:00:0{number}.0", f"class/infiniband/mlx5_{number}"
        gpu = f"0000:{number + 1}b:00.0"
        files = {"rate": "400 Gb/sec (4X NDR)", "state": "1: DOWN" if number == 2 else "4: ACTIVE"}
        files |= {"counters/port_xmit_data": 26509113295, "counters/port_xmit_wait": 0}
        write_files(Path(folder), {f"{bridge}/{gpu}/vendor": "0x10de", f"{bridge}/nic/vendor": "0x15b3"})
        write_files(Path(folder, port, "ports/1"), files)
        Path(folder, "bus/pci/devices").mkdir(parents=True, exist_ok=True)
        Path(folder, "bus/pci/devices", gpu).symlink_to(Path(folder, bridge, gpu).resolve())
        Path(folder, port, "device").symlink_to(Path(folder, bridge, "nic").resolve())


@pytest.mark.unsanitized
def test_a_late_rank_is_tied_to_its_own_gpu_and_node_despite_a_stray_context(
    nccl, agent, monkeypatch, tmp_path
):
    try:
        build_nvml(tmp_path)
    except Unavailable as cause:
        pytest.skip(str(cause))
    if run("unshare", "--uts", "true", code=None).returncode != 0:
        pytest.skip("it cannot make a UTS namespace")
    make_sysfs()
    write_files(tmp_path, {"gpus/0/clock": 1980, "gpus/1/clock": 1980, "gpus/2/clock": 1980, "gpus/0/hot": 1})
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    running = agent(
        "--sysfs=sys", prefix=["env", f"LD_LIBRARY_PATH={tmp_path}", f"NVML_STAND_IN={tmp_path}/gpus"]
    )
    Path("rank").write_text(f"""#!/bin/sh
echo $$ >>gpus/0/pids
[ $RANK = 0 ] || {{ echo $$ >gpus/$RANK/pids; echo 9000 >gpus/$RANK/memory; }}
exec unshare --uts {BUILD}/rig/workload "$@"
""")
    Path("rank").chmod(0o755)
    replays = iter(range(0, 10**9, 50))

    def is_explained():
        write_files(tmp_path, {"gpus/1/replays": f"0 0 0 {next(replays)}"})
        found = json.loads(run(RINGSIDE, "why", "--json", code=None).stdout or "{}").get("findings")
        paces = running.metrics().find("ringside_wire_seconds_per_byte", rank="1", nic="mlx5_1/1")
        return paces and found and "NVLink" in json.dumps(found[0]["because"]) and (found[0], paces[0][0])

    workload = (
        "--no-check --bytes 256K --compute-us 10000 --slow-rank 1 --slow-gpu --slow-us 15000 --iters 10000"
    )
    finding, pace = nccl(workload, ranks=3, gpus_per_node=1, program="./rank", until=is_explained)
    assert (finding["host"], finding["node"], pace["host"]) == (
        "node1",
        os.uname().nodename,
        os.uname().nodename,
    )
    assert finding["gpu"] == {
        "uuid": "GPU-00000000-0000-0000-0000-000000000001",
        "index": 1,
        "pci": "0000:2b:00.0",
    }
    assert "heat" not in json.dumps(finding["because"])


@pytest.mark.unsanitized
@pytest.mark.parametrize("slow_hosts", ["0,1,2,3", "0,1"])
def test_sockets_beside_idle_rdma_ports_are_a_slow_network_under_real_nccl(nccl, agent, slow_hosts):
    make_sysfs()
    agent("--sysfs=sys")

    def is_explained():
        found = json.loads(run(RINGSIDE, "why", "--json", code=None).stdout or "{}").get("findings")
        return found and "up and idle (mlx5_0/1, mlx5_1/1)" in json.dumps(found[0]["because"]) and found

    workload = (
        f"--no-check --bytes 256K --compute-us 5000 --slow-nics {slow_hosts} --link-mbs 15 --iters 10000"
    )
    (finding,) = nccl(workload, ranks=4, gpus_per_node=1, until=is_explained)
    assert (finding["kind"], finding["suspects"], finding["host"], finding["rated_gbs"]) == (
        "slow_network",
        [],
        None,
        50,
    )
    assert [one["name"] for one in finding["because"]] == ["sockets"]
    assert finding["cost_share"] > 0.5


def write_job(wire_time, readings=lambda _: [], name="train", ago=300, **options):
    """`readings` gives a host's measures, names and amounts."""

    def readings_of(rank):
        own = [] if rank % job.gpus else readings(rank // job.gpus)
        return [(measure, label, job.start, job.end, amount, 0, 0) for measure, label, amount in own]

    job = MappedJob(
        time.time_ns() - ago * SECOND, name=name, wire_time=wire_time, readings=readings_of, **options
    )
    job.write(Path("run"))


def ports(sent=(10**9, 10**9), rate=100_000):
    return [
        (PROBED, "nic", 0),
        *((NIC_RATE, port, rate) for port in PORTS),
        *((NIC_BYTES, *pair) for pair in zip(PORTS, sent)),
    ]


@pytest.mark.one_thread
@pytest.mark.parametrize(
    ("readings", "setting", "cause"),
    [
        (lambda _: ports(sent=(0, 2000)), "", "sockets"),
        (lambda _: [], "NCCL_IB_DISABLE=1", "sockets"),
        (lambda _: [*ports(), (NO_GPU_DIRECT, "", 1)], "", "no_gpudirect"),
        (lambda _: ports(), "NCCL_NET_GDR_LEVEL=loc", "no_gpudirect"),
        (lambda _: ports(sent=(10**9, 0)), "", "few_ports"),
        (lambda host: ports(rate=25_000 if host else 100_000), "", "slow_port"),
        (
            lambda _: [*ports(), (PCIE_RATE, PORTS[0], 32_000), (PCIE_MOST_RATE, PORTS[0], 512_000)],
            "",
            "slow_pcie",
        ),
        (lambda _: ports(), "", None),
    ],
)
def test_each_usual_cause_of_a_slow_network_is_its_reason(readings, setting, cause):
    write_job(lambda *_: 40 * MILLISECOND, readings, gpus=2, environment=ENVIRONMENT + setting.encode())
    (finding,) = why()["findings"]
    assert finding["kind"] == "slow_network"
    assert [(one["kind"], one["name"]) for one in finding["because"]] == [("transport", cause)] * bool(cause)
    assert finding["cost_share"] == pytest.approx(0.4, abs=0.05)


@pytest.mark.one_thread
def test_links_near_their_rating_are_no_finding_and_a_baseline_shows_what_changed():
    write_job(lambda *_: 40 * MILLISECOND, lambda _: ports(rate=400), name="thin", ago=400)
    write_job(None, lambda _: ports(), ago=350)
    write_job(lambda *_: 40 * MILLISECOND, lambda _: ports(), environment=ENVIRONMENT + b"NCCL_NET=Socket")
    assert why("--job=thin")["findings"] == why("--job=train", "--to=330s")["findings"] == []
    for baseline in ("train", "thin"):
        texts = [one["text"] for one in why("--job=train", "--from=320s", "--baseline", baseline)["changes"]]
        assert {"slow_network: new", "NCCL_NET: not set -> Socket"} <= set(texts)
    assert (
        "no record of job 'other'" in run(RINGSIDE, "why", "--job=train", "--baseline=other", code=1).stderr
    )


@pytest.mark.one_thread
@pytest.mark.parametrize(
    ("full_on", "words"), [([], ["rose by"]), ([0, 2, 3, 4], []), ([1], ["rose by", "at its maximum"])]
)
def test_a_counter_that_has_stopped_at_its_maximum_is_not_taken_for_a_quiet_one(full_on, words):
    def readings(host):
        counter = PORTS[0] + " port_xmit_wait"
        return (
            ports(sent=(10**9, 0))
            + [(FULL_COUNTER, counter, 1)] * (host in full_on)
            + [(NIC_ERRORS, counter, 500)] * (host == 1)
        )

    write_job(lambda *ends: 40 * MILLISECOND if 1 in ends else WIRE_TIME, readings, hosts=5)
    (finding,) = why()["findings"]
    assert (finding["kind"], finding["host"], finding["nic"]) == ("slow_link", "gpu1", PORTS[0])
    assert len(finding["because"]) == len(words)
    assert all(word in reason["text"] for word, reason in zip(words, finding["because"]))


SLURM_TREE = """# three leaves
SwitchName=leaf0 Nodes=gpu[0-2] LinkSpeed=900
switchname=leaf1 \\
  nodes=GPU3,gpu[4-5]  # the slow one
SwitchName=leaf2 Nodes=gpu[6-8]
SwitchName=spine Level=1 Nodes=gpu[0-8] Switches=leaf[0-2]
"""


def node_labels(leaf, spine):
    nodes = [
        {"name": f"gpu{number}.example.org", "labels": {leaf: f"leaf{number // 3}", spine: "spine"}}
        for number in range(9)
    ]
    return json.dumps({"items": [{"metadata": node} for node in nodes]}).encode()


@pytest.mark.one_thread
@pytest.mark.parametrize(
    "content",
    [
        SLURM_TREE.encode(),
        gzip.compress(("\ufeff" + SLURM_TREE.replace("\n", "\r\n")).encode()),
        node_labels("fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"),
        node_labels("network.topology.nvidia.com/leaf", "network.topology.nvidia.com/spine"),
    ],
    ids=["slurm", "saved on windows", "topograph", "earlier topograph"],
)
def test_slow_links_that_share_a_switch_are_one_finding_on_it(content):
    write_job(lambda *ends: 40 * MILLISECOND if {3, 4, 5} & set(ends) else WIRE_TIME, hosts=9)
    Path("topology").write_bytes(content)
    (finding,) = why("--topology=topology")["findings"]
    assert [finding[key] for key in ("scope", "switch", "host", "suspects")] == [
        "switch",
        "leaf1",
        None,
        [3, 4, 5],
    ]


@pytest.mark.one_thread
def test_slurms_topology_is_read_unasked_and_a_bad_one_is_refused(monkeypatch):
    write_job(lambda *ends: 40 * MILLISECOND if ends[0] // 3 != ends[1] // 3 else WIRE_TIME, hosts=9)
    assert len(why()["findings"]) == 3
    monkeypatch.setenv("SLURM_CONF", str(Path("slurm.conf").resolve()))
    Path("topology.conf").write_text(SLURM_TREE)
    assert [one["switch"] for one in why()["findings"]] == ["spine"]
    for content, words in {
        b"BlockName=b1 Nodes=gpu[0-8]": "no host under a single switch",
        b"SwitchName=a Nodes=gpu[0-": "is not a host",
        SLURM_TREE.encode("utf-16"): "UTF-8",
        b'{"items": [': "kubectl get nodes",
    }.items():
        Path("bad").write_bytes(content)
        assert words in run(RINGSIDE, "why", "--topology=bad", code=1).stderr


@pytest.mark.unsanitized
def test_a_switch_is_named_under_real_nccl(nccl):
    Path("topology.conf").write_text(
        "".join(f"SwitchName=s{n} Nodes=node[{2 * n}-{2 * n + 1}]\n" for n in range(3))
    )
    nccl(
        "--no-check --bytes 384K --compute-us 5000 --slow-nics 2,3 --link-mbs 15 --iters 30",
        ranks=6,
        gpus_per_node=1,
    )
    report = why("--topology=topology.conf")
    assert (named_by(report), report["findings"][0]["switch"]) == ([("slow_link", None, [2, 3])], "s1")
