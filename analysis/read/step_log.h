// Proxy steps as they were read, until their tasks are known.
#pragma once

#include <functional>

#include "analysis/read/records.h"
#include "common/model/name_table.h"

namespace ringside::analysis {

// What a task's steps show of its GPU. The first three are given, and the times are those of the steps.
struct TaskSteps {
  Name function{};
  std::uint64_t number = 0;
  bool in_tree = false;
  Nanos first_receive = kForever, first_receive_held = 0;
  Sending sending{};
  std::vector<Sending> tree_sendings{};  // one for each connection, as a node may be a leaf on only some

  // None if it sent nothing, or only passed data on.
  void add_own_sendings(Nanos base, std::vector<Sending>& sendings) const;
};

// The same at both ends.
std::uint64_t message_id(Name function, std::uint64_t number, std::uint32_t step, const NameTable& names);

// Moves the steps whose task `find` knows into the member's connections. Their times count from `base`.
void sort_into_connections(StepLog& log, const std::function<TaskSteps*(std::uint64_t task)>& find,
                           Nanos base, const NameTable& names,
                           std::map<Connection, ConnectionRecords>& connections);

}  // namespace ringside::analysis
