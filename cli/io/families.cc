#include "cli/io/families.h"

#include <simdjson.h>

#include "common/base/text.h"

namespace ringside::cli {

std::string label_text(std::string_view text) {
  std::string result = printable(text);
  if (!simdjson::validate_utf8(result))
    std::ranges::replace_if(
        result, [](unsigned char byte) { return byte >= 0x80; }, '?');
  return result;
}

Labels operator+(Labels labels, const Labels& more) {
  labels.insert(labels.end(), more.begin(), more.end());
  return labels;
}

prometheus::ClientMetric& Families::add(const Metric& metric, Labels labels, double value) {
  prometheus::MetricFamily& family = by_name_[metric.name];
  if (family.name.empty()) family = {metric.name, metric.help, metric.type};
  prometheus::ClientMetric& series = family.metric.emplace_back();
  series.label = std::move(labels);
  series.counter.value = series.gauge.value = value;
  return series;
}

std::vector<prometheus::MetricFamily> Families::take() && {
  std::vector<prometheus::MetricFamily> families;
  families.reserve(by_name_.size());
  for (auto& [name, family] : by_name_) families.push_back(std::move(family));
  return families;
}

}  // namespace ringside::cli
