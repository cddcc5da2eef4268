#include "cli/io/progress_bar.h"

#include <unistd.h>

#include <cstdio>

#include "analysis/text/phrases.h"

namespace ringside::cli {

ProgressBar::~ProgressBar() {
  if (is_drawn_) std::fputs("\r\x1b[K", stderr);
}

analysis::Progress::Show ProgressBar::callback() {
  if (!isatty(STDERR_FILENO)) return {};
  return [this](std::uint64_t done, std::uint64_t total) {
    constexpr std::size_t kWidth = 30;
    const std::string filled(total ? done * kWidth / total : 0, '#');
    std::fputs(fmt::format("\r{} [{:.<{}}] {} of {}\x1b[K", verb_, filled, kWidth, bytes_text(done),
                           bytes_text(total))
                   .c_str(),
               stderr);
    is_drawn_ = true;
  };
}

}  // namespace ringside::cli
