// Gathers series into the families that prometheus-cpp writes.
#pragma once

#include <prometheus/metric_family.h>

#include <map>
#include <string_view>

namespace ringside::cli {

using Labels = std::vector<prometheus::ClientMetric::Label>;

// Prometheus refuses a whole scrape for one label that is not UTF-8.
std::string label_text(std::string_view text);
Labels operator+(Labels labels, const Labels& more);

struct Metric {
  const char* name;
  prometheus::MetricType type;
  const char* help;
};
constexpr auto kCounter = prometheus::MetricType::Counter, kGauge = prometheus::MetricType::Gauge,
               kHistogram = prometheus::MetricType::Histogram;

class Families {
 public:
  prometheus::ClientMetric& add(const Metric& metric, Labels labels, double value = 0);
  std::vector<prometheus::MetricFamily> take() &&;

 private:
  std::map<std::string_view, prometheus::MetricFamily> by_name_;
};

}  // namespace ringside::cli
