// Answers a question from this host's maps and history.
#pragma once

#include <functional>

#include "cli/fleet/question.h"
#include "cli/probes/recent_readings.h"
#include "common/base/settings.h"

namespace ringside::cli {

struct HostRecords {
  Settings settings;
  std::string history_dir{};           // empty for none
  RecentReadings* readings = nullptr;  // the agent's
  std::function<void()> on_damaged_history = [] {};
  // The ranks that have no map. Without this they are looked for, which takes a second if there are any.
  std::function<std::vector<analysis::Snapshot>()> starting_ranks{};

  // What cannot be read becomes a note.
  Answer answer(const Question& question) const;
};

// Asks this host's agent, if one runs, and adds the maps that this user can read.
Answer ask_this_host(const Question& question, const std::string& history_dir);

}  // namespace ringside::cli
