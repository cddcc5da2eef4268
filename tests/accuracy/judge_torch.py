"""Scores `ringside why` on the runs that record_torch.py has kept, and lists its misses.

Exits with 1 if a row of TARGETS falls short. A fault counts if it costs 5% or more.
"""

import argparse
import collections
import concurrent.futures
import functools
import os
import re
import statistics
import sys
from pathlib import Path
from typing import Any, Optional

import kept_runs
from truth import Truth

LEAST_COST = 0.05
FOUND, NO_FINDING = "faults found", "healthy runs with no finding"
NO_INNOCENT_RANK, NO_INNOCENT_HOST = "runs with no innocent rank named", "runs with no innocent host named"
COSTS = {"measured": "measured costs within 5 points", "estimated": "estimated costs within a third"}
TARGETS = {FOUND: 0.95, NO_FINDING: 0.99, NO_INNOCENT_HOST: 0.99} | dict.fromkeys(COSTS.values(), 0.9)
Json = dict[str, Any]


def names_its_stage(truth: Truth, finding: Json) -> bool:
    return finding["kind"] == "imbalance" and sorted(finding["suspects"]) == truth.stage


def hosts_of(ranks: set[int], truth: Truth) -> set[int]:
    gpus = re.search(r"--gpus-per-node (\d+)", truth.setup)
    return {rank // (int(gpus[1]) if gpus else 1) for rank in ranks}


def finding_of(fault: Truth, findings: list[Json]) -> Optional[Json]:
    return next((one for one in findings if fault.agrees_with([one]) or names_its_stage(fault, one)), None)


def stated_costs(finding: Json) -> tuple[float, ...]:
    """The least, the likely and the most, of the time for which it lasts."""
    scale = finding.get("episode_cost_share", finding["cost_share"]) / finding["cost_share"]
    return tuple(scale * finding[name] for name in ("cost_share_least", "cost_share", "cost_share_most"))


def claims_about_cost(fault: Truth, finding: Json) -> list[tuple[str, bool]]:
    least, cost, most = stated_costs(finding)
    allowed = 0.05 if finding["cost_basis"] == "measured" else fault.cost / 3
    return [
        (COSTS[finding["cost_basis"]], abs(cost - fault.cost) <= allowed),
        ("ranges that come within 3 points of the cost", least - 0.03 <= fault.cost <= most + 0.03),
    ]


def claims_about(truth: Truth, report: Json) -> list[tuple[str, bool]]:
    """Each row of the score that this run counts in, and whether the report is right in that respect."""
    findings, faults = report["findings"], truth.faults()
    of_ranks = [one for one in findings if not any(names_its_stage(fault, one) for fault in faults)]
    at_fault = {
        rank
        for fault in faults
        for rank in (fault.rank, fault.peer)
        if fault.kind != "moving_straggler" and rank is not None
    }
    named = {rank for one in of_ranks for rank in one["suspects"]}
    claims = [
        (NO_INNOCENT_RANK, named <= at_fault),
        (NO_INNOCENT_HOST, hosts_of(named, truth) <= hosts_of(at_fault, truth)),
    ]
    if not faults:
        return [
            *claims,
            (NO_FINDING, not findings),
            ("healthy runs with an all-clear", "all_clear" in report),
        ]
    for fault in faults:
        finding = finding_of(fault, findings)
        if fault.cost < LEAST_COST:
            continue
        rows = [FOUND, f"{FOUND} of kind {fault.kind}", f"{FOUND} under {truth.label}"]
        claims += [(row, bool(finding)) for row in rows + [f"{FOUND} beside another"] * (len(faults) > 1)]
        if finding and fault.kind != "hang":
            claims += claims_about_cost(fault, finding)
        if finding and finding["kind"] == "late_rank":
            claims.append(("late ranks with the right part, host or GPU", finding["part"] == fault.part))
    return claims


def print_miss(archive: Path, truth: Truth, report: Json) -> None:
    print(f"{archive.name}: {truth.setup}" + "".join(f", cost {one.cost:.0%}" for one in truth.faults()))
    for finding in report["findings"]:
        about = " ".join(filter(None, [finding["kind"], finding.get("part"), finding.get("cause")]))
        costs = "/".join(f"{cost:.0%}" for cost in stated_costs(finding))
        print(f"  {about} {finding['suspects']}, {finding['cost_basis']} {costs}: {finding['summary']}")
    for doubt in report["cannot_tell"]:
        print(f"  {doubt['text']}")
    if "all_clear" in report:
        print(f"  {report['all_clear']}")


def score(ringside: Path, archives: list[Path]) -> bool:
    rows: dict[str, list[bool]] = collections.defaultdict(list)
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = pool.map(functools.partial(kept_runs.ask_why, ringside), archives)
        for archive, (truth, report) in zip(archives, answers):
            claims = claims_about(truth, report)
            for row, holds in claims:
                rows[row].append(holds)
            if not all(holds for _, holds in claims):
                print_miss(archive, truth, report)
    print(f"{len(archives)} runs of the {kept_runs.set_of(kept_runs.seed_of(archives[0]))} set")
    for row, results in sorted(rows.items()):
        print(f"{row:<52}{sum(results):>4} of {len(results):<4} {statistics.fmean(results):.1%}")
    return all(statistics.fmean(rows[row]) >= target for row, target in TARGETS.items() if row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="FOLDER/tuning, FOLDER/reported, or some files")
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    archives = [
        archive
        for path in arguments.runs
        for archive in ([path] if path.is_file() else path.rglob(f"*{kept_runs.SUFFIX}"))
    ]
    if not archives:
        parser.error("no kept run is there")
    if len({kept_runs.set_of(kept_runs.seed_of(archive)) for archive in archives}) > 1:
        parser.error("the tuning set and the reported set are judged apart: give one of them")
    archives.sort(key=lambda archive: (kept_runs.seed_of(archive), archive.name))
    return 0 if score(arguments.build.resolve() / "ringside", archives) else 1


if __name__ == "__main__":
    sys.exit(main())
