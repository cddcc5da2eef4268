// Without GPU timing, most ranks of an NVLink host show no arrival. But they share a clock, and a GPU cannot
// begin what its host has not called.
#include <algorithm>
#include <map>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

// One collective that a rank called last of its host.
struct LateCall {
  const Op* op;
  double late;  // after the host's other calls, and after the last wait for the network that could excuse it
  double proven;  // the part of that in which another GPU of the host was seen to wait
};

struct Calls {
  std::vector<LateCall> late;
  std::size_t compared = 0;
};

const std::string& host_of(const CommMember& member) { return member.owner->process->identity().host; }

// When each host's operations with network work ended, in order.
std::map<std::string, std::vector<Nanos>> ends_by_host(const Job& job) {
  std::map<std::string, std::vector<Nanos>> hosts;
  for (const Comm& comm : job.comms) {
    for (const CommMember* member : comm.members) {
      std::vector<Nanos>& ends = hosts[host_of(*member)];
      for (const Op& op : member->ops)
        if (op.shape->is_timed()) ends.push_back(op.end());
    }
  }
  for (auto& [host, ends] : hosts) std::ranges::sort(ends);
  return hosts;
}

void compare_calls(std::span<RankOp> of_host, const std::vector<Nanos>& ends,
                   std::map<const CommMember*, Calls>& calls) {
  std::ranges::sort(of_host, std::greater(), [](const RankOp& one) { return one.op->call; });
  Nanos first_arrival = kForever;
  for (const auto& [member, op] : of_host) {
    ++calls[member].compared;
    if (op->shape->arrival_known) first_arrival = std::min(first_arrival, op->arrival);
  }
  const auto [member, op] = of_host.front();
  const auto later_end = std::ranges::upper_bound(ends, op->call);
  if (op->shape->arrival_known || later_end == ends.begin()) return;
  const Nanos due = std::max(of_host[1].op->call, *std::prev(later_end));
  const Nanos waited_from = std::min(std::max(due, first_arrival), op->call);
  calls[member].late.push_back(
      {op, static_cast<double>(op->call - due), static_cast<double>(op->call - waited_from)});
}

bool can_be_compared(const Op& op) {
  return op.number != 0 && involves_all(op.shape->function) && !op.shape->only_position &&
         !op.shape->from_map && !(op.shape->flags & (flag::kGraph | flag::kUnfinished));
}

std::map<const CommMember*, Calls> calls_in(const Comm& comm,
                                            const std::map<std::string, std::vector<Nanos>>& ends) {
  std::map<const CommMember*, Calls> calls;
  std::vector<RankOp> by_host;
  for_each_collective(comm, [&](std::span<const RankOp> rank_ops) {
    const auto is_comparable = [](const RankOp& one) { return can_be_compared(*one.op); };
    const auto is_known = [](const RankOp& one) { return one.op->shape->arrival_known; };
    if (!std::ranges::all_of(rank_ops, is_comparable) || std::ranges::all_of(rank_ops, is_known)) return;
    by_host.assign(rank_ops.begin(), rank_ops.end());
    const auto host = [](const RankOp& one) -> const std::string& { return host_of(*one.member); };
    std::ranges::sort(by_host, {}, host);
    for (auto first = by_host.begin(); first != by_host.end();) {
      const auto last = std::ranges::upper_bound(first, by_host.end(), host(*first), {}, host);
      if (last - first > 1) compare_calls({first, last}, ends.at(host(*first)), calls);
      first = last;
    }
  });
  return calls;
}

// Leaves out the two worst, which any host has now and then.
double lasting(std::vector<LateCall>& calls, double LateCall::*part) {
  std::ranges::sort(calls, std::greater(), part);
  double sum = 0;
  for (std::size_t index = 2; index < calls.size(); ++index) sum += calls[index].*part;
  return sum;
}

double span_of(const CommMember& member) {
  Period span{kForever, 0};
  for (const Op& op : member.ops)
    if (can_be_compared(op)) span = {std::min(span.start, op.call), std::max(span.end, op.end())};
  return std::max(time_within(member.owner->process->traced, span), 1.0);
}

// In a tree the host's sender comes late with it, and so may have a finding already.
void judge_calls(const CommMember& member, Calls& calls, const Job& job, Verdict& verdict) {
  if (calls.late.size() < threshold::kLeastArrivals) return;
  const double span = span_of(member);
  const double proven = lasting(calls.late, &LateCall::proven) / span,
               late = lasting(calls.late, &LateCall::late) / span;
  const auto is_explained = [&](const Finding& finding) {
    const LateRank* other = finding.as<LateRank>();
    return other && finding.rank.host == host_of(member) &&
           (other->part != LateRank::Part::kCall || finding.rank.number == member.owner->number) &&
           late >= finding.cost_share * threshold::kCallsExplainFrom;
  };
  double cost = proven;
  for (const Finding& finding : verdict.findings)
    if (is_explained(finding)) cost = std::max(cost, finding.cost_share);
  if (cost < threshold::kLeastCost) return;
  std::erase_if(verdict.findings, is_explained);
  const auto names_it = [&](const Finding& other) {
    return other.as<LateRank>() && other.rank == named(*member.owner);
  };
  if (std::ranges::any_of(verdict.findings, names_it)) return;

  const double least_late =
      late * span / static_cast<double>(calls.late.size()) * threshold::kLateFromPartOfTypical;
  const auto late_ops = static_cast<std::size_t>(
      std::ranges::count_if(calls.late, [&](const LateCall& call) { return call.late >= least_late; }));
  const LateCall& typical = calls.late[late_ops / 2];
  verdict.add({.rank = named(*member.owner),
               .comm = named(*member.communicator),
               .suspects = {member.owner->number},
               .cost_share = cost,
               .cost_ns = cost * span,
               .details = LateRank{.function = std::string(job.names[typical.op->shape->function]),
                                   .late_ops = late_ops,
                                   .ops = calls.compared,
                                   .typical_late_ns = typical.late,
                                   .part = LateRank::Part::kCall}});
}

}  // namespace

void find_late_callers(const Job& job, Verdict& verdict) {
  if (job.is_sampled()) return;  // a sample has no time of its call
  const auto ends = ends_by_host(job);
  for (const Comm& comm : job.comms) {
    auto calls = calls_in(comm, ends);
    for (const CommMember* member : comm.members) judge_calls(*member, calls[member], job, verdict);
  }
}

}  // namespace ringside::analysis
