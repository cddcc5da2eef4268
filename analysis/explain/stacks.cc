// Where the suspects of a hang or a stall are, beside where their peers are.
#include <algorithm>

#include "analysis/explain/inquiry.h"
#include "common/base/text.h"

namespace ringside::analysis {
namespace {

using StackGroups = std::vector<OtherStack::Group>;

constexpr std::size_t kMostGroups = 64;

std::vector<Period> times_of_standstill(const Finding& finding) {
  // A stack that was asked for is of a moment after the verdict.
  if (finding.as<Hang>()) return {{finding.period.start, finding.period.end + kLevelInterval}};
  std::vector<Period> stops;
  for (const Stall::Stop& stop : finding.as<Stall>()->stops) stops.push_back(stop.period);
  return united(std::move(stops));
}

std::vector<const Reading*> in_order_at(Nanos time, const Process& process, Measure measure) {
  std::vector<const Reading*> found;
  for (const Reading& reading : process.readings_of(measure))
    if (reading.start == time) found.push_back(&reading);
  std::ranges::sort(found, {}, &Reading::count);
  return found;
}

std::optional<OtherStack::Group> latest_stack(const Rank& rank, const std::vector<Period>& times) {
  const Process& process = *rank.process;
  Nanos time = 0;
  for (const Reading& reading : process.readings_of(Measure::kThreads))
    if (holds(times, {reading.start, reading.start})) time = std::max(time, reading.start);
  OtherStack::Group stack{{rank.number}};
  for (const Reading* frame : in_order_at(time, process, Measure::kFrame)) {
    if (frame->amount == kOfMainThread) stack.frames.push_back(frame->name);
    if (frame->amount == kOfGilHolder) stack.frames_with_gil.push_back(frame->name);
    if (frame->amount == kOfAutograd) stack.autograd_frames.push_back(frame->name);
  }
  for (const Reading* threads : in_order_at(time, process, Measure::kThreads)) {
    std::string_view rest = threads->name;
    const std::string state(take_until(" ", rest)), wait(take_until(" ", rest));
    stack.threads.push_back({std::string(rest), state, wait, threads->amount});
  }
  for (const Reading* file : in_order_at(time, process, Measure::kAwaitedFile))
    stack.awaited_file = file->name;
  for (const Reading* file : in_order_at(time, process, Measure::kWrittenFile)) {
    stack.written_file = file->name;
    stack.written_per_second = static_cast<double>(file->amount);
  }
  // With no py-spy, there is what the process itself found.
  if (const ProcessEnd& own = process.ending;
      stack.frames.empty() && holds(times, {own.stack_time, own.stack_time}))
    stack.frames = own.stack;
  if (stack.threads.empty() && stack.frames.empty()) return std::nullopt;
  return stack;
}

// A thread that polls is now in the kernel and now not, so that counts only where there are no frames.
bool are_alike(const OtherStack::Group& one, const OtherStack::Group& other) {
  constexpr std::ptrdiff_t kFramesCompared = 16;  // that both sources give
  const auto innermost = [](const std::vector<std::string>& frames) {
    return std::span(frames).first(std::min(std::ssize(frames), +kFramesCompared));
  };
  return std::ranges::equal(innermost(one.frames), innermost(other.frames)) &&
         one.autograd_frames == other.autograd_frames && one.awaited_file == other.awaited_file &&
         (!one.frames.empty() || one.threads.front().kernel_wait == other.threads.front().kernel_wait);
}

StackGroups stacks_of(const std::vector<const Rank*>& ranks, const std::vector<Period>& times) {
  StackGroups groups;
  for (const Rank* rank : ranks) {
    std::optional<OtherStack::Group> stack = latest_stack(*rank, times);
    if (!stack) continue;
    const auto alike = std::ranges::find_if(
        groups, [&](const OtherStack::Group& group) { return are_alike(group, *stack); });
    if (alike != groups.end()) {
      alike->ranks.push_back(rank->number);
    } else if (groups.size() < kMostGroups) {
      groups.push_back(std::move(*stack));
    }
  }
  return groups;
}

}  // namespace

void compare_stacks(const Inquiry& inquiry, Evidence& evidence) {
  const Finding& finding = inquiry.finding;
  if (!finding.as<Hang>() && !finding.as<Stall>()) return;
  std::vector<const Rank*> suspects, others;
  for (const Rank& rank : inquiry.job.ranks)
    if (!rank.process->readings_of(Measure::kThreads).empty() || !rank.process->ending.stack.empty())
      (std::ranges::count(finding.suspects, rank.number) > 0 ? suspects : others).push_back(&rank);
  const std::vector<Period> times = times_of_standstill(finding);
  const StackGroups own = stacks_of(suspects, times);
  StackGroups peers = stacks_of(others, times);
  std::ranges::stable_sort(peers, std::greater(),
                           [](const OtherStack::Group& group) { return group.ranks.size(); });
  peers.resize(std::min<std::size_t>(peers.size(), 3));
  evidence.note(ProbeKind::kStack, !own.empty());
  for (const OtherStack::Group& group : own) {
    if (!peers.empty() && are_alike(group, peers.front())) continue;
    const Rank* rank = *std::ranges::find(suspects, group.ranks.front(), &Rank::number);
    // It says where, as a range does.
    evidence.reasons.push_back({ProbeKind::kStack, rank->number, rank->host(), Against::kPeers, std::nullopt,
                                0.52, OtherStack{group, peers}});
  }
}

}  // namespace ringside::analysis
