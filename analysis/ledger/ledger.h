// What the fleet's database has of a period. Amounts are GPU-seconds.
#pragma once

#include "analysis/ledger/losses.h"

namespace ringside::analysis {

struct JobName {
  std::string name, user;
  auto operator<=>(const JobName&) const = default;  // NOLINT(modernize-use-nullptr)
};

// One `watch`'s count of a job, which begins at zero.
struct Account {
  JobName job;
  std::size_t gpus = 0;
  Nanos counted_from = 0;
  auto operator<=>(const Account&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Ledger {
  struct Judged {
    double amount = 0;
    Nanos until = 0;  // needed only where a job has several accounts
  };
  struct Lost {
    Account account;
    Blame blame;
    std::vector<double> amounts;  // in equal parts of the period
    Nanos last;
  };
  struct Clean {
    JobName job;
    UsedHost host;
    Nanos since;
  };
  struct Pace {
    JobName job;
    std::string host, nic;
    double seconds_for_byte;
  };

  Period period;
  std::size_t hosts = 0;                // that have an agent
  bool is_kept = false;                 // `watch` was scraped in it
  std::vector<std::string> warnings{};  // that the database gave, so any of this may be partial
  std::map<Account, Judged> judged{};
  std::vector<Lost> lost{};
  std::vector<Clean> clean{};  // of the hosts that are named for a loss
  Period paces_of{};
  std::vector<Pace> paces{};
};

}  // namespace ringside::analysis
