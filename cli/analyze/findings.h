// What `analyze` concludes. docs/culprits.md explains each rule and its thresholds.
#pragma once

#include <variant>

#include "cli/job/job.h"

namespace ringside::cli {

// Shares of the run. A busy host's scheduler alone can make a rank cost nearly as much as a finding must.
constexpr double kLeastCost = 0.08, kLeastNoticed = 0.04;

struct Finding {
  enum Kind { kMismatch, kHang, kLateRank, kSlowLink } kind;
  int rank = -1;
  const Process* process = nullptr;  // none for a rank with no file
  const Comm* comm = nullptr;
  std::vector<int> suspects;       // the rank, and those that cannot be told from it
  const Rank* receiver = nullptr;  // of a slow link
  double cost_share = 1, cost_ns = 0;
  std::string summary, next;
  std::vector<std::string> evidence;
  // Those that only this kind has, by their names in JSON.
  std::vector<std::pair<const char*, std::variant<std::int64_t, double, std::string, std::vector<int>>>>
      facts;
};

struct Verdict {
  std::vector<Finding> findings;
  std::vector<std::string> cannot_tell;  // each goes on from "Can't tell "
};

// In this order: a mismatch can explain a hang, and a slow link a late rank.
void find_mismatches(const Job& job, Verdict& verdict);
void find_hang(const Job& job, Verdict& verdict);
void find_slow_links(const Job& job, Verdict& verdict);
void find_late_ranks(const Job& job, Verdict& verdict);
// All of them, worst first.
Verdict judge(const Job& job);

Finding blame(Finding::Kind kind, const Rank& rank, const Comm* comm);
// Such as "rank 3 on host gpu-1".
std::string rank_text(const Rank& rank);
// Such as "AllReduce #12".
std::string op_text(const Op& op);

}  // namespace ringside::cli
