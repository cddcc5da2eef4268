#include "analysis/detect/late_caller.h"

#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"
#include "analysis/job/groups.h"

namespace ringside::analysis {
namespace {

// A first operation also makes connections, and a replay has no call of its own.
bool has_own_call(const Op& op) {
  return op.number != 0 && !op.shape->only_position && !op.shape->from_map &&
         !(op.shape->flags & flag::kGraph);
}

// Until when a rank's earlier calls kept it in NCCL.
class Backlog {
 public:
  explicit Backlog(const Rank& rank) {
    for (const CommMember* member : rank.members)
      for (const Op& op : member->ops)
        if (op.shape->has_span()) calls_.push_back({op.call, op.end()});
    std::ranges::sort(calls_, {}, &Period::start);
    for (std::size_t index = 1; index < calls_.size(); ++index)
      calls_[index].end = std::max(calls_[index].end, calls_[index - 1].end);
  }

  Nanos end_before(Nanos call) const {
    const auto later = std::ranges::lower_bound(calls_, call, {}, &Period::start);
    return later == calls_.begin() ? kForever : std::prev(later)->end;
  }

 private:
  std::vector<Period> calls_;
};

// 0 if no other rank of the node has a call to compare with.
Nanos last_call_of_siblings(const CommMember& member, const Op& op) {
  Nanos last = 0;
  for (const CommMember* sibling : member.siblings()) {
    if (sibling == &member || sibling->host() != member.host() ||
        (op.shape->is_p2p() && sibling->rank != op.shape->peer))
      continue;
    if (const Op* other = sibling->find(op.key().seen_from_peer(member.rank)); other && has_own_call(*other))
      last = std::max(last, other->call);
  }
  return last;
}

struct LateCall {
  RankOp rank_op;
  Period late;  // from when it was due
};

std::vector<LateCall> late_calls_of(const Rank& rank) {
  const Backlog backlog(rank);
  std::vector<LateCall> calls;
  const auto note = [&](Nanos siblings_call, const CommMember* member, const Op& op) {
    const Period late{std::max(siblings_call, backlog.end_before(op.call)), op.call};
    if (siblings_call != 0 && late.start < late.end && rank.process->has_traced(late))
      calls.push_back({{member, &op}, late});
  };
  for (const CommMember* member : rank.members) {
    for (const Op& op : member->ops)
      if (!op.shape->is_p2p() && has_own_call(op)) note(last_call_of_siblings(*member, op), member, op);
    // Other sends and receives are not called together, as between the stages of a pipeline.
    for_each_group(*member, [&](std::span<const Op* const> group) {
      if (!is_all_to_all(group, *member) || !has_own_call(*group.front())) return;
      Nanos last = 0;
      for (const Op* op : group) last = std::max(last, last_call_of_siblings(*member, *op));
      note(last, member, *group.front());
    });
  }
  return calls;
}

double time_in(std::span<const LateCall> calls) {
  std::vector<Period> late;
  late.reserve(calls.size());
  for (const LateCall& call : calls) late.push_back(call.late);
  return time_within(united(std::move(late)), kAlways);
}

// In a tree, its node is then the one whose data the others needed first.
bool holds_up_node(const LateCall& call) {
  const Op& op = *call.rank_op.op;
  return op.shape->of_node && op.shape->arrival_known;
}

Period span_of_calls(const Rank& rank) {
  Period span{kForever, 0};
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.shape->has_span()) span = {std::min(span.start, op.end()), std::max(span.end, op.end())};
  return span;
}

// Its two worst calls are set aside, as any host has a hiccup now and then.
std::optional<Finding> finding_for_caller(const Rank& rank, const Job& job) {
  std::vector<LateCall> calls = late_calls_of(rank);
  std::erase_if(calls, std::not_fn(holds_up_node));
  if (calls.size() < threshold::kLeastArrivals) return std::nullopt;
  std::ranges::sort(calls, std::greater(), [](const LateCall& call) { return call.late.length(); });
  const Period run = span_of_calls(rank);
  const double span = std::max(time_within(rank.process->traced, run), 1.0), cost = time_in(calls);
  if (time_in(std::span(calls).subspan(2)) < threshold::kLeastCostOfCallsAlone * span) return std::nullopt;
  const auto [member, op] = calls.front().rank_op;
  const auto least = static_cast<double>(calls[2].late.length()) * threshold::kLateFromPartOfTypical;
  std::erase_if(calls,
                [least](const LateCall& call) { return static_cast<double>(call.late.length()) < least; });
  const double share = std::min(cost / span, 1.0);
  return Finding{
      .rank = named(rank),
      .comm = named(*member->communicator),
      .suspects = {rank.number},
      .cost_share = share,
      .cost_ns = cost,
      .period = run,
      .details = LateRank{.function = std::string(job.names[op->shape->function]),
                          .late_ops = calls.size(),
                          .ops = std::max(member->ops.size(), calls.size()),
                          .typical_late_ns = static_cast<double>(calls[calls.size() / 2].late.length()),
                          .part = LateRank::Part::kCallAlone,
                          .episode_cost_share = share}};
}

}  // namespace

double time_late_to_call(const Rank& rank) { return time_in(late_calls_of(rank)); }

void find_late_caller(const Job& job, const Timing& timing, Verdict& verdict) {
  if (!verdict.findings.empty() || job.is_sampled() || timing.stragglers.untimed.size() < job.ranks.size())
    return;
  std::vector<std::pair<double, const Rank*>> latest;
  for (const Rank& rank : job.ranks) latest.emplace_back(time_late_to_call(rank), &rank);
  std::ranges::sort(latest, std::greater());
  // If a rank of the other host calls as late, that host was not waiting.
  if (latest.size() < 2 || latest[1].first > latest[0].first * (1 - threshold::kCallsExplainFrom)) return;
  if (std::optional<Finding> finding = finding_for_caller(*latest[0].second, job))
    verdict.add(std::move(*finding));
}

const Rank* late_caller_among(const std::vector<const Rank*>& ranks, double cost_ns) {
  if (ranks.size() < 2 || ranks.front()->process->is_sampled()) return nullptr;  // a sample has no call
  std::vector<std::pair<double, const Rank*>> latest;
  latest.reserve(ranks.size());
  for (const Rank* rank : ranks) latest.emplace_back(time_late_to_call(*rank), rank);
  std::ranges::sort(latest, std::greater());
  const bool stands_out = latest[0].first - latest[1].first >= cost_ns * threshold::kCallsExplainFrom;
  return stands_out ? latest[0].second : nullptr;
}

}  // namespace ringside::analysis
