// The findings that stand, as metrics and as a page. One thread changes it while the server's read it.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "analysis/report/report.h"
#include "cli/io/families.h"

namespace ringside::cli {

class Board {
 public:
  // Where its pages are, for the links in metrics.
  void set_url(std::string url);
  // Returns whether it has a new finding. One that it lacks ends only if the report would have shown it.
  bool post(const std::string& job, const analysis::Report& report);
  // The job's findings end with it, but for those of this report that may have ended it.
  void post_last(const std::string& job, const analysis::Report& report);
  void end_round(std::size_t running_jobs, std::set<std::string> silent_hosts);
  void note_failed_round();
  // Not counting those that it ended with.
  bool has_findings(const std::string& job) const;

  void collect(Families& families) const;
  // Given an `owner`, of that user's jobs alone.
  std::string page(std::optional<uid_t> owner) const;

 private:
  struct Posted {
    std::string id, user_name, summary, pattern, cause, check_next;
    double cost_share = 0;
    Nanos since = 0;
    std::vector<int> ranks{};  // that showed it
    Nanos confirmed = 0;       // by a round, last
    Nanos held_until = 0;      // on the monotonic clock; 0 unless its job has ended
    int rounds_unseen = 0;
    bool is_stale = false;  // the last round could not have shown it
  };
  // A host's ranks may take turns as the worst, so the rank is no part of it.
  struct Key {
    uid_t user;
    std::string kind, host, peer_host, shared_switch;
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  // Returns the one that it counts as, and whether that is new.
  std::pair<Posted&, bool> add(const std::string& job, const analysis::Finding& finding,
                               const analysis::JobReport& report);

  mutable std::mutex mutex_;
  std::string url_;
  std::map<std::string, std::map<Key, Posted>> jobs_;
  std::set<std::string> silent_hosts_;
  std::size_t running_ = 0, rounds_ = 0, failed_rounds_ = 0;
};

}  // namespace ringside::cli
