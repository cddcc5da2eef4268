// Without GPU stamps, a wait for another rank of the node looks like work. That rank's kernels show it.
#include <algorithm>

#include "analysis/observe/nodes.h"

namespace ringside::analysis {
namespace {

// A node arrives with its last rank, which may have waited in another communicator for longer than the rest.
void note_time_behind_siblings(Observations& seen, const std::vector<Index>& node) {
  std::vector<std::vector<Period>> ends;  // from the earliest that each can be to the latest
  for (const Index timeline : node) {
    std::vector<Period>& own = ends.emplace_back();
    for (const Kernel& kernel : seen.kernels_of(seen.timelines[timeline]))
      own.push_back({kernel.end, kernel.end + static_cast<Nanos>(kernel.is_of_node ? 0 : kernel.end_range)});
    std::ranges::sort(own, {}, &Period::start);
  }
  for (std::size_t place = 0; place < node.size(); ++place) {
    for (Index index = seen.timelines[node[place]].first; index < seen.timelines[node[place]].last; ++index) {
      Kernel& kernel = seen.kernels[index];
      const auto last_end = [&](const std::vector<Period>& own) {
        const auto later = std::ranges::upper_bound(own, kernel.arrival, {}, &Period::start);
        return later == own.begin() ? 0 : std::min(std::prev(later)->end, kernel.arrival);
      };
      if (kernel.is_of_node && last_end(ends[place]) != 0)
        kernel.behind_siblings = static_cast<float>(last_end(*std::ranges::max_element(ends, {}, last_end)) -
                                                    last_end(ends[place]));
    }
  }
}

// By meeting.
std::vector<Index> last_kernels_to_end(const Observations& seen) {
  std::vector<Index> last(seen.meeting_starts.size() - 1);
  for (Index meeting = 0; meeting < last.size(); ++meeting)
    last[meeting] =
        std::ranges::max(seen.kernels_in(meeting), {}, [&](Index index) { return seen.kernels[index].end; });
  return last;
}

// A node's first rank can begin to send while another is still in the kernel before. The transfer starts only
// after that.
void delay_arrival(Observations& seen, Kernel& kernel, Nanos delay) {
  const float later = static_cast<float>(delay) - kernel.wait;
  if (later > 0 && kernel.meeting != kNoIndex)
    for (const Index member : seen.kernels_in(kernel.meeting))
      if (Kernel& other = seen.kernels[member]; other.meeting == kernel.meeting)
        other.wait += std::min(later, static_cast<float>(other.transfer()));
  kernel.arrival += delay;
  if (kernel.arrival_range > 0)
    kernel.arrival_range = std::max(kernel.arrival_range - static_cast<float>(delay), 1.0F);
  kernel.wait = std::max(kernel.wait - static_cast<float>(delay), 0.0F);
}

// Tensor parallel ranks each have a data parallel communicator of their own. They go on together, once the
// last of those collectives has ended.
void note_collectives_of_siblings(Observations& seen, const std::vector<Index>& node,
                                  const std::vector<Index>& last_to_end) {
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::vector<Index>> calls;
  for (const Index number : node) {
    const Timeline& timeline = seen.timelines[number];
    if (!has_communicator_within_node(*timeline.rank)) continue;
    for (Index index = timeline.first; index + 1 < timeline.last; ++index)
      if (const Kernel& kernel = seen.kernels[index];
          kernel.meeting != kNoIndex && involves_all(kernel.op->shape->function))
        calls[{kernel.signature, kernel.number}].push_back(index);
  }
  const auto last_with = [&](Index index) { return last_to_end[seen.kernels[index].meeting]; };
  for (const auto& [call, kernels] : calls) {
    const Index last = last_with(
        std::ranges::max(kernels, {}, [&](Index index) { return seen.kernels[last_with(index)].end; }));
    for (const Index index : kernels) {
      Kernel& next = seen.kernels[index + 1];
      if (last == last_with(index)) continue;
      const Nanos awaited = seen.kernels[last].end;
      if (next.is_of_node && next.arrival < awaited && awaited < next.end)
        delay_arrival(seen, next, awaited - next.arrival);
      // Over a slow link, that end can be noted after the node has gone on. A rank that goes on much earlier
      // did not wait for it, unless the whole node did so together.
      const auto behind = static_cast<float>(awaited - seen.kernels[index].end),
                 idle = static_cast<float>(next.arrival - seen.kernels[index].end);
      if (behind <= idle || (behind <= 2 * idle && !next.is_of_node)) next.awaited_by_node = last;
      if (next.awaited_by_node != kNoIndex || next.is_of_node)
        next.behind_siblings = std::max(next.behind_siblings, behind);
    }
  }
}

// A graph's replay shows its collectives only on the ranks that use the network, though all were in them.
void note_unreported_collectives(Observations& seen, const std::vector<Index>& node) {
  std::vector<Index> replayed;
  for (const Index timeline : node)
    for (Index index = seen.timelines[timeline].first; index < seen.timelines[timeline].last; ++index)
      if (!seen.kernels[index].has_call && seen.kernels[index].is_of_node) replayed.push_back(index);
  const auto end_of = [&](Index index) { return seen.kernels[index].end; };
  std::ranges::sort(replayed, {}, end_of);
  for (const Index number : node) {
    const Timeline& timeline = seen.timelines[number];
    for (Index index = timeline.first + 1; index < timeline.last; ++index) {
      Kernel& kernel = seen.kernels[index];
      const auto later = std::ranges::upper_bound(replayed, kernel.arrival, {}, end_of);
      if (later == replayed.begin() || kernel.is_of_node) continue;
      const Kernel& last = seen.kernels[*std::prev(later)];
      const auto has_missed = [&](const CommMember* member) {
        return member->owner == timeline.rank && !member->find(last.op->key());
      };
      const auto behind = static_cast<float>(last.end - end_of(index - 1));
      if (behind > kernel.behind_siblings && std::ranges::any_of(last.member->siblings(), has_missed))
        std::tie(kernel.awaited_by_node, kernel.behind_siblings) = std::pair(*std::prev(later), behind);
    }
  }
}

}  // namespace

void note_waits_for_siblings(Observations& seen) {
  if (seen.nodes.size() == seen.timelines.size()) return;
  const std::vector<Index> last_to_end = last_kernels_to_end(seen);
  for (const std::vector<Index>& node : seen.nodes) {
    if (node.size() == 1) continue;
    note_time_behind_siblings(seen, node);
    note_collectives_of_siblings(seen, node, last_to_end);
    note_unreported_collectives(seen, node);
  }
}

}  // namespace ringside::analysis
