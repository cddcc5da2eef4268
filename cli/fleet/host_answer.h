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

  // What cannot be read becomes a note.
  Answer answer(const Question& question) const;
};

// Asks this host's agent, if one runs, and adds the maps that this user can read.
Answer ask_this_host(const Question& question, const std::string& history_dir);

}  // namespace ringside::cli
