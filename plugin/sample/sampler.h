// Decides which events are kept, and with what weight. See docs/samples.md.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "common/base/hash.h"
#include "common/model/event.h"

namespace ringside {

class Sampler {
 public:
  // Keeps one event in `weight`; none if that is 0.
  Sampler(std::uint32_t weight, std::uint64_t seed);

  // The collectives kept at a weight are also kept at every lower one.
  void set_weight(std::uint32_t weight);
  std::uint32_t weight() const { return weight_; }

  // One over the chance that this event had of being kept, or 0 if it was not.
  std::uint32_t draw(const Event& event, const Communicator& comm) {
    if (weight_ == 0) return 0;
    if (is_task(event.kind) || event.kind == Kind::kKernel)
      return shared_hash(event, comm) <= threshold_ ? weight_ : 0;
    return draw_at(weight_for(event));
  }
  // The same for a proxy step.
  [[gnu::always_inline]] std::uint32_t draw_step(bool sends, std::uint64_t bytes, Nanos duration) {
    return weight_ == 0 ? 0 : draw_at(weight_by_norm(norms_[0][sends], bytes, duration));
  }

 private:
  static constexpr Nanos kSlowRatio = 4;
  static constexpr std::size_t kSizeClasses = 33;
  using Norms = std::array<Nanos, kSizeClasses>;

  static std::uint64_t threshold_of(std::uint32_t weight) { return ~std::uint64_t{0} / weight; }
  // Equal on every rank that takes part.
  static std::uint64_t shared_hash(const Event& event, const Communicator& comm);

  [[gnu::always_inline]] std::uint32_t draw_at(std::uint32_t weight) {
    const std::uint64_t random = mix(state_ += kGoldenRatio);
    return random <= (weight == weight_ ? threshold_ : threshold_of(weight)) ? weight : 0;
  }

  std::uint32_t weight_for(const Event& event) {
    if (event.has(flag::kFailed)) [[unlikely]]
      return favour(kForever, 1);
    // An inject would drag the norm of its size to nothing.
    if (event.kind == Kind::kFabric && event.source == Source::kEnqueueOnly) [[unlikely]]
      return ++draws_, weight_;
    return weight_by_norm(
        norms_[event.kind == Kind::kFabric ? 2 : event.kind == Kind::kProxyOp][event.has(flag::kSend)],
        event.bytes, event.duration());
  }
  [[gnu::always_inline]] std::uint32_t weight_by_norm(Norms& norms, std::uint64_t bytes, Nanos duration) {
    Nanos& norm = norms[(std::bit_width(bytes) + 1) / 2];
    duration = std::max<Nanos>(duration, 1);
    const Nanos before = norm == 0 ? duration : norm;
    // A stall moves the norm no more than a slightly slow event does.
    norm = before + ((std::min(duration, kSlowRatio * before) - before + 63) >> 6);
    ++draws_;
    return duration > kSlowRatio * before ? favour(duration, before) : weight_;
  }
  std::uint32_t favour(Nanos duration, Nanos norm);

  std::uint32_t weight_ = 0;
  std::uint64_t threshold_ = 0;
  std::uint64_t state_;
  std::array<std::array<Norms, 2>, 3> norms_{};
  double allowance_;         // of extra samples for slow events
  std::uint64_t draws_ = 0;  // since the allowance was topped up
};

}  // namespace ringside
