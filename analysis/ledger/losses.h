// What a verdict adds to the fleet's ledger, for one stretch of its time.
#pragma once

#include "analysis/report/report.h"

namespace ringside::analysis {

// What is named for a loss. With nothing in it, no part is.
struct Part {
  std::string host{};       // the machine
  std::string peer_host{};  // at the far end of one link
  std::optional<Gpu> gpu{};
  std::string nic{}, shared_switch{};

  bool is_named() const { return !host.empty() || !shared_switch.empty(); }
  auto operator<=>(const Part&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Blame {
  std::string kind;
  Part part;
  int rank;              // -1 if none is named
  bool is_against_part;  // and not only found there, as a checkpoint or a Python exception is
  auto operator<=>(const Blame&) const = default;  // NOLINT(modernize-use-nullptr)
};
Blame blame_of(const Finding& finding);

// Any job stands still for a moment.
constexpr Nanos kLeastHang = 15 * kSecond;

// In GPU-seconds.
struct Losses {
  struct Loss {
    Blame blame;
    double lost;
    Nanos until;
  };

  Period period;  // of the stretch, in which the job ran
  std::size_t gpus;
  double judged;
  std::vector<Loss> losses{};
  std::vector<UsedHost> clean_hosts{};  // no part was blamed, and a fault of these would have shown
};
// None if the job has no record of that time. Stretches that adjoin share nothing.
std::optional<Losses> losses_in(Period stretch, const JobReport& job);

}  // namespace ringside::analysis
