// What each job has lost, as counters for the fleet's database. One thread changes it while the server's read
// it.
#pragma once

#include <mutex>

#include "analysis/ledger/ledger.h"
#include "cli/io/families.h"

namespace ringside::cli {

class Accounts {
 public:
  // A job's series stay this long after it was last counted, so that they are scraped.
  static constexpr Nanos kKeptFor = 900 * kSecond;

  void add(const analysis::JobName& job, const analysis::Losses& losses);
  void forget_old();
  void collect(Families& families) const;

 private:
  struct Lost {
    double amount = 0;
    Nanos last = 0;
  };
  struct Counts {
    double judged = 0;
    Nanos until = 0, added_at = 0;  // the second is on the monotonic clock
    std::map<analysis::Blame, Lost> lost;
    std::map<Labels, Nanos> clean_since;
  };

  mutable std::mutex mutex_;
  std::map<analysis::Account, Counts> accounts_;
};

}  // namespace ringside::cli
