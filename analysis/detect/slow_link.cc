#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/slow_places.h"

namespace ringside::analysis {
namespace {

// From the end of a rank's first timed operation to that of its last.
Period span_of(const Rank& rank) {
  Period span{kForever, 0};
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.shape->is_timed()) span = {std::min(span.start, op.end()), std::max(span.end, op.end())};
  return span;
}

// Channels and pairs run side by side, so only the worst of each kind counts.
template <typename Time>
double side_by_side(const std::vector<Comparison>& slow, Time time_of) {
  std::set<std::pair<const Comm*, bool>> counted;
  double total = 0;
  for (const Comparison& one : slow)
    if (counted.emplace(one.link->sender->communicator, one.link->is_p2p).second)
      total += time_of(one) / one.link->overlap;
  return total;
}

// A message that is quicker than a healthy hop hides only its own time.
double time_taken_anyway(const Comparison& one, Period period) {
  const double hop_pace = (one.typical + threshold::kHopTimesUnread * one.unread) / one.bytes;
  double total = 0;
  for (const Transfer& transfer : one.link->transfers)
    if (period.contains(transfer.time))
      total += transfer.weight * std::min<double>(transfer.wire, hop_pace * transfer.bytes);
  return total;
}

// `slow` has the links of one cause, worst first.
SlowLink details_of(const std::vector<Comparison>& slow) {
  const Comparison& worst = slow.front();
  const auto [carrier, receiver] = pair_of(*worst.link);
  const Rank* sender = worst.link->sender->owner;
  std::set<RankPair> pairs;
  std::set<int> channels;
  for (const Comparison& one : slow) {
    pairs.insert(pair_of(*one.link));
    channels.insert(one.link->channel);
  }
  return {.scope = SlowLink::Scope::kLink,
          .pairs = pairs.size(),
          .sender = named(*sender),
          .receiver = named(*receiver),
          .via = carrier == sender ? std::nullopt : std::optional(named(*carrier)),
          .channels = {channels.begin(), channels.end()},
          .channel = worst.link->channel,
          .gbs = worst.bytes / worst.wire,
          .like_gbs = worst.bytes / std::max(worst.typical, 1.0),
          .like_links = worst.like_links,
          .messages = worst.messages,
          .wire_ns = worst.wire,
          .from_samples = sender->process->is_sampled()};
}

// Judges the links in one period.
class LinkSearch {
 public:
  LinkSearch(const Job& job, const Timing& timing, const PeriodFor& period_for, double least_cost,
             Verdict& verdict)
      : job_(job), timing_(timing), period_for_(period_for), least_cost_(least_cost), verdict_(verdict) {}

  void report(std::vector<Comparison> comparisons) {
    std::ranges::stable_sort(comparisons, std::greater(), &Comparison::excess);
    const auto may_be_slow = [](const Comparison& one) {
      return one.wire > threshold::kSlowLinkRatio * one.usual;
    };
    if (std::ranges::none_of(comparisons, may_be_slow)) return;
    for (const SlowLink::Scope scope : {SlowLink::Scope::kHost, SlowLink::Scope::kNic})
      for (const Ends ends : {kBoth, kSending, kReceiving}) report_places(scope, ends, comparisons);
    std::erase_if(comparisons, std::not_fn(&Comparison::is_slow));
    std::map<RankPair, std::vector<Comparison>> slow;
    for (const Comparison& comparison : comparisons) slow[pair_of(*comparison.link)].push_back(comparison);
    for (const Comparison& worst : comparisons) {
      const auto links = slow.extract(pair_of(*worst.link));
      if (std::optional<Finding> finding = links ? finding_for(links.mapped()) : std::nullopt)
        verdict_.add(std::move(*finding));
    }
  }

 private:
  // Takes their links out of `comparisons`.
  void report_places(SlowLink::Scope scope, Ends ends, std::vector<Comparison>& comparisons) {
    std::set<const Link*> reported;
    for (const auto& [ranks, links] : slow_places(job_, scope, ends, comparisons)) {
      std::optional<Finding> finding = finding_for(links);
      if (!finding) continue;
      finding->rank = named(*ranks.front());
      finding->suspects.clear();
      for (const Rank* rank : ranks) finding->suspects.push_back(rank->number);
      std::get<SlowLink>(finding->details).scope = scope;
      verdict_.add(std::move(*finding));
      for (const Comparison& link : links) reported.insert(link.link);
    }
    std::erase_if(comparisons, [&](const Comparison& one) { return reported.contains(one.link); });
  }

  // Part of a link's excess hides what would take time anyway: computing, and the receiver's GPU.
  double cost_of(const std::vector<Comparison>& slow, double excess, Period period) const {
    const Straggler* receiver =
        job_.is_sampled() ? nullptr : timing_.stragglers.of(*slow.front().link->receiver->owner);
    if (!receiver) return excess;
    const double in_nccl = time_within(receiver->in_nccl, period);
    const double wire = std::min(side_by_side(slow, std::mem_fn(&Comparison::wire)), in_nccl);
    const double anyway =
        side_by_side(slow, [&](const Comparison& one) { return time_taken_anyway(one, period); });
    return std::max(wire - anyway, excess * threshold::kLeastPartOfExcess);
  }

  std::optional<Finding> finding_for(const std::vector<Comparison>& slow) const {
    const Comparison& worst = slow.front();
    const Rank& receiver = *worst.link->receiver->owner;
    const std::vector<Period>& traced = receiver.process->traced;
    const Period run = span_of(receiver), asked = period_for_(receiver);
    Period period{std::max(run.start, asked.start), std::min(run.end, asked.end)};
    const double span = time_within(traced, period);
    const double excess = std::min(side_by_side(slow, std::mem_fn(&Comparison::excess)), span);
    // On a busy host, messages and links vary so much that the slowest link is no fault unless it costs more.
    const double slowness = worst.wire / worst.still_normal;
    const bool is_plain = slowness >= threshold::kPlainlySlowRatio &&
                          slowness * static_cast<double>(worst.messages) >=
                              threshold::kPlainlySlowRatio * threshold::kPlainlySlowMessages;
    const bool is_noisy = worst.usual > threshold::kNoisyLinkRatio * worst.typical && !is_plain;
    if (span <= 0 || excess < span * std::max(least_cost_, is_noisy ? threshold::kLeastNoisyLinkCost : 0))
      return std::nullopt;

    const double cost = cost_of(slow, excess, period);
    // One that costs little may owe its slowness to a busy host, or to a worse link beside it.
    const auto is_costly_link = [](const Finding& other) {
      return other.as<SlowLink>() && other.cost_share >= threshold::kLeastCost;
    };
    if (cost < span * threshold::kLeastCost && (worst.wire < threshold::kPlainlySlowRatio * worst.typical ||
                                                std::ranges::any_of(verdict_.findings, is_costly_link)))
      return std::nullopt;
    if (const Episode episode = densest_slowness(worst);
        !job_.is_sampled() && episode.cost >= threshold::kEpisodePartOfCost * worst.excess())
      period = episode.period;
    std::set<int> suspects{worst.link->carrier->owner->number};
    for (const Comparison& one : slow) suspects.insert(one.link->sender->owner->number);
    SlowLink link = details_of(slow);
    link.excess_share = excess / time_within(traced, run);
    const double share = cost / time_within(traced, run);
    link.episode_cost_share =
        std::clamp(cost / std::max(time_within(traced, period), 1.0), std::min(share, 1.0), 1.0);
    return Finding{.rank = link.sender,
                   .comm = named(*worst.link->sender->communicator),
                   .suspects = {suspects.begin(), suspects.end()},
                   .cost_share = share,
                   .cost_ns = cost,
                   .period = period,
                   .details = link};
  }

  const Job& job_;
  const Timing& timing_;
  const PeriodFor& period_for_;
  const double least_cost_;
  Verdict& verdict_;
};

}  // namespace

void find_slow_links(const Job& job, const Timing& timing, Verdict& verdict) {
  const PeriodFor whole_run = [](const Rank& /*rank*/) { return kAlways; };
  const std::vector<Comparison> comparisons = compare_links(job, whole_run);
  if (comparisons.empty() && (!job.links.empty() || !job.is_one_node())) verdict.add(doubt::TooFewLinks{});
  const std::size_t before = verdict.findings.size();
  LinkSearch(job, timing, whole_run, threshold::kLeastCost, verdict).report(comparisons);
  if (job.is_sampled() || verdict.findings.size() > before) return;

  std::vector<Episode> episodes;
  for (const Comparison& comparison : comparisons)
    if (const Episode episode = densest_slowness(comparison); episode.may_count())
      episodes.push_back(episode);
  for_each_distinct(episodes, job, [&](const PeriodFor& period_for) {
    LinkSearch(job, timing, period_for, threshold::kLeastEpisodeCost, verdict)
        .report(compare_links(job, period_for));
  });
}

}  // namespace ringside::analysis
