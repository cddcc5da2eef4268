#include "cli/io/output.h"

#include <cstdio>

#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside::cli {

void print_line(std::string_view line) { std::puts(printable(line).c_str()); }
void print_rendered(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }
void print_json(const Json& json) { std::puts(json_text(json).c_str()); }

void complain(std::string_view message) {
  std::fflush(stdout);
  std::fprintf(stderr, "ringside: %s\n", printable(message).c_str());
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) throw_error(errno, "cannot write the output");
}

Settings checked_settings() {
  Settings settings = read_settings();
  for (const std::string& problem : settings.problems) complain(problem);
  return settings;
}

}  // namespace ringside::cli
