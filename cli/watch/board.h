// The findings that stand, as metrics and as a page. One thread changes it while the server's read it.
#pragma once

#include <prometheus/collectable.h>

#include <map>
#include <mutex>
#include <set>

#include "analysis/report/report.h"

namespace ringside::cli {

class Board final : public prometheus::Collectable {
 public:
  // Where its pages are, for the links in metrics.
  void set_url(std::string url);
  // Returns whether one of them is new.
  bool post(const std::string& job, const std::vector<const analysis::Finding*>& findings);
  // The findings of all other jobs go.
  void end_round(const std::set<std::string>& running, std::set<std::string> silent_hosts);
  void note_failed_round();
  bool has_findings(const std::string& job) const;

  std::vector<prometheus::MetricFamily> Collect() const override;
  std::string page() const;

 private:
  struct Posted {
    std::string summary, pattern;
    double cost_share = 0;
    Nanos since = 0;
    int rounds_unseen = 0;
  };
  // A host's ranks may take turns as the worst, so the rank is no part of it.
  struct Key {
    std::string kind, host, peer_host;
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  mutable std::mutex mutex_;
  std::string url_;
  std::map<std::string, std::map<Key, Posted>> jobs_;
  std::set<std::string> silent_hosts_;
  std::size_t running_ = 0, rounds_ = 0, failed_rounds_ = 0;
};

}  // namespace ringside::cli
