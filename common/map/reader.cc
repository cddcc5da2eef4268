#include "common/map/reader.h"

#include <sys/stat.h>

#include <array>
#include <atomic>
#include <thread>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/map/bpf.h"
#include "common/map/store.h"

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
    bpf::PinnedMap pinned = bpf::open_pinned(file.proc_path());
    bytes_ = pinned.bytes;
    mapping_ = map_shared(pinned.fd, bytes_, PROT_READ);
    pin_ = std::move(pinned.fd);
  } else {
    // A file is read, not mapped: its owner could shrink it under us.
    file_ = std::move(file);
    bytes_ = S_ISREG(status.st_mode) ? status.st_size : 0;
  }
  owner_ = status.st_uid;
  if (bytes_ < sizeof(ringside_map_header)) throw BadMap(BadMap::kCorrupt, "not a Ringside sample map");
  capacity_ = checked_header().sample_capacity;
  process_ = read_one<ringside_process>(offsetof(ringside_map, process));
  if (header().version > 1) find_summaries();
}

void MapReader::find_summaries() {
  const std::size_t at = summaries_offset(capacity_);
  if (bytes_ < at + offsetof(ringside_summaries, records)) throw BadMap(BadMap::kShrunk, "cut short");
  const auto capacity = read_one<std::uint64_t>(at + offsetof(ringside_summaries, capacity));
  if (capacity <= RINGSIDE_MAP_SUMMARIES) summary_capacity_ = capacity;  // the rest is of use without them
  checked_header();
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
  const std::size_t end = map_bytes({now.sample_capacity, summary_capacity_}, now.version);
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
  std::string bytes(map_bytes({capacity_, summary_capacity_}, checked_header().version), '\0');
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
  if (!exists && ending().observed.gone_unix_ns != 0) return Liveness::kDead;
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

std::string MapReader::environment() const {
  if (!has_summaries()) return "";
  return text_of(read_one<ringside_environment>(environment_offset(capacity_, summary_capacity_)).text);
}

template <typename Read>
bool MapReader::read_between_writes(std::size_t offset, int attempts, Read read) const {
  while (true) {
    const auto sequence = read_one<std::uint64_t>(offset);
    read();
    if (sequence % 2 == 0 && read_one<std::uint64_t>(offset) == sequence) return true;
    if (--attempts <= 0) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

MapReader::State MapReader::state(int attempts) const {
  constexpr std::size_t kAt = offsetof(ringside_map, state);
  struct Counts {
    std::uint32_t communicators, open;
  };
  State result;
  const bool is_whole = read_between_writes(kAt, attempts, [&] {
    const auto counts = read_one<Counts>(kAt + offsetof(ringside_state, communicator_count));
    result = {read_array<ringside_communicator>(
                  kAt + offsetof(ringside_state, communicators),
                  std::min<std::size_t>(counts.communicators, RINGSIDE_MAP_COMMUNICATORS)),
              read_array<ringside_sample>(kAt + offsetof(ringside_state, open),
                                          std::min<std::size_t>(counts.open, RINGSIDE_MAP_OPEN)),
              counts.communicators, counts.open};
  });
  result.torn = !is_whole;
  return result;
}

// Of a process that has stopped in mid-write, all but one are still good.
std::vector<ringside_digest> MapReader::digests() const {
  constexpr int kAttempts = 3;
  if (!has_summaries() || checked_header().version < 3) return {};
  const std::size_t at = digests_offset({capacity_, summary_capacity_});
  std::vector<ringside_digest> digests;
  read_between_writes(at, kAttempts, [&] {
    const auto count = read_one<std::uint64_t>(at + offsetof(ringside_digests, count));
    digests = read_array<ringside_digest>(at + offsetof(ringside_digests, records),
                                          std::min<std::uint64_t>(count, RINGSIDE_MAP_DIGESTS));
  });
  return digests;
}

std::size_t MapReader::place_of_ending() const {
  return has_summaries() && checked_header().version >= 4 ? ending_offset({capacity_, summary_capacity_}) : 0;
}

ringside_ending MapReader::ending() const {
  const std::size_t at = place_of_ending();
  return at > 0 ? read_one<ringside_ending>(at) : ringside_ending{};
}

void MapReader::write_observed_ending(const ringside_observed_ending& observed) const {
  if (place_of_ending() == 0 || ending().observed.gone_unix_ns != 0) return;
  const std::size_t at = place_of_ending() + offsetof(ringside_ending, observed);
  if (is_bpf()) {
    const Mapping memory = map_shared(pin_, bytes_, PROT_READ | PROT_WRITE);
    std::memcpy(static_cast<std::byte*>(memory.get()) + at, &observed, sizeof observed);
    return;
  }
  const Descriptor file = Descriptor::open(file_.proc_path(), O_WRONLY);
  if (!file.valid() || pwrite(file.get(), &observed, sizeof observed, static_cast<off_t>(at)) < 0)
    throw_error(errno, "cannot write it");
}

// A record of either kind begins with its `sequence`.
template <typename Record>
MapReader::Records<Record> MapReader::read_ring(Ring ring, std::uint64_t next) const {
  const auto written = read_one<std::uint64_t>(ring.written);
  if (written <= next) return {.next = next};
  const std::uint64_t first = std::max(next, written - std::min<std::uint64_t>(written, ring.capacity));
  const auto place_of = [&](std::uint64_t number) {
    return ring.slots + number % ring.capacity * sizeof(Record);
  };
  std::vector<Record> records(written - first);
  const std::size_t before_wrap =
      std::min<std::size_t>(records.size(), ring.capacity - first % ring.capacity);
  read(place_of(first), records.data(), before_wrap * sizeof(Record));
  read(place_of(0), records.data() + before_wrap, (records.size() - before_wrap) * sizeof(Record));

  // Meanwhile the writer may have replaced the oldest, and be at work on the one after them.
  const std::uint64_t written_after = std::max(written, read_one<std::uint64_t>(ring.written));
  std::erase_if(records, [&](const Record& record) {
    const std::uint64_t own = first + (&record - records.data()), age = written_after - own;
    return reinterpret_cast<const ringside_sample&>(record).sequence != own + 1 || age > ring.capacity ||
           (age == ring.capacity && read_one<std::uint64_t>(place_of(own)) != own + 1);
  });
  const std::uint64_t overwritten = written - next - records.size();
  return {std::move(records), overwritten, written};
}

MapReader::Batch MapReader::new_samples() {
  auto [samples, overwritten, next] = read_ring<ringside_sample>(
      {offsetof(ringside_map_header, samples_written), offsetof(ringside_map, samples), capacity_},
      next_sample_);
  next_sample_ = next;
  return {std::move(samples), overwritten};
}

MapReader::Records<ringside_summary> MapReader::summaries_from(std::uint64_t number) const {
  if (!has_summaries()) return {};
  const std::size_t at = summaries_offset(capacity_);
  return read_ring<ringside_summary>({at, at + offsetof(ringside_summaries, records), summary_capacity_},
                                     number);
}

}  // namespace ringside
