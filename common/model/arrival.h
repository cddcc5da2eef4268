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

// Data that lay unread for one in this many parts of an operation shows when the GPU came to it. Less may be
// the time that a waiting GPU needs to take it.
constexpr int kUnreadParts = 5;

// Other functions pass data on, so when theirs was ready says nothing of their own GPU.
constexpr bool starts_by_sending(Name function) { return involves_all(function) || function == Name::kSend; }

inline std::optional<Nanos> own_data_ready(const Event& task) {
  // A receive has this only from its kernel's start.
  const bool tells = starts_by_sending(task.function) || task.function == Name::kRecv;
  if (task.task_facts.data_ready == 0 || !tells) return std::nullopt;
  return std::max(task.task_facts.data_ready, task.start);
}

// A trace can add for how long the first data to come lay unread.
inline Arrival arrival_of(const Event& task, Nanos first_receive_held = 0) {
  if (task.source == Source::kEnqueueOnly) return {task.start, false};
  if (task.source != Source::kProxy) return {task.start, true};  // it was timed on the GPU
  const std::optional<Nanos> ready = own_data_ready(task);
  return {std::min(ready.value_or(task.start + first_receive_held), task.end), ready.has_value()};
}

}  // namespace ringside
