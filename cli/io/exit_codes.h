#pragma once

namespace ringside::cli {

// The last two are for --fail-on.
constexpr int kDone = 0, kFailed = 1, kWrongUsage = 2, kFound = 3, kCannotTell = 4;

}  // namespace ringside::cli
