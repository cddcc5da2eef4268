#include "plugin/map/writer.h"

#include <atomic>

#include "common/base/text.h"
#include "common/model/digest.h"
#include "plugin/base/interned_names.h"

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

void put_sample(const StoredMap& stored, std::uint64_t number, ringside_sample sample) {
  ringside_sample& slot = stored.layout().samples[number % stored.capacity.samples];
  sample.sequence = 0;
  publish(slot, sample);
  publish(slot.sequence, number + 1);
}

void put_summary(const StoredMap& stored, std::uint64_t number, ringside_summary summary) {
  ringside_summary& slot = stored.summaries().records[number % stored.capacity.summaries];
  summary.event.sequence = 0;
  publish(slot, summary);
  publish(slot.event.sequence, number + 1);
  publish(stored.summaries().written, number + 1);
}

}  // namespace

void MapWriter::add(StoredMap stored) {
  if (!stored.memory) return;
  maps_.push_back(std::move(stored));
  const StoredMap &first = maps_.front(), &added = maps_.back();
  for (std::size_t id = 0; id < named_.size(); ++id)
    if (std::exchange(named_[id], false)) write_name(id);
  for (std::uint64_t number = written_ - std::min<std::uint64_t>(written_, first.capacity.samples);
       number < written_; ++number)
    put_sample(added, number, first.layout().samples[number % first.capacity.samples]);
  publish(added.layout().header.samples_written, written_);
  const std::uint32_t held = first.capacity.summaries;
  for (std::uint64_t number = summarized_ - std::min<std::uint64_t>(summarized_, held); number < summarized_;
       ++number)
    put_summary(added, number, first.summaries().records[number % held]);
  summary_capacity_ = std::max(summary_capacity_, added.capacity.summaries);
  copy_text(added.environment().text, environment_);
  publish(added.ending().own, ending_);
  offset_of_digests_.reset();
  const auto replaced = std::ranges::find(maps_, added.file, &StoredMap::file);
  if (!added.file.empty() && &*replaced != &added) maps_.erase(replaced);
}

void MapWriter::write_environment(std::string_view text) {
  environment_ = text;
  for (const StoredMap& stored : maps_) copy_text(stored.environment().text, text);
}

std::string MapWriter::file() const {
  for (const StoredMap& stored : maps_)
    if (!stored.file.empty()) return stored.file;
  return "";
}

bool MapWriter::has_bpf_map() const { return std::ranges::any_of(maps_, &StoredMap::is_bpf); }

void MapWriter::write_name(std::uint8_t id) {
  if (id >= named_.size() || std::exchange(named_[id], true)) return;
  ringside_name name{};
  copy_text(name.text, text_of(Name{id}));
  for (const StoredMap& stored : maps_) stored.layout().names[id] = name;
}

void MapWriter::write_names_of(const ringside_sample& sample) {
  for (const std::uint8_t id :
       {sample.function, sample.datatype, sample.algorithm, sample.protocol, sample.nic, sample.call})
    write_name(id);
}

void MapWriter::append(ringside_sample sample) {
  if (!*this) return;
  write_names_of(sample);
  for (const StoredMap& stored : maps_) {
    put_sample(stored, written_, sample);
    publish(stored.layout().header.samples_written, written_ + 1);
  }
  ++written_;
}

void MapWriter::append(const ringside_summary& summary) {
  if (!*this) return;
  if (summary.event.kind != RINGSIDE_SUMMARY_READING) write_names_of(summary.event);
  for (const StoredMap& stored : maps_) put_summary(stored, summarized_, summary);
  ++summarized_;
}

void MapWriter::write_counters(std::span<const ringside_total> totals, const ringside_losses& losses,
                               const ringside_recorder& recorder, std::uint32_t weight) {
  const Nanos now = unix_now();
  for (const StoredMap& stored : maps_) {
    ringside_map& map = stored.layout();
    for (std::size_t kind = 0; kind < totals.size(); ++kind) publish(map.totals[kind], totals[kind]);
    publish(map.losses, losses);
    publish(map.recorder, recorder);
    std::atomic_ref(map.header.sample_weight).store(weight, std::memory_order_release);
    publish(map.header.heartbeat_unix_ns, now);
  }
}

void MapWriter::write_state(std::span<const ringside_communicator> communicators,
                            std::span<const ringside_sample> open, std::size_t open_count) {
  for (const StoredMap& stored : maps_) {
    ringside_state& state = stored.layout().state;
    publish(state.sequence, state_sequence_ + 1);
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
    publish(state.sequence, state_sequence_ + 2);
  }
  state_sequence_ += 2;
}

void MapWriter::write_digests(std::span<const ringside_digest> digests, std::size_t first_changed,
                              Nanos unix_offset) {
  // When the wall clock is set, all of them move, and so stay in order.
  if (!offset_of_digests_ || std::abs(unix_offset - *offset_of_digests_) > kMillisecond) {
    offset_of_digests_ = unix_offset;
    first_changed = 0;
  }
  for (const StoredMap& stored : maps_) {
    ringside_digests& table = stored.digests();
    publish(table.sequence, digests_sequence_ + 1);
    for (std::size_t at = first_changed; at < digests.size(); ++at) {
      write_name(digests[at].function);
      publish(table.records[at], later_by(*offset_of_digests_, digests[at]));
    }
    publish(table.count, std::uint64_t{digests.size()});
    publish(table.sequence, digests_sequence_ + 2);
  }
  digests_sequence_ += 2;
}

void MapWriter::write_ending(const ringside_own_ending& ending) {
  ending_ = ending;
  for (const StoredMap& stored : maps_) publish(stored.ending().own, ending);
}

void MapWriter::mark_exited() {
  for (const StoredMap& stored : maps_)
    std::atomic_ref(stored.layout().header.exited).store(1, std::memory_order_release);
}

}  // namespace ringside
