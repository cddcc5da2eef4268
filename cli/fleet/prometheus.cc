#include "cli/fleet/prometheus.h"

#include <fmt/core.h>
#include <simdjson.h>

#include <cmath>

#include "cli/fleet/client.h"
#include "cli/fleet/token.h"
#include "cli/io/families.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLargestResult = 256 << 20, kMostWarnings = 8, kLongestWarning = 300;

void add_point(simdjson::dom::element pair, Series& series) {
  constexpr double kLatestSecond = 9e9;
  double time = 0;
  const char* text = nullptr;
  if (pair.at(0).get(time) || pair.at(1).get(text) || time < 0 || time > kLatestSecond) return;
  if (const double value = std::strtod(text, nullptr); std::isfinite(value))
    series.points.push_back({std::llround(time * 1000) * kMillisecond, value});
}

Series series_in(simdjson::dom::element result) {
  Series series;
  if (simdjson::dom::object labels; !result["metric"].get(labels))
    for (const auto [name, value] : labels)
      if (std::string_view text; !value.get(text)) series.labels.emplace_back(name, text);
  if (simdjson::dom::element pair; !result["value"].get(pair)) add_point(pair, series);
  if (simdjson::dom::array pairs; !result["values"].get(pairs))
    for (const simdjson::dom::element pair : pairs) add_point(pair, series);
  return series;
}

}  // namespace

std::string Series::label(std::string_view name) const {
  const auto found = std::ranges::find_if(labels, [name](const auto& one) { return one.first == name; });
  return found == labels.end() ? "" : found->second;
}

Prometheus::Prometheus(const FleetOptions& options) : options_(options) {
  std::string& url = options_.prometheus.url = std::string(trimmed(options.prometheus.url));
  while (url.ends_with('/')) url.pop_back();
  if (!options.prometheus.token_file.empty()) token_ = read_secret(options.prometheus.token_file);
}

// With `nocache`, VictoriaMetrics neither hides its latest samples nor moves a range's times.
std::vector<Series> Prometheus::ask(std::string_view path, const std::string& form) const try {
  const std::string body = fetch({.url = options_.prometheus.url + std::string(path),
                                  .token = token_,
                                  .tls_ca = options_.tls_ca,
                                  .timeout = options_.timeout,
                                  .most_bytes = kLargestResult,
                                  .posts = true,
                                  .form = "nocache=1&" + form,
                                  .headers = options_.prometheus.headers});
  simdjson::dom::parser parser;
  simdjson::dom::element answer;
  simdjson::dom::array results;
  if (parser.parse(body).get(answer) || answer["data"]["result"].get(results))
    throw std::runtime_error("its answer is not the result of a query");
  std::vector<Series> found;
  for (const simdjson::dom::element result : results)
    if (Series series = series_in(result); !series.points.empty()) found.push_back(std::move(series));
  const std::lock_guard lock(mutex_);
  if (simdjson::dom::array warnings; !answer["warnings"].get(warnings))
    for (const simdjson::dom::element warning : warnings)
      if (std::string_view text; !warning.get(text) && warnings_.size() < kMostWarnings)
        warnings_.emplace(text.substr(0, kLongestWarning));
  if (bool is_partial = false; !answer["isPartial"].get(is_partial) && is_partial)
    warnings_.insert("some of its storage did not answer");
  return found;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(std::string("cannot query --prometheus: ") + error.what());
}

std::vector<Series> Prometheus::query(const std::string& expression, Nanos time) const {
  return ask("/api/v1/query", fmt::format("time={}&query={}", seconds_text(time), url_encoded(expression)));
}

std::vector<Series> Prometheus::query(const std::string& expression, analysis::Period period,
                                      Nanos step) const {
  return ask("/api/v1/query_range",
             fmt::format("start={}&end={}&step={}&query={}", seconds_text(period.start),
                         seconds_text(period.end), duration_literal(step), url_encoded(expression)));
}

std::vector<std::string> Prometheus::take_warnings() const {
  const std::lock_guard lock(mutex_);
  const std::set<std::string> taken = std::exchange(warnings_, {});
  return {taken.begin(), taken.end()};
}

std::string string_literal(const std::string& text) {
  std::string literal;
  for (const char letter : label_text(text))
    literal.append(letter == '"' || letter == '\\', '\\').push_back(letter);
  return '"' + literal + '"';
}

std::string regex_of_any(const std::set<std::string>& texts) {
  std::string pattern;
  for (const std::string& text : texts) {
    if (&text != &*texts.begin()) pattern += '|';
    for (const char letter : text)
      pattern.append(std::string_view("\\.+*?()|[]{}^$").find(letter) != std::string_view::npos, '\\')
          .push_back(letter);
  }
  return pattern;
}

std::string seconds_text(Nanos time) {
  return fmt::format("{}.{:03}", time / kSecond, time % kSecond / kMillisecond);
}

std::string duration_literal(Nanos duration) {
  return fmt::format("{}ms", std::max<Nanos>(duration / kMillisecond, 1));
}

}  // namespace ringside::cli
