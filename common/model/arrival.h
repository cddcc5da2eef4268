// When a rank's GPU reached a collective, send or receive. Every tool takes its answer from here.
#pragma once

#include <algorithm>
#include <optional>

#include "common/model/event.h"

namespace ringside {

struct Arrival {
  Nanos time;  // if it is not known, a time no later
  bool is_known;
};

// What a trace can add to a task's own record.
struct ArrivalHints {
  // One kernel runs a group, so its first send shows when the GPU reached the receives as well.
  std::optional<Nanos> group_data_ready;
  // How long the first data to come lay unread.
  Nanos first_receive_held = 0;
};

// Other functions pass data on, so when theirs was ready says nothing of their own GPU.
constexpr bool starts_by_sending(Name function) { return involves_all(function) || function == Name::kSend; }

inline std::optional<Nanos> own_data_ready(const Event& task) {
  if (task.task_facts.data_ready == 0 || !starts_by_sending(task.function)) return std::nullopt;
  return std::max(task.task_facts.data_ready, task.start);
}

inline Arrival arrival_of(const Event& task, const ArrivalHints& hints = {}) {
  if (task.source == Source::kEnqueueOnly) return {task.start, false};
  if (task.source != Source::kProxy) return {task.start, true};  // it was timed on the GPU
  const std::optional<Nanos> ready = hints.group_data_ready ? hints.group_data_ready : own_data_ready(task);
  return {std::min(ready.value_or(task.start + hints.first_receive_held), task.end), ready.has_value()};
}

}  // namespace ringside
