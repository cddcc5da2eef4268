#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"
#include "analysis/job/pipelines.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// Shares of the run that a stage's ranks spend outside NCCL.
struct StageLoad {
  double least, typical;
  double typical_at_most;  // with the time in operations that the GPU may not have reached
};

std::optional<StageLoad> load_of(const std::vector<const Rank*>& stage,
                                 const std::unordered_map<const Rank*, const Straggler*>& stragglers) {
  std::vector<double> shares, at_most;
  for (const Rank* rank : stage) {
    if (!stragglers.contains(rank)) return std::nullopt;
    shares.push_back(stragglers.at(rank)->own_share);
    at_most.push_back(shares.back() + stragglers.at(rank)->unsure_share);
  }
  return StageLoad{std::ranges::min(shares), percentile(shares, 50), percentile(at_most, 50)};
}

// A stage that has one host to itself cannot be told from a slow host.
bool has_replicas(const std::vector<const Rank*>& stage, const Job& job) {
  const std::string& host = stage.front()->process->identity().host;
  const auto is_elsewhere = [&](const Process& process) { return process.identity().host != host; };
  if (std::ranges::none_of(job.processes, is_elsewhere)) return stage.size() > 1;
  return std::ranges::any_of(stage, [&](const Rank* rank) { return is_elsewhere(*rank->process); });
}

}  // namespace

void find_imbalance(const Job& job, const Stragglers& stragglers, Verdict& verdict) {
  if (job.is_sampled()) return;
  const auto stages = pipeline_stages(job);
  const auto by_rank = stragglers.by_rank();
  std::vector<StageLoad> loads;
  for (const auto& stage : stages) {
    const std::optional<StageLoad> load = load_of(stage, by_rank);
    if (!load) return;
    loads.push_back(*load);
  }
  if (loads.size() < 2) return;
  const auto heaviest = std::ranges::max_element(loads, {}, &StageLoad::least);
  std::vector<double> others;
  for (const StageLoad& load : loads)
    if (&load != &*heaviest) others.push_back(load.typical_at_most);
  const double usual = percentile(others, 50), cost = heaviest->least - usual;
  const std::vector<const Rank*>& stage = stages[heaviest - loads.begin()];
  if (cost < threshold::kLeastCost || !has_replicas(stage, job)) return;

  std::vector<int> suspects;
  suspects.reserve(stage.size());
  for (const Rank* rank : stage) suspects.push_back(rank->number);
  std::ranges::sort(suspects);
  const Straggler& witness = *by_rank.at(stage.front());
  verdict.add(Finding{.comm = named(job.world ? *job.world : *stage.front()->members.front()->communicator),
                      .suspects = std::move(suspects),
                      .cost_share = cost,
                      .cost_ns = cost * witness.span,
                      .period = witness.compared,
                      .details = Imbalance{.stage = static_cast<int>(heaviest - loads.begin()),
                                           .stages = static_cast<int>(stages.size()),
                                           .replicas = static_cast<int>(stage.size()),
                                           .outside_nccl_share = heaviest->typical,
                                           .others_outside_nccl_share = usual}});
}

}  // namespace ringside::analysis
