// Where the straggler moves, all ranks have the same totals. So each pause is held against what the rank did
// just then.
#include <algorithm>

#include "analysis/explain/inquiry.h"
#include "analysis/explain/thresholds.h"
#include "analysis/observe/nodes.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostPausesCompared = 500, kPeersOfPause = 3, kMostRangesCompared = 64;

class TimeInRange {
 public:
  TimeInRange(Measure measure, std::string name) : measure_(measure), name_(std::move(name)) {}

  // The most of any rank that it may have waited for unseen.
  double of(const std::vector<const Rank*>& node, Period period) {
    double most = 0;
    for (const Rank* rank : node) most = std::max(most, of(*rank->process, period));
    return most;
  }

 private:
  struct Series {
    std::span<const Reading> readings;
    Nanos longest = 0;
  };

  double of(const Process& process, Period period) {
    const auto [place, is_new] = series_.try_emplace(&process);
    auto& [readings, longest] = place->second;
    if (is_new) {
      const std::span<const Reading> all = process.readings_of(measure_);
      readings = {std::ranges::lower_bound(all, name_, {}, &Reading::name),
                  std::ranges::upper_bound(all, name_, {}, &Reading::name)};
      for (const Reading& reading : readings) longest = std::max(longest, reading.end - reading.start);
    }
    double time = 0;
    for (auto one = std::ranges::lower_bound(readings, period.start - longest, {}, &Reading::start);
         one != readings.end() && one->start < period.end; ++one)
      if (const double within = time_within({period}, {one->start, one->end}); within > 0)
        time += static_cast<double>(one->amount) * within / static_cast<double>(one->end - one->start);
    return time;
  }

  Measure measure_;
  std::string name_;
  std::map<const Process*, Series> series_;
};

struct ComparedPause {
  const MovingStraggler::Pause* pause;
  std::vector<const Rank*> node;
  std::vector<std::vector<const Rank*>> peers{};
};

std::vector<ComparedPause> pauses_to_compare(const Inquiry& inquiry, const MovingStraggler& moving) {
  std::map<int, const Rank*> ranks;
  for (const Rank& rank : inquiry.job.ranks) ranks[rank.number] = &rank;
  std::vector<ComparedPause> compared;
  for (std::size_t index = 0; index < moving.pauses.size();
       index += moving.pauses.size() / kMostPausesCompared + 1) {
    ComparedPause one{&moving.pauses[index], hidden_with(*ranks.at(moving.pauses[index].rank))};
    for (std::size_t turn = 0; turn < inquiry.peers.size() && one.peers.size() < kPeersOfPause; ++turn)
      if (const Rank* peer = inquiry.peers[(index + turn) % inquiry.peers.size()];
          std::ranges::count(one.node, peer) == 0)
        one.peers.push_back(hidden_with(*peer));
    if (!one.peers.empty() && one.pause->within.length() > 0) compared.push_back(std::move(one));
  }
  return compared;
}

std::optional<Reason> reason_for_pauses(const std::vector<ComparedPause>& pauses, Measure measure,
                                        const std::string& name) {
  TimeInRange time(measure, name);
  double lateness = 0, explained = 0, own_total = 0, usual_total = 0;
  for (const auto& [pause, node, peers] : pauses) {
    std::vector<double> of_peers;
    of_peers.reserve(peers.size());
    for (const std::vector<const Rank*>& peer : peers) of_peers.push_back(time.of(peer, pause->within));
    const double own = time.of(node, pause->within), usual = percentile(of_peers, 50);
    lateness += pause->late_ns;
    explained += std::clamp(own - usual, -pause->late_ns, pause->late_ns);
    own_total += own;
    usual_total += usual;
  }
  if (explained < threshold::kLeastPartExplained * lateness || own_total <= usual_total) return std::nullopt;
  const auto count = static_cast<double>(pauses.size());
  return Reason{measure == Measure::kGc ? ProbeKind::kGc : ProbeKind::kRange,
                -1,
                "",
                Against::kPeers,
                explained / lateness,
                strength_of_time(measure, explained / lateness, own_total, usual_total),
                Difference{measure, name, {.each = own_total / count}, {.each = usual_total / count}}};
}

}  // namespace

void compare_pauses(const Inquiry& inquiry, Evidence& evidence) {
  const auto* moving = inquiry.finding.as<MovingStraggler>();
  if (!moving) return;
  const std::vector<ComparedPause> pauses = pauses_to_compare(inquiry, *moving);
  for (const auto& [measure, kind] :
       {std::pair(Measure::kRange, ProbeKind::kRange), std::pair(Measure::kGc, ProbeKind::kGc)}) {
    std::set<std::string> names;
    for (const Rank* rank : inquiry.peers)
      for (const Reading& reading : rank->process->readings_of(measure))
        if (names.size() < kMostRangesCompared && reading.count == 1) names.insert(reading.name);
    evidence.note(kind, !names.empty() && !pauses.empty());
    for (const std::string& name : names)
      if (std::optional<Reason> reason = reason_for_pauses(pauses, measure, name))
        evidence.reasons.push_back(std::move(*reason));
  }
}

}  // namespace ringside::analysis
