#include "analysis/replay/replay.h"

namespace ringside::analysis {
namespace {

// Of some time that may hide work.
float work_in(float time, const Edge& edge, Guess guess) {
  return guess == Guess::kLikely ? edge.likely_work_in(time) : guess == Guess::kLeastGain ? time : 0;
}

}  // namespace

Replay::Replay(const Graph& graph)
    : graph_(graph),
      kernels_(graph.edges.size()),
      has_hidden_work_(std::ranges::any_of(graph.edges, &Edge::more_work)) {}

void Replay::arrive(Index index) {
  Replayed& kernel = kernels_[index];
  const auto time_of = [this](Index one, bool is_end) {
    return is_end ? kernels_[one].end : kernels_[one].arrival;
  };
  double before = latest_of(kernel.after, index, time_of);
  if (kernel.after_sibling != kNoIndex) before = std::max(before, kernels_[kernel.after_sibling].end);
  kernel.arrival = before + kernel.work;
  // In a hole, a rank gains as much as the others do meanwhile. One that then waited may have waited in it
  // too.
  if (kernel.after == 0 || kernel.follows_hole) {
    const double with_others = real(graph_.seen.kernels[index].arrival) - gained_;
    kernel.arrival =
        kernel.after == 0
            ? with_others
            : std::min(std::max(with_others - graph_.seen.kernels[index].wait, before), kernel.arrival);
  }
  if (kernel.queued_behind != 0)
    kernel.arrival = std::max(kernel.arrival, kernels_[index - kernel.queued_behind].end + kernel.launch);
  kernel.end = kernel.arrival + kernel.transfer;
}

void Replay::meet(Index meeting) {
  const std::span<const Index> members = graph_.seen.kernels_in(meeting);
  double first = HUGE_VAL, start = -HUGE_VAL;
  for (const Index member : members) {
    first = std::min(first, kernels_[member].arrival);
    start = std::max(start, kernels_[member].arrival);
  }
  for (const Index member : members) {
    Replayed& kernel = kernels_[member];
    if (kernel.meeting != meeting) continue;
    kernel.end = start + kernel.transfer;
    if (kernel.head_start == 0) continue;
    const double link_free = kernel.queued_behind == 0 ? first : kernels_[member - kernel.queued_behind].end;
    kernel.end = std::max(kernel.end, std::max(first, link_free) + kernel.head_start + kernel.transfer);
  }
  if (!members.empty())
    gained_ = real(graph_.seen.kernels[members.back()].end) - kernels_[members.back()].end;
}

bool Replay::has_ranges(std::span<const Mend* const> mends) const {
  const auto has_range = [](const Saving& saving) {
    return saving.hidden_work != 0 || saving.hidden_transfer != 0;
  };
  return has_hidden_work_ ||
         std::ranges::any_of(mends, [&](const Mend* mend) { return std::ranges::any_of(*mend, has_range); });
}

const std::vector<double>& Replay::as_it_ran(Guess guess) {
  if (!has_hidden_work_) guess = Guess::kLikely;
  if (!as_it_ran_.contains(guess)) as_it_ran_[guess] = run({}, guess);
  return as_it_ran_[guess];
}

// A transfer's links run side by side, so it takes as long as the slowest that is left.
void Replay::save(const Saving& saving, Guess guess) {
  Replayed& kernel = kernels_[saving.kernel];
  const float hidden_part = static_cast<float>(guess) / static_cast<float>(Guess::kMostGain);
  kernel.work -= std::min(saving.work + hidden_part * saving.hidden_work, std::max(kernel.work, 0.0F));
  if (saving.transfer == 0 && saving.hidden_transfer == 0) return;
  const float work = work_in(saving.hidden_transfer, graph_.edges[saving.kernel], guess);
  const float left =
      std::max(real_transfer(saving.kernel) - saving.transfer - saving.hidden_transfer + work, 0.0F);
  kernel.transfer = std::exchange(kernel.is_transfer_mended, true) ? std::min(kernel.transfer, left) : left;
  kernel.work_in_transfer = std::max(kernel.work_in_transfer, work);
}

void Replay::leave(const Saving& saving, Guess guess) {
  Replayed& kernel = kernels_[saving.kernel];
  const Edge& edge = graph_.edges[saving.kernel];
  kernel.head_start = std::max(kernel.head_start, saving.head_start);
  kernel.work += saving.slowdown * work_in(edge.more_work, edge, guess);
  kernel.transfer += saving.slowdown * kernel.work_in_transfer;
  const float more = saving.transfer + saving.hidden_transfer - work_in(saving.hidden_transfer, edge, guess) -
                     kernel.unmended_transfer;
  if (more <= 0) return;
  kernel.unmended_transfer += more;
  kernel.transfer = std::min(kernel.transfer + more, real_transfer(saving.kernel));
}

std::vector<double> Replay::run(std::span<const Mend* const> mends, Guess guess,
                                std::span<const Mend* const> unmended) {
  const std::vector<Kernel>& seen = graph_.seen.kernels;
  for (Index index = 0; index < kernels_.size(); ++index) {
    const Edge& edge = graph_.edges[index];
    const auto gap = static_cast<float>(seen[index].arrival - seen[index - edge.queued_behind].end);
    kernels_[index] = {.arrival = -HUGE_VAL,
                       .work = edge.work + work_in(edge.more_work, edge, guess),
                       .transfer = real_transfer(index),
                       .launch = edge.sight == Edge::Sight::kQueued ? gap : std::min(gap, 0.0F),
                       .meeting = seen[index].meeting,
                       .after_sibling = edge.after_sibling,
                       .after = edge.after,
                       .queued_behind = edge.queued_behind,
                       .follows_hole = seen[index].follows_hole};
  }
  for (const Mend* mend : mends)
    for (const Saving& saving : *mend) save(saving, guess);
  for (const Mend* mend : unmended)
    for (const Saving& saving : *mend) leave(saving, guess);
  gained_ = 0;
  for (const Graph::Node& node : graph_.order) node.is_meeting ? meet(node.index) : arrive(node.index);
  std::vector<double> times;
  times.reserve(graph_.steps.size());
  for (const Step& step : graph_.steps) times.push_back(kernels_[step.to].end - kernels_[step.from].end);
  return times;
}

}  // namespace ringside::analysis
