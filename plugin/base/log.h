// Messages go to NCCL's logger while a communicator has lent one. Warnings that it would not show, or
// that come without one, go to stderr.
#pragma once

#include <string_view>

namespace ringside {

using Logger = void (*)(int level, unsigned long flags, const char* file, int line, const char* format, ...);

void set_logger(Logger logger);
void warn(std::string_view message) noexcept;
void inform(std::string_view message) noexcept;

}  // namespace ringside
