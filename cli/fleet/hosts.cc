#include "cli/fleet/hosts.h"

#include <fmt/core.h>

#include <charconv>
#include <set>
#include <stdexcept>
#include <utility>

#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMostHosts = 1 << 16, kLongestPattern = 4096, kLongestName = 260;

// At commas and spaces outside brackets.
std::vector<std::string_view> items_in(std::string_view list) {
  std::vector<std::string_view> items;
  int depth = 0;
  for (std::size_t start = 0, at = 0; at <= list.size(); ++at) {
    const char letter = at < list.size() ? list[at] : ',';
    depth += (letter == '[') - (letter == ']');
    if (at < list.size() &&
        (depth > 0 || std::string_view(", \t\r\n").find(letter) == std::string_view::npos))
      continue;
    if (at > start) items.push_back(list.substr(start, at - start));
    start = at + 1;
  }
  return items;
}

[[noreturn]] void refuse_pattern(std::string_view pattern) {
  throw std::runtime_error(
      fmt::format("'{}' is not a host or a range of them, such as gpu01, gpu[01-16] or gpu01:9743",
                  pattern.substr(0, 100)));
}

void check_count(std::size_t hosts) {
  if (hosts > kMostHosts) throw std::runtime_error(fmt::format("there are more than {} hosts", kMostHosts));
}

// Numbers keep the width of the first.
std::vector<std::string> numbers_in(std::string_view ranges, std::string_view pattern) {
  const auto number_of = [&](std::string_view digits) {
    std::uint32_t number = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    if (error != std::errc() || end != digits.end()) refuse_pattern(pattern);
    return std::uint64_t{number};
  };
  std::vector<std::string> numbers;
  for (const std::string_view range : items_in(ranges)) {
    const std::string_view first = range.substr(0, range.find('-'));
    const std::uint64_t from = number_of(first), to = number_of(range.substr(range.find('-') + 1));
    if (to < from) refuse_pattern(pattern);
    check_count(numbers.size() + to - from + 1);
    for (std::uint64_t number = from; number <= to; ++number)
      numbers.push_back(fmt::format("{:0{}}", number, first.size()));
  }
  if (numbers.empty()) refuse_pattern(pattern);
  return numbers;
}

std::vector<std::string> hosts_of_pattern(std::string_view pattern) {
  // A name reaches a shell through --exec.
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) ||
           std::string_view("._-:").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (pattern.size() > kLongestPattern || pattern.front() == '-') refuse_pattern(pattern);
  std::vector<std::string> hosts{""};
  for (std::string_view rest = pattern; !rest.empty();) {
    const bool is_bracket = rest.front() == '[';
    const std::size_t end = is_bracket ? rest.find(']') : rest.find('[');
    if (is_bracket && end == std::string_view::npos) refuse_pattern(pattern);
    const std::string_view part = rest.substr(0, end + is_bracket),
                           inside = is_bracket ? part.substr(1, end - 1) : part;
    rest.remove_prefix(part.size());
    const bool is_range = is_bracket && inside.find(':') == std::string_view::npos;  // and no IPv6 address
    if (!is_range && !std::ranges::all_of(inside, is_plain)) refuse_pattern(pattern);
    const std::vector<std::string> endings =
        is_range ? numbers_in(inside, pattern) : std::vector{std::string(part)};
    check_count(hosts.size() * endings.size());
    for (const std::string& start : std::exchange(hosts, {}))
      for (const std::string& ending : endings) hosts.push_back(start + ending);
    if (hosts.back().size() > kLongestName) refuse_pattern(pattern);
  }
  return hosts;
}

}  // namespace

std::vector<std::string> hosts_in(std::string_view list) {
  std::vector<std::string> hosts;
  std::set<std::string> seen;
  for (const std::string_view pattern : items_in(list)) {
    for (std::string& host : hosts_of_pattern(pattern))
      if (seen.insert(lower_case(host)).second) hosts.push_back(std::move(host));
    check_count(hosts.size());
  }
  return hosts;
}

std::string url_of_watch(std::string_view place) {
  std::string host(trimmed(place));
  if (const std::size_t scheme = host.find("://"); scheme != std::string::npos) host.erase(0, scheme + 3);
  while (host.ends_with('/')) host.pop_back();
  return "https://" + host + (without_port(host) == host ? ":9744" : "");
}

std::string without_port(const std::string& host) {
  return host.ends_with(']') ? host : host.substr(0, host.rfind(':'));
}

}  // namespace ringside::cli
