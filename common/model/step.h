// What a proxy step adds to its operation's event. Most steps are only counted, and never become events.
#pragma once

#include "common/model/event.h"

namespace ringside {

struct Step {
  Nanos start, end;
  Nanos early, middle, late;  // its waits, in the order of waits_of_step()
  std::uint64_t bytes;
  std::int32_t index;
  Nanos pause, overlap;  // as in TransferFacts

  // `op` is the event of its operation, or of the step itself.
  [[gnu::always_inline]] Event event(const Event& op) const {
    Event whole = op;
    whole.kind = Kind::kProxyStep;
    whole.start = start;
    whole.end = end;
    whole.bytes = bytes;
    whole.waits = op.has(flag::kSend) ? std::array<Nanos, 4>{early, middle, late, 0}
                                      : std::array<Nanos, 4>{late, 0, early, middle};
    whole.transfer.step = index;
    whole.transfer.pause = static_cast<float>(pause);
    whole.transfer.overlap = static_cast<float>(overlap);
    return whole;
  }

  static Step of(const Event& step) {
    const auto [first, second, third] = waits_of_step(step.has(flag::kSend));
    return {step.start,
            step.end,
            step.waits[first],
            step.waits[second],
            step.waits[third],
            step.bytes,
            step.transfer.step,
            static_cast<Nanos>(step.transfer.pause),
            static_cast<Nanos>(step.transfer.overlap)};
  }
};

}  // namespace ringside
