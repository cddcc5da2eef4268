#pragma once

#include "analysis/report/report.h"

namespace ringside::analysis {

// A job that begins after one of its name has stopped without finishing is its next attempt.
void number_attempts(std::vector<JobReport>& oldest_first);

}  // namespace ringside::analysis
