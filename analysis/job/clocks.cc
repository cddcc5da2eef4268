#include "analysis/job/clocks.h"

#include <cmath>
#include <limits>
#include <map>

#include "analysis/text/phrases.h"

namespace ringside::analysis {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// More than GPU stamps are off by. Beyond it, two processes of one host had different wall clocks.
constexpr double kSameHostTolerance = 2 * kMillisecond;

// The second clock is ahead of the first by no more than this.
using Bounds = std::map<std::pair<std::size_t, std::size_t>, double>;

void tighten(Bounds& bounds, std::size_t from, std::size_t to, double delay) {
  double& bound = bounds.try_emplace({from, to}, delay).first->second;
  bound = std::min(bound, delay);
}

Bounds bounds_between_processes(const Job& job) {
  Bounds bounds;
  // One end is mostly the same from one collective to the next, so the last bound for the other saves a
  // search.
  struct Latest {
    const CommMember *from = nullptr, *to = nullptr;
    Nanos delay = 0;
  };
  std::vector<std::array<Latest, 2>> latest(job.processes.size());
  const auto note = [&](const CommMember* from, const CommMember* to, Nanos delay) {
    const bool goes_up = from->rank < to->rank;
    Latest& known = latest[(goes_up ? to : from)->owner->process->index][goes_up];
    if (known.from == from && known.to == to && known.delay <= delay) return;
    known = {from, to, delay};
    tighten(bounds, from->owner->process->index, to->owner->process->index, static_cast<double>(delay));
  };
  for (const Link& link : job.links)
    if (link.least_delay) note(link.sender, link.receiver, *link.least_delay);
  // A proxy's last transfer can end before the ranks of its own node have all begun.
  const auto ends_after_start_of = [&](const RankOp& to, const RankOp& from) {
    const Shape &ending = *to.op->shape, &starting = *from.op->shape;
    const bool waits =
        ending.function == Name::kRecv || (involves_all(ending.function) && ending.source != Source::kProxy);
    if (waits && ending.is_timed() && starting.is_timed())
      note(from.member, to.member, to.op->end() - from.op->arrival);
  };
  for (const Comm& comm : job.comms) {
    for_each_collective(comm, [&](std::span<const RankOp> rank_ops) {
      for (const RankOp& rank_op : rank_ops.subspan(1)) {
        ends_after_start_of(rank_op, rank_ops.front());
        ends_after_start_of(rank_ops.front(), rank_op);
      }
    });
  }
  return bounds;
}

Clocks name_clocks(const Job& job, const Bounds& bounds) {
  const auto host = [&](std::size_t process) { return job.processes[process].identity().host; };
  std::set<std::string> divided;
  for (const auto& [pair, bound] : bounds)
    if (bound < -kSameHostTolerance && host(pair.first) == host(pair.second))
      divided.insert(host(pair.first));
  std::vector<const Rank*> ranks = transformed(job.ranks, [](const Rank& rank) { return &rank; });
  std::ranges::stable_sort(ranks, {}, &Rank::number);

  Clocks clocks{{}, std::vector<std::size_t>(job.processes.size())};
  std::map<std::string, std::size_t> by_name;
  for (const Rank* rank : ranks) {
    const CaptureHeader& identity = rank->process->identity();
    const std::string name = divided.contains(identity.host)
                                 ? fmt::format("{}, pid {}", identity.host, identity.pid)
                                 : identity.host;
    const auto [place, is_new] = by_name.try_emplace(name, by_name.size());
    if (is_new) clocks.estimates.push_back({name});
    clocks.by_process[rank->process->index] = place->second;
  }
  return clocks;
}

// Shortest paths from clock 0, or to it. None if the bounds, each widened by `slack`, contradict each other.
std::optional<std::vector<double>> limits(const Bounds& bounds, std::size_t count, double slack,
                                          bool outward) {
  std::vector<double> limit(count, kUnbounded);
  limit[0] = 0;
  for (std::size_t round = 0; round < count; ++round) {
    bool changed = false;
    for (const auto& [pair, bound] : bounds) {
      const double through = limit[outward ? pair.first : pair.second] + bound + slack;
      double& target = limit[outward ? pair.second : pair.first];
      changed |= through < target;
      target = std::min(target, through);
    }
    if (!changed) return limit;
  }
  return std::nullopt;
}

Nanos to_nanos(double value) {
  constexpr auto kMost = static_cast<double>(kForever) / 2;
  return std::llround(std::clamp(value, -kMost, kMost));
}

}  // namespace

Clocks estimate_clocks(const Job& job) {
  const Bounds between_processes = bounds_between_processes(job);
  Clocks clocks = name_clocks(job, between_processes);
  Bounds bounds;
  for (const auto& [pair, bound] : between_processes)
    if (const auto from = clocks.by_process[pair.first], to = clocks.by_process[pair.second]; from != to)
      tighten(bounds, from, to, bound);

  // Clocks that drift fit no one offset exactly, and the slack that they need adds to the error.
  const std::size_t count = clocks.estimates.size();
  for (double slack = 0;; slack = std::max<double>(2 * slack, kMicrosecond)) {
    const auto most = limits(bounds, count, slack, true), least = limits(bounds, count, slack, false);
    if (!most || !least) continue;
    for (std::size_t clock = 0; clock < count; ++clock) {
      const double high = (*most)[clock], low = -(*least)[clock];
      const bool bounded = std::isfinite(high - low);
      clocks.estimates[clock].offset =
          to_nanos(bounded ? (low + high) / 2 : std::min(std::max(0.0, low), high));
      if (bounded) clocks.estimates[clock].error = to_nanos(clock == 0 ? 0 : (high - low) / 2 + slack);
    }
    return clocks;
  }
}

}  // namespace ringside::analysis
