// A candidate is a resource that is slower than its like. It becomes a finding if mending it gains enough.
#pragma once

#include "analysis/detect/detectors.h"
#include "analysis/detect/excess.h"
#include "analysis/replay/costs.h"

namespace ringside::analysis {

struct Candidate : Fault {
  Finding finding;           // but for its cost
  double least_cost_ns = 0;  // that makes it one
  double run_ns = 0;         // of which its cost is a share
  double unrecorded_ns = 0;  // that it cost outside the graph
  bool is_plain = false;
};

struct Candidates {
  std::vector<Candidate> all;
  std::vector<Doubt> near_misses;  // worth a word if nothing is found
};

struct FaultTraits {
  bool is_plain = false;    // no scheduler could have caused it
  bool is_of_work = false;  // and not of transfers
};
// It blames those timelines, and counts only the steps in which they are seen.
Candidate candidate_in(const Graph& graph, Stretch stretch, std::span<const Index> suspects,
                       FaultTraits traits);
// Makes them the suspects, and puts the first forward if all are on one host.
void blame(const Observations& seen, std::span<const Index> timelines, Finding& finding);
// Those of a node, or the one whose late calls account for the delay.
std::vector<Index> suspects_in(const Observations& seen, Index node, double delay_ns);

// For the timeline that shows a candidate best.
LateRank details_of(const Graph& graph, Index timeline, const Candidate& candidate);

void add_starved_rank(const Graph& graph, Candidates& candidates);
void add_slow_links(const Graph& graph, const Excess& excess, Candidates& candidates);
void add_slow_network(const Graph& graph, Candidates& candidates);
void add_stalls(const Graph& graph, const Excess& excess, Candidates& candidates);
void add_late_ranks(const Graph& graph, const Excess& excess, Candidates& candidates);
void add_heavy_stages(const Graph& graph, const Excess& excess, Candidates& candidates);
// What is left once those are mended.
std::optional<Candidate> moving_straggler(const Graph& graph, std::span<const Mend* const> mends);

void add_timing_doubts(Replay& replay, const Excess& excess, bool has_findings, Verdict& verdict);
// Adds where and how often the late ranks among the findings were seen to be late, and who then waited.
void describe_lateness(const Graph& graph, const Excess& excess, std::vector<Finding>& findings);

}  // namespace ringside::analysis
