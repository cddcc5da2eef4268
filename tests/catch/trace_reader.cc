#include "tests/catch/trace_reader.h"

#include <simdjson.h>

#include <algorithm>

namespace {

using simdjson::dom::element;

void flatten(element value, const std::string& key, Values& into) {
  const auto inside = [&](std::string_view name) {
    return key.empty() ? std::string(name) : key + "/" + std::string(name);
  };
  if (value.is_object()) {
    for (const auto [name, member] : simdjson::dom::object(value)) flatten(member, inside(name), into);
  } else if (value.is_array()) {
    for (int index = 0; const element item : simdjson::dom::array(value))
      flatten(item, inside(std::to_string(index++)), into);
  } else {
    into[key] = value.is_string() ? std::string(std::string_view(value)) : simdjson::to_string(value);
  }
}

void require_nesting(const std::vector<Slice>& slices) {
  constexpr double kRounding = 0.0005;
  std::map<std::pair<int, int>, std::vector<double>> open_until;
  for (const Slice& slice : slices) {
    if (slice.start < 0 || slice.duration < 0) throw std::runtime_error(slice.name + " has a negative time");
    if (slice.tid == 0) continue;
    std::vector<double>& ends = open_until[{slice.pid, slice.tid}];
    while (!ends.empty() && ends.back() <= slice.start + kRounding) ends.pop_back();
    if (!ends.empty() && slice.end() > ends.back() + kRounding)
      throw std::runtime_error(slice.name + " overlaps");
    ends.push_back(slice.end());
  }
}

}  // namespace

Trace::Trace(const std::filesystem::path& path) {
  simdjson::dom::parser parser;
  const element whole = parser.load(path);
  flatten(whole["ringside"], "", metadata);
  for (const element event : simdjson::dom::array(whole["traceEvents"])) {
    const std::string_view phase = event["ph"];
    if (phase == "e") slices.back().duration = static_cast<double>(event["ts"]) - slices.back().start;
    if (phase != "X" && phase != "b" && phase != "i") continue;
    Slice& slice = slices.emplace_back();
    slice.category = std::string_view(event["cat"]);
    slice.name = std::string_view(event["name"]);
    slice.pid = static_cast<int>(std::int64_t{event["pid"]});
    slice.tid = static_cast<int>(std::int64_t{event["tid"]});
    slice.start = event["ts"];
    if (phase == "X") slice.duration = event["dur"];
    if (const auto args = event["args"]; !args.error()) flatten(args.value_unsafe(), "", slice);
  }
  std::ranges::stable_sort(slices, {}, &Slice::start);
  require_nesting(slices);
}

std::vector<Slice> Trace::all(const std::string& category) const {
  std::vector<Slice> found;
  std::ranges::copy_if(slices, std::back_inserter(found),
                       [&](const Slice& slice) { return slice.category == category; });
  return found;
}

Slice Trace::only(const std::string& category, const std::string& name) const {
  std::vector<Slice> found = all(category);
  std::erase_if(found, [&](const Slice& slice) { return !name.empty() && slice.name != name; });
  if (found.size() != 1)
    throw std::runtime_error(std::to_string(found.size()) + " slices of " + category + " " + name);
  return found.front();
}

std::size_t Trace::count(const std::string& category) const {
  return std::ranges::count(slices, category, &Slice::category);
}

double Trace::sum(const std::string& category, const std::string& key) const {
  double total = 0;
  for (const Slice& slice : slices)
    if (slice.category == category) total += slice.number(key);
  return total;
}

bool Trace::has_note(const std::string& part) const {
  return std::ranges::any_of(metadata, [&](const auto& entry) {
    return entry.first.starts_with("notes/") && entry.second.find(part) != std::string::npos;
  });
}
