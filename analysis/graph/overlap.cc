// Finds, for each call site, the earlier events that the GPU waits for before it does the work there.
//
// At first these are taken to be all that come before the arrival in nearly every step. Two signs show that
// the GPU computed through a kernel, and did not wait for its end. The next kernel of that communicator
// arrives right at that end, as it was queued. Or the arrivals keep a steadier distance from an earlier
// event, from which like ranks also have like work.
#include <numeric>

#include "analysis/graph/parts.h"
#include "analysis/observe/lateness.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostSamples = 512, kLeastSamples = 8;
// A queued kernel begins within this time of the previous end, and within this part of the previous kernel's
// time.
constexpr double kLongestLaunch = 2 * kMillisecond, kLaunchPart = 0.1;
// An earlier event is believed if the arrivals vary by less than this part of what they do from the later
// one.
constexpr double kSteadierPart = 0.85, kSteadierPartWithLag = 0.5;
// Like ranks' work differs by chance, by up to this many times its jitter.
constexpr double kJittersOfShortfall = 3;

class OverlapFinder {
 public:
  explicit OverlapFinder(Graph& graph) : graph_(graph), kernels_(graph.seen.kernels) {}

  void note_queue(Index index) {
    const Kernel& kernel = kernels_[index];
    Edge& edge = graph_.edges[index];
    edge = {.site = edge.site, .step = edge.step, .is_called_ahead = edge.is_called_ahead};
    const bool is_known = !kernel.follows_hole && kernel.arrival_range == 0;
    edge.sight = is_known ? Edge::Sight::kSeen : Edge::Sight::kUnseen;
    for (Index back = 1; back <= kernels_before(index); ++back) {
      const Kernel& before = kernels_[index - back];
      if (before.member != kernel.member) continue;
      const auto gap = static_cast<double>(kernel.arrival - before.end);
      const double launch =
          std::min(kLongestLaunch, kLaunchPart * static_cast<double>(before.end - before.arrival));
      if (gap > -launch) edge.queued_behind = static_cast<std::uint8_t>(back);
      const bool was_called = kernel.call < before.end - (before.end - before.arrival) / 2;
      if (is_known && kernel.member && std::abs(gap) < launch && was_called && !is_whole_step_back(back))
        edge.sight = Edge::Sight::kQueued;
      return;
    }
  }

  void add_work(std::span<const Index> site, bool is_overlapped) {
    std::vector<Index> samples;
    // They are taken in pairs, to compare one step with the next.
    const std::size_t stride = site.size() / kMostSamples + 1;
    for (std::size_t at = 0; at < site.size(); ++at)
      if (at / 2 % stride == 0 && !kernels_[site[at]].follows_hole) samples.push_back(site[at]);
    const Events awaited = samples.empty() ? 0 : awaited_events(site, samples, is_overlapped);
    for (const Index index : site) add_work(index, awaited);
    std::vector<float> works;
    // Where most arrivals are only a range, the few that are seen are the late ones.
    for (const Index index : samples)
      if (const float range = kernels_[index].arrival_range;
          range > 0 || graph_.edges[index].sight == Edge::Sight::kSeen)
        works.push_back(graph_.edges[index].work + range);
    graph_.typical_work.push_back(works.empty() ? HUGE_VALF : percentile(works, 50));
    for (const Index index : site) allow_for_late_end(index, graph_.typical_work.back());
  }

 private:
  Index kernels_before(Index index) const {
    return kernels_[index].resumes
               ? 0
               : std::min(kKernelsBack, index - graph_.seen.timelines[kernels_[index].timeline].first);
  }

  // A GPU waits at least once in a step, or it would run ever further ahead.
  bool is_whole_step_back(Index back) const {
    return graph_.has_whole_steps && back >= graph_.kernels_in_step;
  }

  // The hosts call that kernel only after the one before has ended, so no later work can begin before it.
  bool follows_idle_gpu(Index back, const std::vector<Index>& samples) const {
    return 2 * std::ranges::count_if(samples,
                                     [&](Index index) {
                                       return back <= kernels_before(index) &&
                                              graph_.edges[index - back].is_called_ahead;
                                     }) <
           std::ssize(samples);
  }

  Nanos time_of(Events events, Index index) const {
    return latest_of(events, index, [this](Index one, bool is_end) {
      return is_end ? kernels_[one].end : kernels_[one].arrival;
    });
  }

  Events events_before(Index index) const {
    Events events = 0;
    for (Index back = kernels_before(index); back > 0; --back) {
      const Kernel& before = kernels_[index - back];
      events = events << 2 | Events{before.arrival <= kernels_[index].arrival} << 1 |
               Events{before.end <= kernels_[index].arrival};
    }
    return events;
  }

  // Those in which the work since these events is seen.
  std::vector<Index> seen_from(Events events, const std::vector<Index>& samples) const {
    return filtered(samples, [&](Index index) {
      return (events & ~events_before(index)) == 0 && is_work_seen(graph_, index, events);
    });
  }

  // The typical change in the work from one step to the next.
  double jitter_from(Events events, const std::vector<Index>& samples) const {
    std::vector<double> changes;
    Index previous = kNoIndex;
    const auto seen = std::ranges::count(samples, Edge::Sight::kSeen,
                                         [this](Index one) { return graph_.edges[one].sight; });
    for (const Index index : seen_from(events, samples)) {
      if (previous != kNoIndex && kernels_[previous].timeline == kernels_[index].timeline)
        changes.push_back(
            std::abs(static_cast<double>(kernels_[index].arrival - time_of(events, index) -
                                         (kernels_[previous].arrival - time_of(events, previous)))));
      previous = index;
    }
    if (changes.size() < std::max<std::size_t>(kLeastSamples, seen / 3)) return HUGE_VAL;
    // The largest are hiccups.
    const double limit = percentile(changes, 80);
    double sum = 0;
    for (const double change : changes) sum += std::min(change, limit);
    return sum / static_cast<double>(changes.size());
  }

  // By how much the quickest rank has less work than the typical one. No fault makes a rank quicker, so where
  // that is much, the others' time holds a wait for it, which can be as steady as work.
  double shortfall_from(Events events, std::span<const Index> site) const {
    std::vector<double> means;
    for (auto index = site.begin(); index != site.end();) {
      double sum = 0, count = 0;
      for (const Index timeline = kernels_[*index].timeline;
           index != site.end() && kernels_[*index].timeline == timeline; ++index) {
        if (std::bit_width(events) > 2 * kernels_before(*index) || !is_work_seen(graph_, *index, events))
          continue;
        sum += static_cast<double>(kernels_[*index].arrival - time_of(events, *index));
        ++count;
      }
      if (count > 0) means.push_back(sum / count);
    }
    return means.size() < 2 ? 0
                            : Peers(means).typical_beside(std::ranges::min(means)) - std::ranges::min(means);
  }

  // The latest comes last.
  std::vector<Events> usual_events_before(const std::vector<Index>& samples) const {
    std::array<std::size_t, 2 * kKernelsBack> counts{}, in_doubt{}, ended_early{};
    std::array<double, 2 * kKernelsBack> distances{};
    for (const Index index : samples) {
      const Edge& edge = graph_.edges[index];
      Events events = events_before(index);
      if (edge.sight == Edge::Sight::kQueued) {
        events &= ~end_of(edge.queued_behind);
        // It only seems queued if that end was noted late, as it is over a slow link.
        const Kernel& before = kernels_[index - edge.queued_behind];
        in_doubt[2 * edge.queued_behind - 2] += before.end_may_lag;
        // Such a sender goes on long before the others end, and shows nothing either way.
        ended_early[2 * edge.queued_behind - 2] += before.end_range > kLongestLaunch;
      }
      for (; events != 0; events &= events - 1) {
        const int bit = std::countr_zero(events);
        ++counts[bit];
        distances[bit] += static_cast<double>(kernels_[index].arrival - time_of(Events{1} << bit, index));
      }
    }
    std::vector<Events> usual;
    for (Index bit = 0; bit < counts.size(); ++bit)
      if (2 * counts[bit] > samples.size() - ended_early[bit] &&
          10 * (counts[bit] + in_doubt[bit]) >= 9 * samples.size())
        usual.push_back(Events{1} << bit);
    std::ranges::sort(usual, std::greater(), [&](Events event) {
      const int bit = std::countr_zero(event);
      return std::pair(distances[bit] / static_cast<double>(counts[bit]), bit);
    });
    return usual;
  }

  // A prefetch that is queued behind a reduction begins when that ends, which the GPU does not wait for.
  bool follows_queued_prefetch(const std::vector<Index>& samples) const {
    return 2 * std::ranges::count_if(
                   samples,
                   [this](Index index) {
                     const Edge* before = kernels_before(index) < 2 ? nullptr : &graph_.edges[index - 1];
                     return before && before->sight == Edge::Sight::kQueued && before->queued_behind == 1 &&
                            before->is_called_ahead && kernels_[index - 1].may_be_prefetch &&
                            kernels_[index - 2].is_reduction;
                   }) >
           std::ssize(samples);
  }

  // Back to the last arrival, which has waited for all before it.
  static Events latest_among(std::span<const Events> events) {
    Events latest = 0;
    for (auto event = events.rbegin(); event != events.rend() && (latest & ~kEnds) == 0; ++event)
      latest |= *event;
    return latest & ~((latest & kEnds) << 1);
  }

  // Then the few arrivals that are seen are the late ones, and a fault can be as steady as work.
  bool are_mostly_ranges(const std::vector<Index>& samples) const {
    const auto is_range = [this](Index index) { return kernels_[index].arrival_range > 0; };
    return 2 * std::ranges::count_if(samples, is_range) > std::ssize(samples);
  }

  Events awaited_events(std::span<const Index> site, const std::vector<Index>& samples,
                        bool is_overlapped) const {
    std::vector<Events> usual = usual_events_before(samples);
    // Without steps, a site has the calls of several places.
    if (!graph_.has_whole_steps || are_mostly_ranges(samples)) return latest_among(usual);
    if (follows_queued_prefetch(samples))
      std::erase_if(usual, [](Events event) { return event == end_of(1) << 1 || event == end_of(2); });
    Events best = latest_among(usual);
    // An end that may lag has a jitter of its own.
    const bool ends_may_lag = graph_.seen.timelines[kernels_[samples.front()].timeline].ends_may_lag;
    const double by_chance = 1 - 2.5 / std::sqrt(static_cast<double>(samples.size()));
    const double part =
        std::min(ends_may_lag ? kSteadierPartWithLag : kSteadierPart, std::max(by_chance, 0.25));
    double to_beat = part * jitter_from(best, samples);
    for (std::size_t count = usual.size(), unchecked = count; count-- > 1 && std::isfinite(to_beat);) {
      const int dropped = std::countr_zero(usual[count]);
      const Index back = dropped / 2 + 1;
      if (dropped % 2 == 0 ? is_whole_step_back(back) : follows_idle_gpu(back, samples)) break;
      const Events earlier = latest_among(std::span(usual).first(count));
      const double jitter = jitter_from(earlier, samples);
      // The steps in which it is seen may be just the calm ones.
      if (jitter >= to_beat || jitter >= part * jitter_from(best, seen_from(earlier, samples))) continue;
      // Any event from before a steady wait is steady too.
      const double allowed = shortfall_from(best, site) + kJittersOfShortfall * to_beat;
      while (!is_overlapped && --unchecked >= count)
        if (shortfall_from(latest_among(std::span(usual).first(unchecked)), site) > allowed) return best;
      std::tie(best, to_beat, unchecked) = std::tuple(earlier, part * jitter, count);
    }
    return best;
  }

  void add_work(Index index, Events awaited) {
    const Kernel& kernel = kernels_[index];
    Edge& edge = graph_.edges[index];
    const bool fits = edge.sight != Edge::Sight::kUnseen && awaited != 0 &&
                      std::bit_width(awaited) <= 2 * kernels_before(index) &&
                      time_of(awaited, index) <= kernel.arrival;
    // Where a node always waits for an end, one that comes after its arrival was only noted late.
    const bool has_late_end = awaited == end_of(1) && kernel.is_of_node && kernels_before(index) > 0 &&
                              kernels_[index - 1].end_may_lag;
    edge.after = fits || has_late_end ? awaited : events_before(index);
    if (edge.after == 0 && kernels_before(index) > 0) edge.after = 2;
    if (edge.after == 0) return;
    edge.work = static_cast<float>(kernel.arrival - time_of(edge.after, index));
    // A GPU that computes through its own collective waits for its siblings' only where it must meet them.
    if ((edge.after & end_of(1)) != 0) edge.after_sibling = kernel.awaited_by_node;
    if (edge.after_sibling != kNoIndex) {
      edge.work -= kernel.behind_siblings;
    } else if (kernel.is_of_node) {
      edge.work -= std::min(kernel.behind_siblings, std::max(edge.work, 0.0F));
    }
    for (Index back = 1; 2 * back < std::bit_width(edge.after); ++back)
      if (kernels_[index - back].follows_hole && edge.sight == Edge::Sight::kSeen)
        edge.sight = Edge::Sight::kUnseen;
    if (!fits && edge.sight == Edge::Sight::kSeen) edge.sight = Edge::Sight::kUnseen;
  }

  // A kernel that is usually overlapped can end after the work is done, and then the GPU may have waited for
  // it.
  void allow_for_late_end(Index index, double typical_work) {
    Edge& edge = graph_.edges[index];
    if (edge.sight != Edge::Sight::kSeen || edge.work <= typical_work) return;
    const Events ends = events_before(index) & kEnds;
    if (ends == 0) return;
    const auto since_end = static_cast<float>(kernels_[index].arrival - time_of(ends, index));
    if (edge.work - since_end <= typical_work || since_end > edge.work / 2) return;
    std::tie(edge.after, edge.work, edge.sight) =
        std::tuple(edge.after | ends, since_end, Edge::Sight::kUnseen);
  }

  Graph& graph_;
  const std::vector<Kernel>& kernels_;
};

}  // namespace

// Work that counts from a queued kernel's arrival may have begun while that was queued.
bool is_work_seen(const Graph& graph, Index kernel, Events after) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  const auto may_be_earlier = [&](Index one, bool is_end) {
    if (is_end) return Nanos{0};
    const Nanos arrival = kernels[one].arrival;
    const auto allowed = kTellingPart * static_cast<double>(kernels[kernel].arrival - arrival);
    while (graph.edges[one].sight == Edge::Sight::kQueued) {
      one -= graph.edges[one].queued_behind;
      if (static_cast<double>(arrival - kernels[one].arrival) > allowed) return Nanos{1};
    }
    return Nanos{graph.edges[one].sight != Edge::Sight::kSeen};
  };
  return graph.edges[kernel].sight == Edge::Sight::kSeen && latest_of(after, kernel, may_be_earlier) == 0;
}

void add_work(Graph& graph, const std::set<Index>& overlapped) {
  graph.typical_work.clear();
  OverlapFinder finder(graph);
  std::vector<Index> sites;
  sites.reserve(graph.edges.size());
  for (Index kernel = 0; kernel < graph.edges.size(); ++kernel) {
    finder.note_queue(kernel);
    sites.push_back(graph.edges[kernel].site);
  }
  const KernelGroups by_site(sites, graph.sites);
  for (Index site = 0; site < by_site.size(); ++site)
    finder.add_work(by_site[site], overlapped.contains(site));
}

}  // namespace ringside::analysis
