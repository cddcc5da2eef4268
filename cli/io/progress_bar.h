// On stderr, if that is a terminal. It is wiped when this ends.
#pragma once

#include <string_view>

#include "analysis/read/progress.h"

namespace ringside::cli {

class ProgressBar {
 public:
  explicit ProgressBar(std::string_view verb) : verb_(verb) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  analysis::Progress::Show callback();

 private:
  std::string_view verb_;
  bool is_drawn_ = false;
};

}  // namespace ringside::cli
