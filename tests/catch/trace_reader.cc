#include "tests/catch/trace_reader.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

namespace {

using nlohmann::json;

void flatten(const json& value, const std::string& key, Values& into) {
  if (!value.is_structured()) {
    into[key] = value.is_string() ? value.get<std::string>() : value.dump();
    return;
  }
  for (const auto& item : value.items())
    flatten(item.value(), key.empty() ? item.key() : key + "/" + item.key(), into);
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
  const json whole = json::parse(std::ifstream(path));
  flatten(whole.at("ringside"), "", metadata);
  for (const json& event : whole.at("traceEvents")) {
    const auto& phase = event.at("ph").get_ref<const std::string&>();
    if (phase == "e") slices.back().duration = event.at("ts").get<double>() - slices.back().start;
    if (phase != "X" && phase != "b" && phase != "i") continue;
    Slice& slice = slices.emplace_back(Slice{{},
                                             event.at("cat"),
                                             event.at("name"),
                                             event.at("pid"),
                                             event.at("tid"),
                                             event.at("ts"),
                                             event.value("dur", 0.0)});
    if (event.contains("args")) flatten(event["args"], "", slice);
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
