// The pages of findings, kept on disk for when their jobs and hosts have gone. Any thread may call it.
#pragma once

#include <filesystem>

#include "analysis/report/report.h"

namespace ringside::cli {

// The same in every round, and in every `watch`.
std::string finding_id(const analysis::JobReport& job, const analysis::Finding& finding);

class KeptReports {
 public:
  // Makes the folder. Throws std::runtime_error.
  explicit KeptReports(const std::string& folder);

  // Whether it has none of that finding, or an old one.
  bool wants(const analysis::JobReport& job, const analysis::Finding& finding) const;
  // The page must show only what the job's user may see. Throws std::runtime_error.
  void keep(const analysis::JobReport& job, const analysis::Finding& finding, const std::string& page);
  // With no `id`, the job's latest. Given an `owner`, only of that user's job.
  std::optional<std::string> page(const std::string& job, const std::string& id,
                                  std::optional<uid_t> owner) const;

 private:
  // Those that are too old, or too many.
  void remove_oldest() const;
  std::filesystem::path path_of(const analysis::JobReport& job, const analysis::Finding& finding) const;

  std::filesystem::path folder_;
};

}  // namespace ringside::cli
