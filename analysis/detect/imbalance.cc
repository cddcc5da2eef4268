#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"
#include "analysis/job/pipelines.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

using Ranks = std::vector<const Rank*>;

// Shares of the run that a stage's ranks spend outside NCCL.
struct StageLoad {
  double least, typical;
  // With its time in operations that the GPU may not have reached: the likely part of that, and all of it.
  double likely, at_most;
};

// In the median third of the run, as work that is split unevenly stays so, and a checkpoint or a slow start
// passes.
double steady_own_share(const Straggler& straggler) {
  const auto [start, end] = straggler.compared;
  const Nanos third = (end - start) / 3;
  std::vector<double> shares;
  for (const Nanos from : {start, start + third, end - third})
    if (const double span = time_within(straggler.rank->process->traced, {from, from + third}); span > 0)
      shares.push_back(1 - time_within(straggler.in_nccl, {from, from + third}) / span);
  return shares.empty() ? straggler.own_share : percentile(shares, 50);
}

std::optional<StageLoad> load_of(const Ranks& stage, const Stragglers& stragglers) {
  std::vector<double> shares, likely, at_most;
  for (const Rank* rank : stage) {
    const Straggler* straggler = stragglers.of(*rank);
    if (!straggler) return std::nullopt;
    shares.push_back(steady_own_share(*straggler));
    likely.push_back(shares.back() + straggler->unsure_share * threshold::kUnseenWorkPart);
    at_most.push_back(shares.back() + straggler->unsure_share);
  }
  return StageLoad{std::ranges::min(shares), percentile(shares, 50), percentile(likely, 50),
                   percentile(at_most, 50)};
}

// A stage that has one host to itself cannot be told from a slow host.
bool has_replicas(const Ranks& stage, const Job& job) {
  const std::string& host = stage.front()->process->identity().host;
  const auto is_elsewhere = [&](const Process& process) { return process.identity().host != host; };
  if (std::ranges::none_of(job.processes, is_elsewhere)) return stage.size() > 1;
  return std::ranges::any_of(stage, [&](const Rank* rank) { return is_elsewhere(*rank->process); });
}

Finding finding_for(const Ranks& role, const Comm& comm, double cost, const Imbalance& imbalance,
                    const Stragglers& stragglers) {
  std::vector<int> suspects;
  suspects.reserve(role.size());
  for (const Rank* rank : role) suspects.push_back(rank->number);
  std::ranges::sort(suspects);
  const Straggler& witness = *stragglers.of(*role.front());
  return {.comm = named(comm),
          .suspects = std::move(suspects),
          .cost_share = cost,
          .cost_ns = cost * witness.span,
          .period = witness.compared,
          .details = imbalance};
}

// Replicas meet at least once in a step.
bool has_run_enough_steps(const Ranks& stage, const JobLateness& lateness) {
  return std::ranges::any_of(stage.front()->members, [&](const CommMember* member) {
    return lateness.at(member).to_meetings.size() >= threshold::kLeastArrivals;
  });
}

std::optional<Finding> heavy_stage(const Job& job, const Timing& timing) {
  const Stragglers& stragglers = timing.stragglers;
  const std::vector<Ranks> stages = pipeline_stages(job);
  std::vector<StageLoad> loads;
  for (const Ranks& stage : stages) {
    const std::optional<StageLoad> load = load_of(stage, stragglers);
    if (!load) return std::nullopt;
    loads.push_back(*load);
  }
  if (loads.size() < 2) return std::nullopt;
  const auto heaviest = std::ranges::max_element(loads, {}, &StageLoad::least);
  // The last stage has no receive that follows a receive, so what is unseen there is no pipeline's bubble.
  // Another stage must stand out whatever the rest did unseen.
  const bool is_last = &*heaviest == &loads.back();
  const double unseen = is_last ? heaviest->likely - heaviest->typical : 0;
  std::vector<double> others;
  for (const StageLoad& load : loads)
    if (&load != &*heaviest) others.push_back(is_last ? load.likely : load.at_most);
  const double usual = percentile(others, 50), cost = heaviest->least + unseen - usual;
  const Ranks& stage = stages[heaviest - loads.begin()];
  if (cost < threshold::kLeastCost || !has_replicas(stage, job) ||
      !has_run_enough_steps(stage, timing.lateness))
    return std::nullopt;
  return finding_for(
      stage, job.world ? *job.world : *stage.front()->members.front()->communicator, cost,
      {.stage = {{static_cast<int>(heaviest - loads.begin()), static_cast<int>(stages.size())}},
       .replicas = static_cast<int>(stage.size()),
       .outside_nccl_share = heaviest->typical + unseen,
       .others_outside_nccl_share = usual},
      stragglers);
}

// Such as the first rank of each tensor parallel group. They share a communicator, and each has a host on
// which other ranks are punctual.
std::optional<Finding> heavy_role(const Comm& comm, const Job& job, const Stragglers& stragglers) {
  Ranks role;
  std::set<std::string> hosts;
  const Straggler* least = nullptr;
  for (const CommMember* member : comm.members) {
    const Straggler* straggler = stragglers.of(*member->owner);
    if (!straggler || straggler->proven_cost < threshold::kLeastCost) return std::nullopt;
    if (!least || straggler->cost() < least->cost()) least = straggler;
    role.push_back(member->owner);
    hosts.insert(member->host());
  }
  if (!least || hosts.size() < 2) return std::nullopt;
  for (const Rank& rank : job.ranks)
    if (const Straggler* straggler = stragglers.of(rank);
        straggler && straggler->proven_cost < threshold::kLeastCost)
      hosts.erase(rank.process->identity().host);
  if (!hosts.empty()) return std::nullopt;
  return finding_for(role, comm, least->cost(),
                     {.replicas = static_cast<int>(role.size()),
                      .outside_nccl_share = least->own_share,
                      .others_outside_nccl_share = least->peers_own_share},
                     stragglers);
}

}  // namespace

void find_imbalance(const Job& job, const Timing& timing, Verdict& verdict) {
  if (job.is_sampled()) return;
  std::optional<Finding> finding = heavy_stage(job, timing);
  for (auto comm = job.comms.begin(); !finding && comm != job.comms.end(); ++comm)
    finding = heavy_role(*comm, job, timing.stragglers);
  if (finding) verdict.add(std::move(*finding));
}

}  // namespace ringside::analysis
