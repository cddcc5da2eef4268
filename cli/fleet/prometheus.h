// Queries the fleet's Prometheus, or anything with its API.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "analysis/read/periods.h"
#include "cli/fleet/options.h"

namespace ringside::cli {

struct Series {
  struct Point {
    Nanos time;
    double value;
  };

  // Empty if it has none.
  std::string label(std::string_view name) const;
  double value() const { return points.back().value; }

  std::vector<std::pair<std::string, std::string>> labels;
  std::vector<Point> points;  // finite, and at least one
};

// Any thread may call it. Its constructor and its queries throw std::runtime_error.
class Prometheus {
 public:
  explicit Prometheus(const FleetOptions& options);

  std::vector<Series> query(const std::string& expression, Nanos time) const;
  // At the period's start, and after each step.
  std::vector<Series> query(const std::string& expression, analysis::Period period, Nanos step) const;
  // Each means that an answer since the last call may have been partial.
  std::vector<std::string> take_warnings() const;

 private:
  std::vector<Series> ask(std::string_view path, const std::string& form) const;

  FleetOptions options_;
  std::string token_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> warnings_;
};

// To the millisecond.
std::string seconds_text(Nanos time);

// For PromQL.
std::string string_literal(const std::string& text);
std::string regex_of_any(const std::set<std::string>& texts);
std::string duration_literal(Nanos duration);

}  // namespace ringside::cli
