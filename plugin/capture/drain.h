// The collector's side of the rings.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <tuple>
#include <vector>

#include "plugin/capture/capture.h"

namespace ringside {

class Drain {
 public:
  explicit Drain(Capture& capture) : capture_(capture) {}

  // Hands over all that was written before the call, parents before children, and returns how much. A
  // backlog comes in slices of `slice` ticks, each followed by on_horizon(its end), so the consumer can
  // retire events as it would have done on time.
  template <typename OnRecord, typename OnHorizon>
  std::size_t run(Ticks slice, OnRecord on_record, OnHorizon on_horizon) {
    refresh();
    std::size_t count = 0;
    for (Ticks earliest = earliest_pending(); earliest != kNone; earliest = earliest_pending()) {
      for (unsigned stage = 0; stage < kStages; ++stage) {
        // Earlier stages get a lead, in case the cores' counters differ a little.
        const Ticks horizon = earliest + slice + (kStages - stage) * (slice / 64);
        for (std::size_t turn = 0; const auto next = next_reader(stage, turn, horizon); ++turn) {
          for (RingReader* reader = next->reader; !reader->empty(); reader->pop(), ++count) {
            const Record& record = reader->front(capture_.pool);
            if (record.ticks > next->until) break;
            on_record(record);
          }
        }
      }
      on_horizon(earliest + slice);
    }
    return count;
  }

  // The ids of the threads that had records of that stage in the last run.
  const std::vector<std::int32_t>& threads_in(Stage stage) const { return thread_ids_[stage]; }

 private:
  static constexpr Ticks kNone = std::numeric_limits<Ticks>::max();

  struct Turn {
    RingReader* reader;
    Ticks until;
  };

  // Several threads launch on one communicator, as PyTorch's main thread and autograd's do, and the GPU runs
  // their tasks in that order. Within the later stages the order among threads does not matter.
  std::optional<Turn> next_reader(unsigned stage, std::size_t turn, Ticks horizon) {
    const std::vector<RingReader*>& readers = pending_[stage];
    if (stage > kTaskStage || readers.size() == 1)
      return turn < readers.size() ? std::optional(Turn{readers[turn], horizon}) : std::nullopt;
    Turn first{nullptr, horizon};
    Ticks earliest = kNone;
    for (RingReader* reader : readers) {
      const Ticks ticks = reader->empty() ? kNone : reader->front(capture_.pool).ticks;
      first.until = std::min(first.until, std::max(earliest, ticks));
      if (ticks < earliest) std::tie(first.reader, earliest) = std::pair(reader, ticks);
    }
    return earliest <= horizon ? std::optional(first) : std::nullopt;
  }

  // Until it finds nothing new, or it could have one thread's task without another's earlier one.
  void refresh_readers(unsigned stage) {
    constexpr int kMostPasses = 3;
    std::vector<RingReader>& readers = readers_[stage];
    readers.resize(capture_.free_threads.high_water());
    bool has_news = true;
    for (int pass = 0; has_news && pass < (stage > kTaskStage ? 1 : kMostPasses); ++pass) {
      has_news = false;
      for (std::size_t thread = 0; thread < readers.size(); ++thread)
        has_news |= readers[thread].refresh(capture_.threads[thread].rings[stage]);
    }
  }

  // Last stage first: the parent of any record that we see was written before it, so we see that too.
  void refresh() {
    for (unsigned stage = kStages; stage-- > 0;) {
      refresh_readers(stage);
      std::vector<RingReader>& readers = readers_[stage];
      pending_[stage].clear();
      thread_ids_[stage].clear();
      for (std::size_t thread = 0; thread < readers.size(); ++thread) {
        if (readers[thread].empty()) continue;
        pending_[stage].push_back(&readers[thread]);
        thread_ids_[stage].push_back(capture_.threads[thread].thread_id.get());
      }
    }
  }

  Ticks earliest_pending() {
    Ticks earliest = kNone;
    for (std::vector<RingReader*>& readers : pending_) {
      std::erase_if(readers, [](const RingReader* reader) { return reader->empty(); });
      for (RingReader* reader : readers) earliest = std::min(earliest, reader->front(capture_.pool).ticks);
    }
    return earliest;
  }

  Capture& capture_;
  std::array<std::vector<RingReader>, kStages> readers_;
  std::array<std::vector<RingReader*>, kStages> pending_;
  std::array<std::vector<std::int32_t>, kStages> thread_ids_;
};

}  // namespace ringside
