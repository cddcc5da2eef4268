#include "map/writer.h"

#include <atomic>

#include "base/text.h"
#include "model/names.h"

namespace ringside {
namespace {

// Word by word, in order, and each a release: a reader that sees one word sees all that went before it.
template <typename T>
void publish(T& target, const T& value) {
  static_assert(sizeof(T) % 8 == 0 && alignof(T) == 8);
  for (std::size_t at = 0; at < sizeof(T); at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, reinterpret_cast<const std::byte*>(&value) + at, 8);
    std::atomic_ref(reinterpret_cast<std::uint64_t*>(&target)[at / 8]).store(word, std::memory_order_release);
  }
}

}  // namespace

void MapWriter::write_name(std::uint8_t id) {
  if (id >= named_.size() || std::exchange(named_[id], true)) return;
  copy_text(map().names[id].text, text_of(Name{id}));
}

void MapWriter::write_names_of(const ringside_sample& sample) {
  for (const std::uint8_t id : {sample.function, sample.datatype, sample.algorithm, sample.protocol})
    write_name(id);
}

void MapWriter::append(ringside_sample sample) {
  if (!*this) return;
  write_names_of(sample);
  ringside_sample& slot = map().samples[written_ % stored_.capacity];
  sample.sequence = 0;
  publish(slot, sample);
  publish(slot.sequence, ++written_);
  publish(map().header.samples_written, written_);
}

void MapWriter::write_counters(std::span<const ringside_total> totals, const ringside_losses& losses) {
  if (!*this) return;
  for (std::size_t kind = 0; kind < totals.size(); ++kind) publish(map().totals[kind], totals[kind]);
  publish(map().losses, losses);
  publish(map().header.heartbeat_unix_ns, unix_now());
}

void MapWriter::write_state(std::span<const ringside_communicator> communicators,
                            std::span<const ringside_sample> open, std::size_t open_count) {
  if (!*this) return;
  ringside_state& state = map().state;
  publish(state.sequence, ++state_sequence_);
  std::atomic_ref(state.communicator_count).store(communicators.size(), std::memory_order_release);
  std::atomic_ref(state.open_count).store(open_count, std::memory_order_release);
  for (std::size_t i = 0; i < std::min(communicators.size(), std::size(state.communicators)); ++i) {
    write_name(communicators[i].last_enqueued.function);
    write_name(communicators[i].last_finished.function);
    publish(state.communicators[i], communicators[i]);
  }
  for (std::size_t i = 0; i < std::min(open.size(), std::size(state.open)); ++i) {
    write_names_of(open[i]);
    publish(state.open[i], open[i]);
  }
  publish(state.sequence, ++state_sequence_);
}

void MapWriter::mark_exited() {
  if (*this) std::atomic_ref(map().header.exited).store(1, std::memory_order_release);
}

}  // namespace ringside
