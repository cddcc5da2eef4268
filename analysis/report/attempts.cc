#include "analysis/report/attempts.h"

#include <algorithm>

#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

// Jobs with no name have nothing else in common.
constexpr Nanos kLongestRestartWithNoName = 600 * kSecond;

bool was_cut_short(const JobReport& job) {
  const auto is_of_its_end = [](const Doubt& doubt) {
    return std::holds_alternative<doubt::UnknownEnd>(doubt);
  };
  const Verdict& verdict = job.verdict;
  return verdict.ending == JobEnding::kFailed || verdict.ending == JobEnding::kCancelled ||
         std::ranges::any_of(verdict.doubts, is_of_its_end) ||
         (job.is_running() && std::ranges::any_of(verdict.findings, &Finding::is_fatal));
}

}  // namespace

void number_attempts(std::vector<JobReport>& oldest_first) {
  std::map<std::string_view, JobReport*> latest;
  for (JobReport& job : oldest_first) {
    if (job.from_samples) continue;
    JobReport* before = std::exchange(latest[job.name], &job);
    if (!before || !was_cut_short(*before)) continue;
    const Nanos restart = job.progress.start - before->progress.end;
    if (restart < -threshold::kClockDoubt || (job.name.empty() && restart > kLongestRestartWithNoName))
      continue;
    before->attempt = before->attempt.value_or(Attempt());
    job.attempt = {before->attempt->number + 1, std::max<Nanos>(restart, 0)};
  }
}

}  // namespace ringside::analysis
