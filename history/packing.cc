#include "history/packing.h"

#include <zstd.h>

#include "common/base/text.h"
#include "common/model/digest.h"
#include "common/model/summary.h"

namespace ringside::history {
namespace {

constexpr std::size_t kMostCoveredPeriods = 1 << 16,
                      kFirstLearnedName = static_cast<std::size_t>(Name::kFirstLearned);

constexpr std::uint8_t kHasSummaries = 1, kIsCutOff = 2, kHasDigests = 4, kHasEnding = 8;

// Its arrays follow, in the order of their counts.
struct SnapshotHead {
  ringside_process process;
  std::int64_t heartbeat;
  std::uint64_t dropped;
  std::uint32_t user;
  std::uint8_t liveness, flags;
  std::uint16_t environment;
  std::uint32_t names, communicators, open, covered;
};
static_assert(std::has_unique_object_representations_v<SnapshotHead>);

constexpr std::size_t kLargestState = sizeof(SnapshotHead) + RINGSIDE_MAP_NAMES * sizeof(ringside_name) +
                                      sizeof(ringside_state) + sizeof(ringside_environment) +
                                      sizeof(ringside_digests) + sizeof(ringside_ending) +
                                      kMostCoveredPeriods * sizeof(analysis::Period);

[[noreturn]] void throw_damaged() { throw std::runtime_error("its records are damaged, or too many"); }

std::string compressed(std::string_view bytes) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  const std::size_t size =
      ZSTD_compress2(context.get(), packed.data(), packed.size(), bytes.data(), bytes.size());
  if (ZSTD_isError(size)) throw std::runtime_error(ZSTD_getErrorName(size));
  return packed.substr(0, size);
}

std::string decompressed(std::string_view packed, std::size_t most_bytes) {
  const auto size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (size > most_bytes) throw_damaged();
  std::string bytes(size, '\0');
  if (ZSTD_decompress(bytes.data(), bytes.size(), packed.data(), packed.size()) != size) throw_damaged();
  return bytes;
}

template <typename T>
void put_array(const std::vector<T>& values, std::string& bytes) {
  if (!values.empty()) bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

template <typename T>
std::vector<T> take_array(std::size_t count, std::size_t most, std::string_view& bytes) {
  if (count > most || count * sizeof(T) > bytes.size()) throw_damaged();
  std::vector<T> values(count);
  if (count > 0) std::memcpy(values.data(), bytes.data(), count * sizeof(T));
  bytes.remove_prefix(count * sizeof(T));
  return values;
}

// Calls visit(a word of a record, the place of its first byte among the planes, the same word of the one
// before), a few records at a time, so that they stay in the cache.
template <typename Record, typename Visit>
void for_each_word(std::vector<Record>& records, Visit visit) {
  constexpr std::size_t kTogether = 128, kWords = sizeof(Record) / 8;
  const std::size_t count = records.size();
  auto* bytes = reinterpret_cast<char*>(records.data());
  std::array<std::uint64_t, kWords> before{};
  for (std::size_t first = 0; first < count; first += kTogether)
    for (std::size_t word = 0; word < kWords; ++word)
      for (std::size_t index = first; index < std::min(first + kTogether, count); ++index)
        visit(bytes + index * sizeof(Record) + word * 8, word * 8 * count + index, before[word]);
}

// Each byte of the differences between the records has a plane, mostly of zeros.
template <typename Record>
void put_planes(std::vector<Record> records, std::string& bytes) {
  const std::size_t start = bytes.size(), count = records.size();
  bytes.resize(start + count * sizeof(Record));
  char* const planes = bytes.data() + start;
  for_each_word(records, [=](const char* source, std::size_t place, std::uint64_t& before) {
    std::uint64_t word = 0;
    std::memcpy(&word, source, 8);
    const std::uint64_t difference = word - std::exchange(before, word);
    const std::uint64_t zigzag = difference << 1 ^ -(difference >> 63);
    for (unsigned byte = 0; byte < 8; ++byte)
      planes[place + byte * count] = static_cast<char>(zigzag >> 8 * byte);
  });
}

template <typename Record>
std::vector<Record> take_planes(std::size_t count, std::size_t most, std::string_view& bytes) {
  if (count > most || count * sizeof(Record) > bytes.size()) throw_damaged();
  std::vector<Record> records(count);
  const auto* planes = reinterpret_cast<const std::uint8_t*>(bytes.data());
  for_each_word(records, [=](char* target, std::size_t place, std::uint64_t& before) {
    std::uint64_t zigzag = 0;
    for (unsigned byte = 0; byte < 8; ++byte)
      zigzag |= std::uint64_t{planes[place + byte * count]} << 8 * byte;
    before += zigzag >> 1 ^ -(zigzag & 1);
    std::memcpy(target, &before, 8);
  });
  bytes.remove_prefix(count * sizeof(Record));
  return records;
}

// Like summaries come together.
void put_summaries(std::vector<ringside_summary> summaries, std::string& bytes) {
  std::ranges::sort(summaries, {}, [](const ringside_summary& summary) {
    const ringside_sample& event = summary.event;
    return std::tuple(event.kind, event.comm, event.flags, event.peer, event.channel, event.start_unix_ns);
  });
  for (ringside_summary& summary : summaries) summary.event.sequence = 0;
  put_planes(std::move(summaries), bytes);
}

std::vector<ringside_summary> summaries_in(std::string_view planes, std::size_t most) {
  if (planes.size() % sizeof(ringside_summary) != 0) throw_damaged();
  return take_planes<ringside_summary>(planes.size() / sizeof(ringside_summary), most, planes);
}

}  // namespace

std::string pack_summaries(std::vector<ringside_summary> summaries) {
  std::string bytes;
  put_summaries(std::move(summaries), bytes);
  return compressed(bytes);
}

std::vector<ringside_summary> unpack_summaries(std::string_view packed, std::size_t most_summaries) {
  return summaries_in(decompressed(packed, most_summaries * sizeof(ringside_summary)), most_summaries);
}

std::string pack_snapshot(analysis::Snapshot snapshot) {
  std::vector<ringside_name> names(RINGSIDE_MAP_NAMES - kFirstLearnedName);
  for (std::size_t index = 0; index < names.size(); ++index)
    copy_text(names[index].text, snapshot.names[static_cast<std::uint8_t>(kFirstLearnedName + index)]);
  while (!names.empty() && names.back().text[0] == '\0') names.pop_back();
  const auto count_of = [](const auto& values) { return static_cast<std::uint32_t>(values.size()); };
  const ringside_ending no_ending{};
  const bool has_ending = std::memcmp(&snapshot.ending, &no_ending, sizeof no_ending) != 0;
  const SnapshotHead head{.process = snapshot.process,
                          .heartbeat = snapshot.heartbeat,
                          .dropped = snapshot.dropped,
                          .user = snapshot.user,
                          .liveness = static_cast<std::uint8_t>(snapshot.liveness),
                          .flags = static_cast<std::uint8_t>((snapshot.has_summaries ? kHasSummaries : 0) |
                                                             (snapshot.is_cut_off ? kIsCutOff : 0) |
                                                             (snapshot.digests.empty() ? 0 : kHasDigests) |
                                                             (has_ending ? kHasEnding : 0)),
                          .environment = static_cast<std::uint16_t>(snapshot.environment.size()),
                          .names = count_of(names),
                          .communicators = count_of(snapshot.state.communicators),
                          .open = count_of(snapshot.state.open),
                          .covered = count_of(snapshot.covered)};
  std::string bytes;
  put_array(std::vector{head}, bytes);
  bytes += snapshot.environment;
  put_array(names, bytes);
  put_array(snapshot.state.communicators, bytes);
  put_array(snapshot.state.open, bytes);
  put_array(snapshot.covered, bytes);
  if (has_ending) put_array(std::vector{snapshot.ending}, bytes);
  if (!snapshot.digests.empty()) put_array(std::vector{count_of(snapshot.digests)}, bytes);
  put_planes(std::move(snapshot.digests), bytes);
  put_summaries(std::move(snapshot.summaries), bytes);
  return compressed(bytes);
}

analysis::Snapshot unpack_snapshot(std::string_view packed, std::size_t most_summaries) {
  const std::string whole = decompressed(packed, kLargestState + most_summaries * sizeof(ringside_summary));
  std::string_view bytes = whole;
  const SnapshotHead head = take_array<SnapshotHead>(1, 1, bytes).front();
  const std::vector<char> environment =
      take_array<char>(head.environment, sizeof(ringside_environment), bytes);
  std::vector<std::string> names;
  for (const ringside_name& name :
       take_array<ringside_name>(head.names, RINGSIDE_MAP_NAMES - kFirstLearnedName, bytes))
    names.push_back(text_of(name.text));
  analysis::Snapshot snapshot{.user = head.user,
                              .process = head.process,
                              .heartbeat = checked_time(head.heartbeat),
                              .liveness = std::min(static_cast<Liveness>(head.liveness), Liveness::kDead),
                              .dropped = head.dropped,
                              .names = NameTable(std::move(names)),
                              .environment = {environment.begin(), environment.end()},
                              .has_summaries = (head.flags & kHasSummaries) != 0,
                              .is_cut_off = (head.flags & kIsCutOff) != 0};
  snapshot.state.communicators =
      take_array<ringside_communicator>(head.communicators, RINGSIDE_MAP_COMMUNICATORS, bytes);
  snapshot.state.open = take_array<ringside_sample>(head.open, RINGSIDE_MAP_OPEN, bytes);
  for (const auto& [start, end] : take_array<analysis::Period>(head.covered, kMostCoveredPeriods, bytes))
    if (start < end) snapshot.covered.push_back({checked_time(start), checked_time(end)});
  snapshot.covered = analysis::united(std::move(snapshot.covered));
  if ((head.flags & kHasEnding) != 0) snapshot.ending = take_array<ringside_ending>(1, 1, bytes).front();
  const std::uint32_t digests =
      (head.flags & kHasDigests) != 0 ? take_array<std::uint32_t>(1, 1, bytes).front() : 0;
  snapshot.digests = checked_digests(take_planes<ringside_digest>(digests, RINGSIDE_MAP_DIGESTS, bytes));
  snapshot.summaries = summaries_in(bytes, most_summaries);
  return snapshot;
}

}  // namespace ringside::history
