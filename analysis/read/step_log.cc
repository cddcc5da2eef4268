#include "analysis/read/step_log.h"

#include <algorithm>
#include <span>

#include "common/base/hash.h"
#include "common/base/percentile.h"
#include "common/model/limits.h"

namespace ringside::analysis {
namespace {

void note_receive(const RawStep& step, TaskSteps& task) {
  if (step.wire_end >= task.first_receive || (step.is_summary() && step.index != 0)) return;
  task.first_receive = step.wire_end;
  task.first_receive_held = static_cast<Nanos>(step.gpu_wait);
}

// `before` is the step that the connection sent last, if that was of the same task.
void note_send(const RawStep& step, const RawStep* before, int channel, Sending& sending) {
  const Nanos ready = step.wire_start - static_cast<Nanos>(step.credit_wait);
  if (ready < sending.first_ready && (!step.is_summary() || step.index == 0)) {
    sending.first_ready = ready;
    sending.first_channel = static_cast<std::int16_t>(channel);
  }
  // The proxy looks for a step's data only once it has posted the step before.
  float pause = step.pause;
  if (before && !step.is_summary())
    pause = std::min(step.gpu_wait, static_cast<float>(ready - before->wire_start));
  if (pause <= sending.pause) return;
  sending.pause = pause;
  sending.pause_end = ready;
  sending.pause_channel = static_cast<std::int16_t>(channel);
}

}  // namespace

void TaskSteps::add_own_sendings(Nanos base, std::vector<Sending>& sendings) const {
  if (sending.first_ready == kForever || !involves_all(function)) return;
  for (Sending own : in_tree ? std::span(tree_sendings) : std::span(&sending, 1)) {
    own.function = function;
    own.number = number;
    own.first_ready = time_after(base, own.first_ready);
    own.pause_end = time_after(base, own.pause_end);
    sendings.push_back(own);
  }
}

std::uint64_t message_id(Name function, std::uint64_t number, std::uint32_t step, const NameTable& names) {
  return hash_words(names.fingerprint(is_p2p(function) ? Name::kSend : function), number, step) >>
         (64 - kMessageIdBits);
}

void sort_into_connections(StepLog& log, const std::function<TaskSteps*(std::uint64_t task)>& find,
                           Nanos base, const NameTable& names,
                           std::map<Connection, ConnectionRecords>& connections) {
  for (auto& [connection, raw] : log) {
    if (!std::ranges::is_sorted(raw, {}, &RawStep::wire_end)) std::ranges::sort(raw, {}, &RawStep::wire_end);
    // Sends and receives have connections of their own.
    std::array<std::vector<ProxyStep>, 2> steps;
    std::array<std::vector<float>, 2> unread;
    std::array<Nanos, 2> wire_free{};
    std::deque<RawStep> unclaimed;
    TaskSteps* task = nullptr;
    const RawStep* before = nullptr;
    for (const RawStep& step : raw) {
      if (step.wire_end < 0) continue;
      if (before && before->task != step.task) before = nullptr;
      if (!before) task = find(step.task);
      if (!task) {
        unclaimed.push_back(step);
        continue;
      }
      const bool is_p2p = ringside::is_p2p(task->function);
      const Nanos from = std::max(step.wire_start + static_cast<Nanos>(std::max(step.overlap, 0.0F)),
                                  std::exchange(wire_free[is_p2p], step.wire_end));
      steps[is_p2p].push_back({message_id(task->function, task->number, step.index, names), step.level,
                               task->function,
                               time_after(base, connection.sends ? step.wire_start : step.wire_end),
                               step.bytes, static_cast<float>(std::max<Nanos>(step.wire_end - from, 0))});
      connection.sends ? note_send(step, before, connection.channel, task->sending)
                       : note_receive(step, *task);
      if (!connection.sends && step.level != kNotDrawn) unread[is_p2p].push_back(step.gpu_wait);
      if (connection.sends && task->in_tree && (step.is_summary() ? step.index == 0 : !before))
        note_send(step, nullptr, connection.channel, task->tree_sendings.emplace_back());
      before = &step;
    }
    raw = std::move(unclaimed);
    for (const bool is_p2p : {false, true}) {
      if (steps[is_p2p].empty()) continue;
      steps[is_p2p].shrink_to_fit();
      ConnectionRecords& records =
          connections[{connection.peer, connection.channel, connection.sends, is_p2p}];
      records.steps = std::move(steps[is_p2p]);
      if (!unread[is_p2p].empty()) records.typical_unread = percentile(unread[is_p2p], 50);
    }
  }
  std::erase_if(log, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace ringside::analysis
