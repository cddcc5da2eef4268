#include "common/model/reading.h"

#include <bit>
#include <cstddef>

#include "common/base/text.h"
#include "common/model/limits.h"

namespace ringside {

static_assert(offsetof(ringside_reading, kind) == offsetof(ringside_sample, kind));

ringside_summary summary_of(const Reading& reading, Nanos unix_offset) {
  ringside_reading stored{.start_unix_ns = reading.start + unix_offset,
                          .duration_ns = static_cast<std::uint64_t>(reading.end - reading.start),
                          .amount = reading.amount,
                          .user = reading.user,
                          .count = reading.count,
                          .measure = static_cast<std::uint8_t>(reading.measure),
                          .kind = RINGSIDE_SUMMARY_READING};
  copy_text(stored.name, reading.name);
  return std::bit_cast<ringside_summary>(stored);
}

Reading reading_of(const ringside_summary& summary) {
  const auto stored = std::bit_cast<ringside_reading>(summary);
  return {Measure{stored.measure},
          text_of(stored.name),
          checked_time(stored.start_unix_ns),
          time_after(stored.start_unix_ns, checked_duration(stored.duration_ns)),
          stored.amount,
          stored.count,
          stored.user};
}

}  // namespace ringside
