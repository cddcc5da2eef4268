#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::cli {

struct VerdictOptions {
  std::vector<std::string> fail_on;  // kinds of finding, or "any"
  std::string html, job;
  Nanos from = -kForever, to = kForever;  // Unix times
  bool json = false;
};

}  // namespace ringside::cli
