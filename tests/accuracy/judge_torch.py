"""Scores `ringside why` on the runs that record_torch.py has kept, and lists its misses.

Exits with 1 if under 95% of the faults that cost 10% or more come first, or if over 1% of the healthy runs
have a finding, or if over 1% of all runs name an innocent rank.
"""

import argparse
import collections
import concurrent.futures
import functools
import os
import statistics
import sys
from pathlib import Path
from typing import Any

import kept_runs
from truth import Truth

LEAST_COST = 0.1
FOUND, NO_FINDING, NO_INNOCENT = "faults found", "healthy runs with no finding", "runs with no innocent named"
TARGETS = {FOUND: 0.95, NO_FINDING: 0.99, NO_INNOCENT: 0.99}
Json = dict[str, Any]


def names_its_stage(truth: Truth, finding: Json) -> bool:
    return finding["kind"] == "imbalance" and sorted(finding["suspects"]) == truth.stage


def is_found(truth: Truth, findings: list[Json]) -> bool:
    return bool(findings) and (truth.agrees_with(findings) or names_its_stage(truth, findings[0]))


def claims_about(truth: Truth, report: Json) -> dict[str, bool]:
    """Each row of the score that this run counts in, and whether the report is right in that respect."""
    findings = report["findings"]
    named = {rank for one in findings if not names_its_stage(truth, one) for rank in one["suspects"]}
    claims = {NO_INNOCENT: named <= {truth.rank, truth.peer}}
    if truth.kind is None:
        return claims | {NO_FINDING: not findings, "healthy runs with an all-clear": "all_clear" in report}
    found = is_found(truth, findings)
    if truth.cost < LEAST_COST:
        return claims | {"cheaper faults, found or passed over": found or not findings}
    claims |= dict.fromkeys([FOUND, f"{FOUND} of kind {truth.kind}", f"{FOUND} under {truth.label}"], found)
    if found and findings[0]["kind"] == "late_rank":
        claims["late ranks with the right part, host or GPU"] = findings[0]["part"] == truth.part
    return claims


def print_miss(archive: Path, truth: Truth, report: Json) -> None:
    print(f"{archive.name}: {truth.setup}" + f", cost {truth.cost:.0%}" * bool(truth.kind))
    for finding in report["findings"]:
        about = " ".join(filter(None, [finding["kind"], finding.get("part"), finding.get("cause")]))
        print(f"  {about} {finding['suspects']}: {finding['summary']}")
    for doubt in report["cannot_tell"]:
        print(f"  {doubt['text']}")
    if "all_clear" in report:
        print(f"  {report['all_clear']}")


def score(ringside: Path, archives: list[Path]) -> bool:
    rows: dict[str, list[bool]] = collections.defaultdict(list)
    cost_errors = []
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = pool.map(functools.partial(kept_runs.ask_why, ringside), archives)
        for archive, (truth, report) in zip(archives, answers):
            claims = claims_about(truth, report)
            for row, holds in claims.items():
                rows[row].append(holds)
            if not all(claims.values()):
                print_miss(archive, truth, report)
            if claims.get(FOUND) and truth.kind != "hang":
                first = report["findings"][0]
                cost_errors.append(abs((first.get("episode_cost_share") or first["cost_share"]) - truth.cost))
    print(f"{len(archives)} runs of the {kept_runs.set_of(kept_runs.seed_of(archives[0]))} set")
    for row, results in sorted(rows.items()):
        print(f"{row:<52}{sum(results):>4} of {len(results):<4} {statistics.fmean(results):.1%}")
    if cost_errors:
        print(f"the stated cost is off by {100 * statistics.median(cost_errors):.1f} points (median)")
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
