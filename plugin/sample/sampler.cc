#include "plugin/sample/sampler.h"

#include <cmath>
#include <utility>

#include "plugin/base/interned_names.h"

namespace ringside {
namespace {

constexpr double kFullAllowance = 64;

}  // namespace

Sampler::Sampler(std::uint32_t weight, std::uint64_t seed) : state_(seed), allowance_(kFullAllowance) {
  set_weight(weight);
}

void Sampler::set_weight(std::uint32_t weight) {
  weight_ = weight;
  threshold_ = weight ? threshold_of(weight) : 0;
}

std::uint64_t Sampler::shared_hash(const Event& event, const Communicator& comm) {
  // A send and its receive agree on the two ranks and on the count between them.
  if (event.function == Name::kSend) return hash_words(comm.hash, event.rank, event.peer, event.seq);
  if (event.function == Name::kRecv) return hash_words(comm.hash, event.peer, event.rank, event.seq);
  // By its text, as ranks may learn new names in different orders.
  std::uint64_t function = 0;
  for (const unsigned char letter : text_of(event.function)) function = function * 131 + letter;
  return hash_words(comm.hash, function, event.seq, event.replay, 0);
}

// The allowance grows at the base rate, so slow events can at most double the number of samples. It is
// charged the expected cost, before the draw, which keeps every chance independent of its own outcome.
std::uint32_t Sampler::favour(Nanos duration, Nanos norm) {
  allowance_ = std::min(kFullAllowance, allowance_ + static_cast<double>(std::exchange(draws_, 0)) / weight_);
  const double slowness = static_cast<double>(duration) / static_cast<double>(kSlowRatio * norm);
  const double weight =
      std::clamp(std::ceil(weight_ / (slowness * slowness)), 1.0, static_cast<double>(weight_));
  const double cost = 1 / weight - 1.0 / weight_;
  // Half is kept for true stalls, which the merely slow would otherwise starve.
  if (allowance_ - cost < (weight > 1 ? kFullAllowance / 2 : 0)) return weight_;
  allowance_ -= cost;
  return static_cast<std::uint32_t>(weight);
}

}  // namespace ringside
