// Versions and tuning variables that differ.
#pragma once

#include "analysis/detect/reasons.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

// By name. One that most of the ranks lack is empty, and one on which most do not agree differs by design.
struct CommonEnvironment {
  CommonEnvironment() = default;
  explicit CommonEnvironment(const std::vector<const Rank*>& ranks);

  bool is_known = false;
  std::map<std::string, std::optional<std::string>> values;
};

std::vector<OtherSetting> settings_that_differ(const CommonEnvironment& own, const CommonEnvironment& usual);
Reason reason_of(OtherSetting setting, Against against, const Rank* rank = nullptr);

}  // namespace ringside::analysis
