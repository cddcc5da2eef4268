#include "map/reader.h"

#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "map/libbpf.h"

namespace ringside {
namespace {

// How long a process whose pid we cannot check may go without a heartbeat.
constexpr Nanos kSilence = 10 * kSecond;

}  // namespace

std::vector<std::string> list_maps(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error))
    if (entry.path().filename().string().starts_with(kMapPrefix)) paths.push_back(entry.path());
  if (error && error != std::errc::no_such_file_or_directory)
    throw std::system_error(error, "cannot list it");
  std::ranges::sort(paths);
  return paths;
}

MapReader::MapReader(const std::string& path) {
  if (bpf::is_on_bpffs(path)) {
    const bpf::PinnedMap pinned = bpf::open_pinned(path);
    bytes_ = pinned.bytes;
    mapping_ = map_shared(pinned.fd, bytes_, PROT_READ);
  } else {
    // A file is read, not mapped: its owner could shrink it under us.
    file_ = Descriptor::open(path, O_RDONLY | O_NONBLOCK);
    struct stat status {};
    if (!file_.valid() || fstat(file_.get(), &status) != 0) throw_error(errno, "cannot open it");
    bytes_ = S_ISREG(status.st_mode) ? status.st_size : 0;
  }
  const ringside_map_header first = bytes_ >= sizeof first ? header() : ringside_map_header{};
  if ((first.magic & 0xffff) == 0x8b1f)
    throw std::runtime_error("compressed with gzip; run gunzip on it first");
  if (first.magic != RINGSIDE_MAP_MAGIC || first.version == 0)
    throw std::runtime_error("not a Ringside sample map");
  if (first.version > RINGSIDE_MAP_VERSION)
    throw std::runtime_error("written by a newer Ringside (map version " + std::to_string(first.version) +
                             ")");
  capacity_ = first.sample_capacity;
  if (capacity_ == 0 || capacity_ > RINGSIDE_MAP_SAMPLES) throw std::runtime_error("its header is damaged");
  if (bytes_ < offsetof(ringside_map, samples) + capacity_ * sizeof(ringside_sample))
    throw std::runtime_error("cut short");
  process_ = read_one<ringside_process>(offsetof(ringside_map, process));
}

void MapReader::read(std::size_t offset, void* target, std::size_t bytes) const {
  if (mapping_) {
    auto* words = static_cast<std::uint64_t*>(mapping_.get()) + offset / 8;
    for (std::size_t i = 0; i < bytes / 8; ++i) {
      const std::uint64_t word = std::atomic_ref(words[i]).load(std::memory_order_acquire);
      std::memcpy(static_cast<std::byte*>(target) + i * 8, &word, 8);
    }
  } else if (pread(file_.get(), target, bytes, static_cast<off_t>(offset)) != static_cast<ssize_t>(bytes)) {
    throw std::runtime_error("cut short");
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
  return read_array<T>(offset, 1).front();
}

ringside_map_header MapReader::header() const { return read_one<ringside_map_header>(0); }

Liveness MapReader::liveness() const {
  const ringside_map_header now = header();
  if (now.exited) return Liveness::kExited;
  const bool beating = now.heartbeat_unix_ns > unix_now() - kSilence;
  return is_running(process_).value_or(beating) ? Liveness::kRunning : Liveness::kDead;
}

std::vector<ringside_total> MapReader::totals() const {
  return read_array<ringside_total>(offsetof(ringside_map, totals), RINGSIDE_MAP_KINDS);
}

ringside_losses MapReader::losses() const {
  return read_one<ringside_losses>(offsetof(ringside_map, losses));
}

std::vector<std::string> MapReader::names() const {
  std::vector<std::string> names;
  for (const ringside_name& name :
       read_array<ringside_name>(offsetof(ringside_map, names), RINGSIDE_MAP_NAMES))
    names.push_back(text_of(name.text));
  names.resize(256);
  return names;
}

MapReader::State MapReader::state() const {
  constexpr std::size_t kAt = offsetof(ringside_map, state);
  State result;
  for (int attempt = 0; attempt < 20; ++attempt) {
    const auto before = read_one<std::uint64_t>(kAt);
    const std::vector<ringside_state> copy = read_array<ringside_state>(kAt, 1);
    const ringside_state& state = copy.front();
    const auto some = [](const auto& array, std::size_t count) {
      return std::vector(array, array + std::min(count, std::size(array)));
    };
    result = {some(state.communicators, state.communicator_count), some(state.open, state.open_count),
              state.communicator_count, state.open_count,
              before % 2 == 1 || read_one<std::uint64_t>(kAt) != before};
    if (!result.torn) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return result;
}

MapReader::Batch MapReader::new_samples() {
  const std::uint64_t written = header().samples_written;
  Batch batch;
  if (written <= next_sample_) return batch;
  std::uint64_t number = std::max(next_sample_, written - std::min<std::uint64_t>(written, capacity_));
  while (number < written) {
    const std::size_t slot = number % capacity_;
    const std::size_t count = std::min<std::uint64_t>(written - number, capacity_ - slot);
    const std::size_t at = offsetof(ringside_map, samples) + slot * sizeof(ringside_sample);
    const auto copies = read_array<ringside_sample>(at, count);
    const auto again = read_array<ringside_sample>(at, count);
    for (std::size_t i = 0; i < count; ++i, ++number)
      if (again[i].sequence == number + 1) batch.samples.push_back(copies[i]);
  }
  batch.overwritten = written - next_sample_ - batch.samples.size();
  next_sample_ = written;
  return batch;
}

}  // namespace ringside
