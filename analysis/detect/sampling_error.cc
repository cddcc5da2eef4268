#include "analysis/detect/sampling_error.h"

#include <cmath>
#include <map>

#include "analysis/detect/thresholds.h"
#include "analysis/job/lateness.h"

namespace ringside::analysis {
namespace {

// Of one series' weighted sum.
class Scatter {
 public:
  void add(const Op& op, double nanoseconds) {
    const double weighted = nanoseconds * op.shape->weight;
    ++count_;
    sum_ += weighted;
    squares_ += weighted * weighted;
    is_counted_ = op.shape->is_counted;
    if (op.shape->weight > 1) unseen_share_ = 1 - 1.0 / op.shape->weight;
  }
  // Where the number of operations is known, only their mean is in doubt.
  double variance() const {
    const bool of_mean = is_counted_ && count_ > 1;
    return unseen_share_ *
           (of_mean ? std::max(count_ * squares_ - sum_ * sum_, 0.0) / (count_ - 1) : squares_);
  }

 private:
  double count_ = 0, sum_ = 0, squares_ = 0, unseen_share_ = 0;
  bool is_counted_ = false;
};

}  // namespace

std::unordered_map<const Rank*, double> margins_of_error(const Job& job) {
  std::unordered_map<const Rank*, double> variances;
  for (const Comm& comm : job.comms) {
    // Where all ranks keep the same operations, only their differences count.
    const auto is_shared = [&](const Op& op) {
      return comm.members.size() == job.ranks.size() && !op.shape->is_p2p() && op.shape->arrival_known;
    };
    std::map<std::tuple<const CommMember*, Name, int>, Scatter> series;
    const auto add = [&](const CommMember* member, const Op& op, double nanoseconds) {
      series[{member, op.key().function, op.key().peer}].add(op, nanoseconds);
    };
    for (const CommMember* member : comm.members)
      for (const Op& op : member->ops)
        if (!is_shared(op)) add(member, op, op.blocked);
    // In a job's only communicator those differences are the lateness, which has its own test of chance.
    if (job.comms.size() > 1)
      for_each_lateness(comm, [&](const Lateness& lateness) {
        if (is_shared(*lateness.rank_op.op))
          add(lateness.rank_op.member, *lateness.rank_op.op, lateness.late);
      });
    for (const auto& [key, scatter] : series) variances[std::get<0>(key)->owner] += scatter.variance();
  }
  const double errors =
      threshold::kSpareErrors + std::sqrt(2 * std::log(static_cast<double>(job.ranks.size())));
  std::unordered_map<const Rank*, double> margins;
  for (const auto& [rank, variance] : variances) margins[rank] = errors * std::sqrt(variance);
  return margins;
}

}  // namespace ringside::analysis
