// A trace, parsed strictly. Values are kept as text, so that tests need not compile a JSON library.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

// Nested keys are joined by '/'. Strings are without their quotes.
struct Values : std::map<std::string, std::string> {
  // "" if there is none.
  std::string text(const std::string& key) const { return contains(key) ? at(key) : ""; }
  double number(const std::string& key) const { return std::stod(at(key)); }
  bool flag(const std::string& key) const { return text(key) == "true"; }
};

struct Slice : Values {
  std::string category, name;
  int pid = 0, tid = 0;
  double start = 0, duration = 0;  // microseconds

  double end() const { return start + duration; }
};

struct Trace {
  // Throws for invalid JSON, a negative time, or slices that overlap on a thread without nesting.
  explicit Trace(const std::filesystem::path& path);

  // In order of start. Marks count as slices.
  std::vector<Slice> all(const std::string& category) const;
  // Throws unless there is exactly one.
  Slice only(const std::string& category, const std::string& name = "") const;
  std::size_t count(const std::string& category) const;
  double sum(const std::string& category, const std::string& key) const;
  bool has_note(const std::string& part) const;

  std::vector<Slice> slices;
  Values metadata;
};
