// The ledger's series, as `watch` serves them and `fleet` reads them. docs/metrics.md describes each.
#pragma once

#include "analysis/ledger/ledger.h"
#include "cli/fleet/prometheus.h"
#include "cli/io/families.h"

namespace ringside::cli {

constexpr Metric kJudged{"ringside_judged_gpu_seconds_total", kCounter,
                         "A job's time that was judged, times its GPUs."},
    kJudgedUntil{"ringside_judged_until_timestamp_seconds", kGauge, "Up to when a job's time is counted."},
    kLost{"ringside_lost_gpu_seconds_total", kCounter, "Of that, what a finding cost."},
    kLastLost{"ringside_last_lost_timestamp_seconds", kGauge, "When it last cost anything."},
    kCleanSince{"ringside_clean_since_timestamp_seconds", kGauge,
                "When a host began to serve in a job that blamed no part."};

Labels labels_of(const analysis::Account& account);
Labels labels_of(const analysis::Blame& blame);
Labels labels_of(const analysis::JobName& job, const analysis::UsedHost& clean);

// Each throws std::runtime_error.
// By job, for those that were counted in that time.
std::map<std::string, Nanos> ends_of_counts(const Prometheus& database, analysis::Period period);
// Given a host that no loss names, it reads only what shows that.
analysis::Ledger read_ledger(const Prometheus& database, analysis::Period period, const std::string& host);

}  // namespace ringside::cli
