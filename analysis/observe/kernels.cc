// Turns a rank's operations into its kernels.
#include <algorithm>

#include "analysis/job/groups.h"
#include "analysis/observe/nodes.h"
#include "analysis/observe/sources.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kStreams = 4;

bool is_replay(const Op& op) { return op.replay() > 0 || (op.shape->flags & flag::kGraph); }

// Where an operation's stamps are lost, the network does not show when one rank of a node arrived.
bool hides_arrival(const Op& op, const CommMember& member, bool has_stamps) {
  return has_stamps && op.shape->source == Source::kProxy && !op.shape->is_p2p() &&
         member.siblings().size() > 1;
}

std::uint64_t signature_of(const Op& op, const CommMember& member) {
  const int size = member.communicator->size;
  const std::uint64_t detail = op.shape->is_p2p() ? member.distance_to(op.shape->peer) : op.shape->bytes;
  return mixed(mixed(mixed(1, size), static_cast<std::uint64_t>(op.shape->function)), detail);
}

// Until its span is known, it has no end.
Kernel kernel_of(std::span<const Op* const> ops, const CommMember& member, bool has_stamps) {
  Kernel kernel{.member = &member, .op = ops.front(), .call = ops.front()->call, .arrival = kForever};
  Nanos known_arrival = kForever;
  // The first of a group may have no times, as with the send to self of an all-to-all.
  const auto timed = std::ranges::find_if(ops, [](const Op* op) { return op->shape->is_timed(); });
  kernel.end_may_lag = (timed == ops.end() ? ops.front() : *timed)->shape->source == Source::kProxy;
  for (const Op* op : ops) {
    kernel.signature += signature_of(*op, member);
    kernel.number = std::max(kernel.number, op->number);
    if (!op->shape->has_span() || op->shape->is_open()) continue;
    const bool is_hidden = hides_arrival(*op, member, has_stamps);
    kernel.arrival = std::min(kernel.arrival, is_hidden ? std::min(op->call, op->arrival) : op->arrival);
    kernel.end = std::max(kernel.end, op->end());
    if (op->shape->arrival_known && !is_hidden) known_arrival = std::min(known_arrival, op->arrival);
  }
  if (known_arrival != kForever) {
    kernel.arrival = known_arrival;
  } else if (kernel.end != 0) {
    kernel.arrival_range = std::max(static_cast<float>(kernel.end - kernel.arrival), 1.0F);
  }
  kernel.has_call = !is_replay(*kernel.op);
  kernel.is_of_node = kernel.op->shape->of_node;
  kernel.may_be_prefetch = kernel.op->shape->function == Name::kAllGather;
  kernel.is_reduction = kernel.op->shape->function == Name::kReduceScatter;
  return kernel;
}

void add_launches(const CommMember& member, std::vector<Kernel>& launches) {
  const bool has_stamps = has_gpu_times(member);
  std::vector<bool> is_grouped(member.ops.size());
  for_each_group(member, [&](std::span<const Op* const> group) {
    for (const Op* op : group) is_grouped[op - member.ops.data()] = true;
    launches.push_back(kernel_of(group, member, has_stamps));
  });
  for (const Op& op : member.ops) {
    const Op* const alone = &op;
    const bool is_to_itself = op.shape->is_p2p() && op.shape->peer == member.rank;
    if (!is_grouped[&op - member.ops.data()] && !op.shape->only_position && !is_to_itself)
      launches.push_back(kernel_of({&alone, 1}, member, has_stamps));
  }
}

// A proxy begins at the call, but the GPU comes to a kernel only after the one before. A pipeline's stage
// computes between what it receives and what it sends, so it goes from a lone send straight to its receive.
void narrow_arrival(Kernel& kernel, const Kernel& before) {
  if (kernel.arrival_range == 0 || before.end > kernel.end) return;
  kernel.arrival = std::max(kernel.arrival, before.end);
  const bool follows_send = kernel.op->shape->function == Name::kRecv &&
                            before.op->shape->function == Name::kSend && before.op->shape->group_size == 1;
  kernel.arrival_range = follows_send ? 1 : std::max(static_cast<float>(kernel.end - kernel.arrival), 1.0F);
}

// An end can be noted after the GPU has gone on: by a proxy much later, and by a stamp a little. Kernels that
// really run side by side overlap by more, and those of one communicator never do.
void trim_end(Kernel& kernel, const Kernel& next) {
  const bool by_proxy = kernel.end_may_lag;
  const Nanos length = kernel.end - kernel.arrival, overlap = kernel.end - next.arrival;
  const Nanos most = next.member == kernel.member ? length
                     : by_proxy                   ? length / 4
                                                  : std::min(length, kMillisecond);
  if (next.arrival_range == 0 && overlap > 0 && overlap < most) kernel.end = next.arrival;
}

// The wait for a peer with no records may be a wait for a slow link, which cannot be measured.
bool sends_to_missing_rank(const Kernel& kernel) {
  const Comm& comm = *kernel.member->communicator;
  const auto leads_there = [&](const auto& entry) {
    return entry.first.sends && !comm.member(entry.first.peer);
  };
  return kernel.end_may_lag && comm.lacks_a_rank() &&
         std::ranges::any_of(kernel.member->siblings(), [&](const CommMember* sibling) {
           return std::ranges::any_of(sibling->connections, leads_there);
         });
}

}  // namespace

void add_kernels(Observations& seen, Index number) {
  Timeline& timeline = seen.timelines[number];
  std::vector<Kernel> launches;
  for (const CommMember* member : timeline.rank->members)
    if (member->communicator->size > 1) add_launches(*member, launches);
  // Replays are reported from several threads, so the times of their reports are in no order.
  const bool has_replays = !std::ranges::all_of(launches, &Kernel::has_call);
  std::ranges::stable_sort(
      launches, {}, [&](const Kernel& one) { return has_replays && one.end != 0 ? one.end : one.call; });

  const bool has_node = seen.nodes[timeline.node].size() > 1;
  std::vector<Kernel>& kernels = seen.kernels;
  timeline.first = static_cast<Index>(kernels.size());
  bool is_in_hole = true;
  const CommMember* hole_of = nullptr;  // whose collectives are all that the hole has
  Index by_proxy = 0;
  for (Kernel& kernel : launches) {
    if (kernel.end == 0) {
      // What a rank waits for on NVLink is its node's own work.
      if (has_node && kernel.member->siblings().size() > 1) continue;
      const bool is_shared =
          involves_all(kernel.op->shape->function) && (!is_in_hole || hole_of == kernel.member);
      hole_of = is_shared ? kernel.member : nullptr;
      is_in_hole = true;
      continue;
    }
    kernel.resumes = kernels.size() == timeline.first;
    if (!kernel.resumes) {
      Kernel& before = kernels.back();
      if (before.end_may_lag) trim_end(before, kernel);
      // Calls on other streams may come between.
      for (Kernel& earlier : std::span(kernels).last(std::min(kStreams, kernels.size() - timeline.first)))
        if (!earlier.end_may_lag) trim_end(earlier, kernel);
      narrow_arrival(kernel, before);
      kernel.resumes = !timeline.rank->process->has_traced({std::min(before.end, kernel.end), kernel.end});
      const bool has_other_hole = sends_to_missing_rank(before) || kernel.resumes;
      kernel.follows_own_collective =
          std::exchange(hole_of, nullptr) == kernel.member && !has_other_hole && kernel.number != 0;
      is_in_hole |= has_other_hole;
    }
    // A first operation of its kind also makes connections, for which ranks wait inside the call.
    kernel.follows_hole = std::exchange(is_in_hole, false) || kernel.number == 0;
    kernel.timeline = number;
    by_proxy += kernel.end_may_lag;
    kernels.push_back(kernel);
  }
  timeline.last = static_cast<Index>(kernels.size());
  timeline.ends_may_lag = 4 * by_proxy > 3 * (timeline.last - timeline.first);
  for (Kernel& kernel : std::span(kernels).subspan(timeline.first))
    for (Nanos* time : {&kernel.call, &kernel.arrival, &kernel.end}) *time -= timeline.clock_offset;
}

}  // namespace ringside::analysis
