// The whole terminal, for as long as this lives.
#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::cli {

struct ScreenLine {
  enum Look { kPlain, kHeading, kAlarm };
  std::string text;
  Look look = kPlain;
};

class Screen {
 public:
  // Throws std::runtime_error for a terminal that is not known.
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // Shows the lines for that long; all but the first `fixed` scroll. False if the user wants to quit.
  bool show(const std::vector<ScreenLine>& lines, int fixed, Nanos span);

 private:
  void draw(const std::vector<ScreenLine>& lines, int fixed);

  int scrolled_ = 0;
};

}  // namespace ringside::cli
