// Compares what the probes measured of each suspect with what they did of its peers, or of itself before.
#include <algorithm>

#include "analysis/explain/figures.h"
#include "analysis/explain/inquiry.h"
#include "analysis/explain/thresholds.h"

namespace ringside::analysis {
namespace {

enum class Form {
  kTime,    // that is lost; it explains a part of the lateness
  kState,   // a share of the time, at a cost that is not known
  kFaults,  // one is enough
  kErrors,
  kFull,   // a counter that has stopped at its maximum
  kLevel,  // lower is worse
};
enum Concern : unsigned { kOfLateness = 1, kOfLinks = 2, kOfHangs = 4, kOfStuckLinks = 8, kOfRoles = 16 };

struct MeasureRule {
  Measure measure;
  ProbeKind kind;
  Form form;
  unsigned concerns;
  double strength = 0;  // where it explains no known part
};

constexpr std::array<MeasureRule, 16> kMeasureRules{{
    {Measure::kRange, ProbeKind::kRange, Form::kTime, kOfLateness | kOfRoles},
    {Measure::kGc, ProbeKind::kGc, Form::kTime, kOfLateness | kOfRoles},
    {Measure::kCoreWait, ProbeKind::kCpu, Form::kTime, kOfLateness | kOfRoles | kOfLinks},
    {Measure::kCpuThrottled, ProbeKind::kCpu, Form::kTime, kOfLateness | kOfRoles | kOfLinks},
    {Measure::kCores, ProbeKind::kCpu, Form::kLevel, kOfLateness | kOfLinks, 0.1},
    {Measure::kNicFaults, ProbeKind::kNic, Form::kFaults, kOfLinks | kOfHangs | kOfStuckLinks, 1.2},
    {Measure::kNicErrors, ProbeKind::kNic, Form::kErrors, kOfLinks | kOfStuckLinks, 0.7},
    {Measure::kFullCounter, ProbeKind::kNic, Form::kFull, kOfLinks | kOfStuckLinks, 0.05},
    {Measure::kNicRate, ProbeKind::kNic, Form::kLevel, kOfLinks, 0.9},
    {Measure::kPcieRate, ProbeKind::kNic, Form::kLevel, kOfLinks, 0.8},
    {Measure::kRetransmits, ProbeKind::kRetransmits, Form::kErrors, kOfLinks | kOfStuckLinks, 0.6},
    {Measure::kGpuFaults, ProbeKind::kGpu, Form::kFaults, kOfLateness | kOfHangs, 1.2},
    {Measure::kGpuErrors, ProbeKind::kGpu, Form::kErrors, kOfLateness, 0.4},
    {Measure::kGpuClock, ProbeKind::kGpu, Form::kLevel, kOfLateness},
    {Measure::kGpuThrottled, ProbeKind::kGpu, Form::kState, kOfLateness, 0.55},
    {Measure::kGpuShared, ProbeKind::kGpu, Form::kState, kOfLateness, 0.6},
}};

unsigned concerns_of(const Finding& finding) {
  if (finding.as<LateRank>() || finding.as<Stall>()) return kOfLateness;
  if (finding.as<Imbalance>()) return kOfRoles;
  if (finding.as<SlowLink>()) return kOfLinks;
  if (const auto* crash = finding.as<Crash>()) return crash->peer ? kOfHangs | kOfStuckLinks : kOfHangs;
  const auto* hang = finding.as<Hang>();
  if (!hang) return 0;
  if (hang->link || hang->cause == Hang::Cause::kUnknown) return kOfHangs | kOfStuckLinks;
  return kOfHangs;
}

Figures figures_of(const Holder& holder, const MeasureRule& rule, Period period) {
  if (rule.form == Form::kLevel || rule.form == Form::kFull) return levels_of(holder, rule.measure, period);
  if (rule.form == Form::kTime || rule.form == Form::kState)
    return shares_of_time(*holder.front(), rule.measure, period);
  return counts_of(holder, rule.measure, period);
}

// Each rank has peers of its own on the network, and other processes beside it.
bool has_own_names(Measure measure) {
  return measure == Measure::kRetransmits || measure == Measure::kGpuShared;
}

// Empty if none of them has such a level.
std::optional<Figure> typical_among(const std::vector<Figures>& all, const std::string& name,
                                    const MeasureRule& rule) {
  std::vector<Figure> found;
  for (const Figures& figures : all) {
    const auto entry =
        has_own_names(rule.measure)
            ? std::ranges::max_element(figures, {}, [](const auto& one) { return one.second.value; })
            : figures.find(name);
    if (entry != figures.end() || rule.form != Form::kLevel)
      found.push_back(entry != figures.end() ? entry->second : Figure());
  }
  if (found.empty()) return std::nullopt;
  // Of two, the one that is nearer to being a suspect itself.
  const auto middle = found.begin() + (std::ssize(found) - (rule.form == Form::kLevel)) / 2;
  std::ranges::nth_element(found, middle, {}, &Figure::value);
  return *middle;
}

class MeasureComparison {
 public:
  MeasureComparison(const Inquiry& inquiry, const MeasureRule& rule)
      : inquiry_(inquiry), rule_(rule), period_(inquiry.finding.period) {
    if (is_of_host())
      for (const Process& process : inquiry.job.processes)
        by_host_[process.identity().host].push_back(&process);
    std::set<std::string> hosts;
    for (const Rank* suspect : inquiry.suspects) hosts.insert(suspect->host());
    for (const Rank* peer : inquiry.peers) {
      if (is_of_host() && !hosts.insert(peer->host()).second) continue;
      const Holder holder = holder_of(*peer);
      if (!is_recorded(holder, rule.kind, period_)) continue;
      Figures& figures = of_peers_.emplace_back(figures_of(holder, rule, period_));
      // A counter that has stopped would pass for one that has nothing to count.
      if (rule.measure == Measure::kNicErrors || rule.measure == Measure::kNicFaults)
        for (const auto& [name, figure] : levels_of(holder, Measure::kFullCounter, period_))
          figures[name].value = HUGE_VAL;
    }
  }

  void add_to(Evidence& evidence) const {
    std::map<std::string, std::vector<Reason>> by_name;
    std::set<std::string> hosts;
    for (const Rank* suspect : inquiry_.suspects) {
      const Holder holder = holder_of(*suspect);
      if ((is_of_host() && !hosts.insert(suspect->host()).second) ||
          !is_recorded(holder, rule_.kind, period_))
        continue;
      const Figures own = figures_of(holder, rule_, period_);
      const std::vector<Figures> before = figures_before(holder);
      const bool is_of_program = rule_.kind == ProbeKind::kRange || rule_.kind == ProbeKind::kGc;
      if ((!of_peers_.empty() || !before.empty()) &&
          (!is_of_program || !suspect->process->readings_of(rule_.measure).empty()))
        evidence.checked.add(rule_.kind);
      for (const auto& [name, figure] : own)
        if (std::optional<Reason> reason = reason_for(*suspect, name, figure, before))
          by_name[name].push_back(std::move(*reason));
    }
    // What all of a role or a host are late for, most of them must show.
    const auto* late = inquiry_.finding.as<LateRank>();
    const bool all_are_late = inquiry_.finding.as<Imbalance>() || (late && late->are_all_late);
    for (auto& [name, reasons] : by_name) {
      if (all_are_late && 2 * reasons.size() < inquiry_.suspects.size()) continue;
      std::ranges::stable_sort(reasons, std::greater(), [](const Reason& reason) {
        return std::pair(reason.strength, std::get<Difference>(reason.details).own.value);
      });
      // A second tells that no one GPU stands out.
      const std::size_t kept = std::min<std::size_t>(reasons.size(), rule_.kind == ProbeKind::kGpu ? 2 : 1);
      std::move(reasons.begin(), reasons.begin() + static_cast<std::ptrdiff_t>(kept),
                std::back_inserter(evidence.reasons));
    }
  }

 private:
  bool is_of_host() const { return rule_.kind == ProbeKind::kNic; }

  Holder holder_of(const Rank& rank) const {
    return is_of_host() ? by_host_.at(rank.host()) : Holder{rank.process};
  }

  // None, or one. It is of as long a time as the finding's, so that counts compare.
  std::vector<Figures> figures_before(const Holder& holder) const {
    const Nanos end = period_.start - 2 * threshold::kCountedWithin *
                                          (rule_.form == Form::kFaults || rule_.form == Form::kErrors);
    const Period before{end - std::max(period_.length(), threshold::kLeastTimeBefore), end - 1};
    const bool has_begun = inquiry_.is_episode || inquiry_.finding.is_fatal();
    if (!has_begun ||
        2 * time_within(holder.front()->watched, before) < static_cast<double>(before.length()) ||
        !is_recorded(holder, rule_.kind, before))
      return {};
    return {figures_of(holder, rule_, before)};
  }

  // On a crowded host, peers that poll while they wait for the suspect also wait for cores most of the time.
  double excess_of(const Figure& own, const Figure& usual) const {
    const bool goes_by_turns = rule_.measure == Measure::kCoreWait && own.each > 0;
    return own.value -
           (goes_by_turns ? std::min(usual.value, own.value * usual.each / own.each) : usual.value);
  }

  bool differs(const Figure& own, const Figure& usual) const {
    switch (rule_.form) {
      case Form::kTime:
        if (rule_.measure == Measure::kCoreWait &&
            own.each < std::max(kLeastWaitForCore, threshold::kWaitForCoreRatio * usual.each))
          return false;
        return own.value >= threshold::kLeastTimeRatio * (own.value - excess_of(own, usual)) &&
               excess_of(own, usual) >= threshold::kLeastPartExplained * inquiry_.lateness;
      case Form::kState: return own.value - usual.value >= threshold::kLeastShareThrottled;
      case Form::kFull: return usual.value == 0;
      case Form::kFaults: return own.value > threshold::kErrorsRatio * usual.value;
      case Form::kErrors:
        return own.value >= std::max(threshold::kLeastErrors, threshold::kErrorsRatio * usual.value);
      case Form::kLevel: break;
    }
    return usual.value > 0 &&
           own.value <= usual.value * (rule_.measure == Measure::kCores ? threshold::kFewCoresPart
                                                                        : threshold::kLowLevelPart);
  }

  std::optional<double> part_explained(const Figure& own, const Figure& usual) const {
    const double lateness = std::max(inquiry_.lateness, 1e-9);
    if (rule_.form == Form::kTime) return std::min(excess_of(own, usual) / lateness, 1.0);
    if (rule_.measure != Measure::kGpuClock) return std::nullopt;
    // At most: all its own work may be the GPU's.
    const auto* late = inquiry_.finding.as<LateRank>();
    const double computing = late && late->work.own > 0 ? late->work.own : 1;
    return std::min(computing * (1 - own.value / usual.value) / lateness, 1.0);
  }

  // What set it apart before an episode too is not why that began.
  std::optional<Reason> reason_for(const Rank& suspect, const std::string& name, const Figure& own,
                                   const std::vector<Figures>& before) const {
    const std::optional<Figure> of_peers = typical_among(of_peers_, name, rule_),
                                earlier = typical_among(before, name, rule_);
    const std::optional<Figure> usual = of_peers ? of_peers : earlier;
    if (!usual || !differs(own, *usual) || (earlier && !differs(own, *earlier))) return std::nullopt;
    const std::optional<double> explains = part_explained(own, *usual);
    if (explains && *explains < threshold::kLeastPartExplained) return std::nullopt;
    Difference difference{rule_.measure, name, own, *usual};
    if (rule_.measure == Measure::kCoreWait) add_rivals(*suspect.process, difference);
    // A limit is the cause of the waits that it brings.
    const double strength = explains ? strength_of_time(rule_.measure, *explains, own.value, usual->value) *
                                           (rule_.measure == Measure::kCpuThrottled ? 1.1 : 1)
                                     : rule_.strength;
    return Reason{
        rule_.kind, suspect.number, suspect.host(),       of_peers ? Against::kPeers : Against::kTimeBefore,
        explains,   strength,       std::move(difference)};
  }

  void add_rivals(const Process& process, Difference& wait) const {
    constexpr std::size_t kMostRivals = 3;
    const Figures sure = shares_of_time(process, Measure::kCoreTaken, period_);
    wait.rivals_are_sure = !sure.empty();
    for (const auto& [name, figure] :
         wait.rivals_are_sure ? sure : shares_of_time(process, Measure::kCoreShared, period_))
      if (figure.value >= threshold::kLeastPartOfRival * wait.own.value)
        wait.rivals.push_back({name, figure.value});
    std::ranges::sort(wait.rivals, std::greater(), &Difference::Rival::share);
    wait.rivals.resize(std::min(wait.rivals.size(), kMostRivals));
  }

  const Inquiry& inquiry_;
  const MeasureRule& rule_;
  const Period period_;
  std::map<std::string_view, Holder> by_host_;
  std::vector<Figures> of_peers_;
};

}  // namespace

void compare_measures(const Inquiry& inquiry, Evidence& evidence) {
  const unsigned concerns = concerns_of(inquiry.finding);
  for (const MeasureRule& rule : kMeasureRules)
    if (rule.concerns & concerns) MeasureComparison(inquiry, rule).add_to(evidence);
  for (const MeasureRule& rule : kMeasureRules)
    if ((rule.concerns & concerns) && !evidence.checked.has(rule.kind)) evidence.unrecorded.add(rule.kind);
}

}  // namespace ringside::analysis
