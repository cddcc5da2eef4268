#include "common/base/kernel_file.h"

#include <array>
#include <charconv>

#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside {

std::string kernel_text(const std::string& path) {
  std::array<char, 4096> text;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const Descriptor file = Descriptor::open(path, O_RDONLY | O_NONBLOCK);
  const ssize_t bytes = file.valid() ? read(file.get(), text.data(), text.size()) : 0;
  return std::string(trimmed({text.data(), static_cast<std::size_t>(std::max<ssize_t>(bytes, 0))}));
}

std::string_view value_after(std::string_view label, std::string_view text) {
  while (!text.empty())
    if (const std::string_view line = take_until("\n", text); line.starts_with(label))
      return line.substr(std::min(line.find_first_not_of(": \t", label.size()), line.size()));
  return {};
}

std::optional<std::uint64_t> leading_number(std::string_view text) {
  std::uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) return std::nullopt;
  return number;
}

}  // namespace ringside
