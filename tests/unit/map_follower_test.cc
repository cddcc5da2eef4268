#include "analysis/read/map_follower.h"

#include "common/base/process.h"
#include "plugin/map/create.h"
#include "tests/catch/catch.h"
#include "tests/catch/scratch.h"

using namespace ringside;
using analysis::MapFollower;

namespace {

std::string make_ended_map() {
  ringside_process process = identify_this_process();
  ++process.start_ticks;  // as if its pid had been reused
  process.start_unix_ns = unix_now();
  return create_map(read_settings(), process).file;
}

std::size_t visits_in_round(MapFollower& follower) {
  std::size_t visits = 0;
  follower.poll([&](const analysis::MapReading& /*reading*/) { ++visits; });
  return visits;
}

void ignore(const std::string& /*path*/, const std::string& /*cause*/) {}

}  // namespace

TEST_CASE("maps that have come and gone do not count against their user's limit") {
  const Scratch scratch;
  constexpr std::size_t kLimit = 3;
  MapFollower follower({.settings = read_settings(), .maps_per_user = kLimit}, ignore);
  for (int round = 0; round < 3; ++round) {
    for (std::size_t job = 0; job < kLimit; ++job) {
      const std::string path = make_ended_map();
      follower.add(path, MapReader(path));
      std::filesystem::remove(path);
    }
    CHECK(visits_in_round(follower) == kLimit);
  }
}

TEST_CASE("a map that was caught in time is read, though the follower was too late to open it") {
  const Scratch scratch;
  const std::string path = make_ended_map();
  MapReader caught(path);
  std::filesystem::remove(path);
  MapFollower follower({.paths = {path}}, ignore);
  REQUIRE(visits_in_round(follower) == 0);
  follower.add(path, std::move(caught));
  CHECK(visits_in_round(follower) == 1);
}
