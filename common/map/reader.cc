#include "common/map/reader.h"

#include <sys/stat.h>

#include <array>
#include <atomic>
#include <thread>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/map/libbpf.h"

namespace ringside {
namespace {

// How long a process whose pid we cannot check may go without a heartbeat.
constexpr Nanos kSilence = 10 * kSecond;
// It beats at least eight times a second.
constexpr Nanos kMissedHeartbeats = 3 * kSecond;

// A pin cannot be opened as a file can, and no pipe must hold us up.
int flags_to_open(bool is_pin) { return is_pin ? O_PATH : O_RDONLY | O_NONBLOCK | O_NOCTTY; }

Descriptor open_named_map(const std::string& path) {
  Descriptor file = Descriptor::open(path, flags_to_open(bpf::is_on_bpffs(path)));
  if (!file.valid()) throw_error(errno, "cannot open it");
  return file;
}

}  // namespace

std::string_view text_of(Liveness liveness) {
  constexpr std::array<std::string_view, 5> kTexts{"running", "frozen", "silent", "exited", "dead"};
  return kTexts[static_cast<std::size_t>(liveness)];
}

MapReader::MapReader(const std::string& path) : MapReader(open_named_map(path)) {}

MapReader::MapReader(const Folder& folder, const std::string& name)
    : MapReader(folder.open(name, flags_to_open(bpf::is_on_bpffs(folder.descriptor())))) {}

MapReader::MapReader(Descriptor file) {
  const struct stat status = status_of(file);
  if (bpf::is_on_bpffs(file)) {
    const bpf::PinnedMap pinned = bpf::open_pinned(file.proc_path());
    bytes_ = pinned.bytes;
    mapping_ = map_shared(pinned.fd, bytes_, PROT_READ);
  } else {
    // A file is read, not mapped: its owner could shrink it under us.
    file_ = std::move(file);
    bytes_ = S_ISREG(status.st_mode) ? status.st_size : 0;
  }
  owner_ = status.st_uid;
  if (bytes_ < sizeof(ringside_map_header)) throw BadMap(BadMap::kCorrupt, "not a Ringside sample map");
  capacity_ = checked_header().sample_capacity;
  process_ = read_one<ringside_process>(offsetof(ringside_map, process));
}

ringside_map_header MapReader::checked_header() const {
  const ringside_map_header now = header();
  if ((now.magic & 0xffff) == 0x8b1f)
    throw BadMap(BadMap::kCorrupt, "compressed with gzip; run gunzip on it first");
  if (now.magic != RINGSIDE_MAP_MAGIC || now.version == 0)
    throw BadMap(BadMap::kCorrupt, "not a Ringside sample map");
  if (now.version > RINGSIDE_MAP_VERSION)
    throw BadMap(BadMap::kNewer,
                 "written by a newer Ringside (map version " + std::to_string(now.version) + ")");
  if (now.sample_capacity == 0 || now.sample_capacity > RINGSIDE_MAP_SAMPLES ||
      (capacity_ != 0 && now.sample_capacity != capacity_))
    throw BadMap(BadMap::kCorrupt, "its header is damaged");
  const std::size_t end = offsetof(ringside_map, samples) + now.sample_capacity * sizeof(ringside_sample);
  if (bytes_ < end) throw BadMap(BadMap::kShrunk, "cut short");
  read_one<std::uint64_t>(end - sizeof(std::uint64_t));  // a file may have shrunk since
  return now;
}

void MapReader::read(std::size_t offset, void* target, std::size_t bytes) const {
  if (mapping_) {
    auto* words = static_cast<std::uint64_t*>(mapping_.get()) + offset / 8;
    for (std::size_t i = 0; i < bytes / 8; ++i) {
      const std::uint64_t word = std::atomic_ref(words[i]).load(std::memory_order_acquire);
      std::memcpy(static_cast<std::byte*>(target) + i * 8, &word, 8);
    }
  } else if (bytes > 0 &&
             pread(file_.get(), target, bytes, static_cast<off_t>(offset)) != static_cast<ssize_t>(bytes)) {
    throw BadMap(BadMap::kShrunk, "cut short");
  }
}

std::string MapReader::contents() const {
  std::string bytes(offsetof(ringside_map, samples) + capacity_ * sizeof(ringside_sample), '\0');
  read(0, bytes.data(), bytes.size());
  return bytes;
}

template <typename T>
std::vector<T> MapReader::read_array(std::size_t offset, std::size_t count) const {
  static_assert(sizeof(T) % 8 == 0);
  std::vector<T> values(count);
  read(offset, values.data(), count * sizeof(T));
  return values;
}

template <typename T>
T MapReader::read_one(std::size_t offset) const {
  static_assert(sizeof(T) % 8 == 0);
  T value{};
  read(offset, &value, sizeof value);
  return value;
}

ringside_map_header MapReader::header() const { return read_one<ringside_map_header>(0); }

Liveness MapReader::liveness() const {
  const ringside_map_header now = header();
  if (now.exited) return Liveness::kExited;
  const auto is_beating = [&](Nanos within) { return now.heartbeat_unix_ns > unix_now() - within; };
  const std::optional<bool> exists = is_running(process_);
  if (!exists) return is_beating(kSilence) ? Liveness::kRunning : Liveness::kDead;
  if (!*exists) return Liveness::kDead;
  if (is_stopped(process_)) return Liveness::kFrozen;
  return is_beating(kMissedHeartbeats) ? Liveness::kRunning : Liveness::kSilent;
}

std::vector<ringside_total> MapReader::totals() const {
  return read_array<ringside_total>(offsetof(ringside_map, totals), RINGSIDE_MAP_KINDS);
}

ringside_losses MapReader::losses() const {
  return read_one<ringside_losses>(offsetof(ringside_map, losses));
}

ringside_recorder MapReader::recorder() const {
  return read_one<ringside_recorder>(offsetof(ringside_map, recorder));
}

NameTable MapReader::names() const {
  constexpr auto kKnown = static_cast<std::size_t>(Name::kFirstLearned);
  std::vector<std::string> learned;
  for (const ringside_name& name : read_array<ringside_name>(
           offsetof(ringside_map, names) + kKnown * sizeof(ringside_name), RINGSIDE_MAP_NAMES - kKnown))
    learned.push_back(text_of(name.text));
  return NameTable(std::move(learned));
}

MapReader::State MapReader::state(int attempts) const {
  constexpr std::size_t kAt = offsetof(ringside_map, state);
  struct Head {
    std::uint64_t sequence;
    std::uint32_t communicator_count, open_count;
  };
  static_assert(sizeof(Head) == offsetof(ringside_state, communicators));
  while (true) {
    const auto head = read_one<Head>(kAt);
    State result{
        read_array<ringside_communicator>(
            kAt + sizeof head, std::min<std::size_t>(head.communicator_count, RINGSIDE_MAP_COMMUNICATORS)),
        read_array<ringside_sample>(kAt + offsetof(ringside_state, open),
                                    std::min<std::size_t>(head.open_count, RINGSIDE_MAP_OPEN)),
        head.communicator_count, head.open_count};
    result.torn = head.sequence % 2 == 1 || read_one<std::uint64_t>(kAt) != head.sequence;
    if (!result.torn || --attempts <= 0) return result;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

MapReader::Batch MapReader::new_samples() {
  const std::uint64_t written = header().samples_written;
  if (written <= next_sample_) return {};
  const std::uint64_t first = std::max(next_sample_, written - std::min<std::uint64_t>(written, capacity_));
  const auto place_of = [this](std::uint64_t number) {
    return offsetof(ringside_map, samples) + number % capacity_ * sizeof(ringside_sample);
  };
  std::vector<ringside_sample> samples(written - first);
  const std::size_t before_wrap = std::min<std::size_t>(samples.size(), capacity_ - first % capacity_);
  read(place_of(first), samples.data(), before_wrap * sizeof(ringside_sample));
  read(place_of(0), samples.data() + before_wrap, (samples.size() - before_wrap) * sizeof(ringside_sample));

  // Meanwhile the writer may have replaced the oldest, and be at work on the one after them.
  const std::uint64_t written_after = std::max(written, header().samples_written);
  std::erase_if(samples, [&](const ringside_sample& sample) {
    const std::uint64_t own = first + (&sample - samples.data()), age = written_after - own;
    return sample.sequence != own + 1 || age > capacity_ ||
           (age == capacity_ && read_one<std::uint64_t>(place_of(own)) != own + 1);
  });
  const std::uint64_t overwritten = written - std::exchange(next_sample_, written) - samples.size();
  return {std::move(samples), overwritten};
}

}  // namespace ringside
