#include <fstream>
#include <thread>

#include "common/base/process.h"
#include "plugin/map/create.h"
#include "plugin/map/writer.h"
#include "tests/catch/catch.h"
#include "tests/catch/scratch.h"

using namespace ringside;
namespace fs = std::filesystem;

namespace {

// Every field follows from `number`, so a mix of two shows.
ringside_sample numbered(std::uint64_t number) {
  return {.start_unix_ns = static_cast<Nanos>(number),
          .bytes = number,
          .wait_flush_ns = number,
          .step = static_cast<std::uint32_t>(number)};
}

bool is_whole(const ringside_sample& sample) {
  const std::uint64_t number = sample.sequence - 1;
  return sample.start_unix_ns == static_cast<Nanos>(number) && sample.bytes == number &&
         sample.wait_flush_ns == number && sample.step == number;
}

void make_map(Nanos age, bool dead) {
  ringside_process process = identify_this_process();
  process.start_ticks += dead;  // as if its pid had been reused
  const StoredMap stored = create_map(read_settings(), process);
  static_cast<ringside_map*>(stored.memory.get())->header.heartbeat_unix_ns -= age;
}

}  // namespace

TEST_CASE("a map wraps, and its reader knows how much it missed") {
  const Scratch scratch;
  MapWriter writer(create_map(read_settings(), identify_this_process()));
  MapReader reader = scratch.map();
  const std::uint32_t capacity = reader.header().sample_capacity;
  for (std::uint64_t n = 0; n < capacity + 100; ++n) writer.append(numbered(n));
  const MapReader::Batch batch = reader.new_samples();
  CHECK(batch.overwritten == 100);
  REQUIRE(batch.samples.size() == capacity);
  CHECK(batch.samples.front().bytes == 100);
  CHECK(std::ranges::all_of(batch.samples, is_whole));
  writer.append(numbered(capacity + 100));
  CHECK(reader.new_samples().samples.size() == 1);
}

TEST_CASE("a reader that races the writer sees no torn sample, and accounts for all") {
  const Scratch scratch;
  MapWriter writer(create_map(read_settings(), identify_this_process()));
  MapReader reader = scratch.map();
  constexpr std::uint64_t kSamples = 1'000'000 / kSlowdown;
  std::thread thread([&] {
    for (std::uint64_t n = 0; n < kSamples; ++n) writer.append(numbered(n));
  });
  std::uint64_t accounted = 0, torn = 0;
  while (accounted < kSamples) {
    const MapReader::Batch batch = reader.new_samples();
    accounted += batch.samples.size() + batch.overwritten;
    torn += batch.samples.size() - std::ranges::count_if(batch.samples, is_whole);
  }
  thread.join();
  CHECK(torn == 0);
  CHECK(accounted == kSamples);
}

TEST_CASE("a map file and its folder are for their owner alone") {
  const Scratch scratch;
  make_map(0, false);
  CHECK(fs::status(scratch.path / "run").permissions() == fs::perms::owner_all);
  CHECK(fs::status(scratch.maps().at(0)).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("dead maps go past an age and a count, and nothing else does") {
  const Scratch scratch;
  constexpr Nanos kHour = 3600 * kSecond;
  make_map(100 * kHour, false);
  make_map(25 * kHour, true);
  make_map(23 * kHour, true);
  std::ofstream(scratch.path / "run/samples-notes.txt") << "mine";
  const auto maps = [&] { return scratch.maps(); };
  const std::vector<std::string> before = maps();
  remove_old_maps(read_settings());
  CHECK(maps() == std::vector{before[0], before[2], before[3]});

  for (int i = 0; i < 32; ++i) make_map(0, true);
  remove_old_maps(read_settings());
  CHECK(maps().size() == 34);
  CHECK((fs::exists(before[0]) && !fs::exists(before[2])));
}
