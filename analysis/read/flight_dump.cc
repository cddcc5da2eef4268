#include "analysis/read/flight_dump.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include "analysis/read/json_file.h"
#include "analysis/read/pickle.h"
#include "common/base/kernel_file.h"
#include "common/base/text.h"
#include "common/model/limits.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kLargestFlightDump = 64 << 20, kFlightDumpChunk = 1 << 16;
constexpr std::string_view kUnusedKey = "frames";

bool begins_as_flight_dump(std::string_view head) {
  constexpr std::array<std::string_view, 7> kKeys{
      "comm_lib_version", "entries", "nccl_comm_state", "nccl_version", "pg_config", "pg_status", "version"};
  if (head.starts_with(kPickleStart)) return true;
  take_until("\"", head);
  return std::ranges::count(kKeys, take_until("\"", head)) > 0;
}

// Empty unless it begins as one.
std::string bytes_of_flight_dump(const std::string& source) {
  const GzipFile file(gzopen(source.c_str(), "rbe"), gzclose);
  std::string bytes, chunk(kFlightDumpChunk, '\0');
  for (int count = 0; file && (count = gzread(file.get(), chunk.data(), chunk.size())) > 0;) {
    if (bytes.empty() && !begins_as_flight_dump({chunk.data(), static_cast<std::size_t>(count)})) break;
    if (bytes.append(chunk, 0, count).size() > kLargestFlightDump)
      throw std::runtime_error(fmt::format(
          "it is larger than the limit of {} MiB for Flight Recorder's dumps", kLargestFlightDump >> 20));
  }
  return bytes;
}

nlohmann::json parsed_flight_dump(const std::string& bytes) {
  if (bytes.starts_with(kPickleStart)) return read_pickle(bytes, kUnusedKey);
  return nlohmann::json::parse(
      bytes, [](int depth, nlohmann::json::parse_event_t event, const nlohmann::json& value) {
        if (static_cast<std::size_t>(depth) > kMaxDepth) throw std::runtime_error("it nests too deeply");
        return event != nlohmann::json::parse_event_t::key || value != kUnusedKey;
      });
}

// PyTorch writes the list as a text.
std::vector<int> ranks_in(const nlohmann::json& list) {
  std::vector<int> ranks =
      (list.is_string() ? nlohmann::json::parse(list.get<std::string>()) : list).get<std::vector<int>>();
  if (std::ranges::any_of(ranks, [](int rank) { return checked_rank(rank) < 0; }))
    throw std::runtime_error("a process group has a rank that is out of range");
  return ranks;
}

FlightDump::Entry entry_in(const nlohmann::json& entry) {
  const auto title = entry.at("profiling_name").get<std::string>();
  const nlohmann::json &sizes = entry.at("input_sizes"),
                       types = entry.value("input_dtypes", nlohmann::json::array());
  std::uint64_t elements = 0;
  for (const nlohmann::json& tensor : sizes) {
    std::uint64_t product = 1;
    for (const nlohmann::json& size : tensor) product *= size.get<std::uint64_t>();
    elements += product;
  }
  const bool is_p2p = entry.value("is_p2p", false);
  return {.group = entry.at("process_group").at(0).get<std::string>(),
          .name = title.substr(title.find(':') + 1),
          .datatype = types.empty() ? "" : types.at(0).get<std::string>(),
          .seq = entry.at(is_p2p ? "p2p_seq_id" : "collective_seq_id").get<std::uint64_t>(),
          .elements = elements,
          .called = checked_time(entry.at("time_created_ns").get<Nanos>()),
          .timeout = checked_duration(entry.value("timeout_ms", std::uint32_t{600'000}) * kMillisecond),
          .is_p2p = is_p2p,
          .is_completed = entry.at("state") == "completed"};
}

}  // namespace

std::optional<FlightDump> read_flight_dump(const std::string& path, const std::string& source) try {
  const std::string bytes = bytes_of_flight_dump(source);
  if (bytes.empty()) return std::nullopt;
  const nlohmann::json json = parsed_flight_dump(bytes);
  if (!json.contains("pg_config")) {
    if (!bytes.starts_with(kPickleStart)) return std::nullopt;
    throw NotATrace("it is a pickle, but not a dump of PyTorch's Flight Recorder");
  }
  const std::size_t name_at = path.rfind('/') + 1, last_digit = path.find_last_of("0123456789");
  const std::size_t first_digit = path.find_last_not_of("0123456789", last_digit) + 1;
  const int rank = last_digit == std::string::npos || last_digit < name_at
                       ? -1
                       : checked_rank(static_cast<std::int64_t>(
                             leading_number(path.substr(first_digit)).value_or(kMaxRanks + 1)));
  if (rank < 0)
    throw std::runtime_error(
        "Flight Recorder gives the rank only at the end of a dump's name, and this has none");
  struct stat status {};
  stat(source.c_str(), &status);
  FlightDump dump{path, lower_case(path.substr(name_at, first_digit - name_at)), rank,
                  checked_time(status.st_mtim.tv_sec * kSecond + status.st_mtim.tv_nsec)};
  for (const auto& [name, group] : json.at("pg_config").items())
    dump.groups[name] = {group.value("desc", ""), ranks_in(group.at("ranks"))};
  for (const nlohmann::json& entry : json.value("entries", nlohmann::json::array())) {
    if (!entry.at("profiling_name").get<std::string>().starts_with("gloo:"))
      dump.entries.push_back(entry_in(entry));
    // Only the entries may describe a group.
    if (const nlohmann::json& group = entry.at("process_group"); group.size() > 1)
      if (const auto known = dump.groups.find(group.at(0).get<std::string>()); known != dump.groups.end())
        known->second.description = group.at(1).get<std::string>();
  }
  if (dump.entries.empty() && dump.groups.empty())
    throw NotATrace("Flight Recorder was off; set TORCH_FR_BUFFER_SIZE=2000 for the job");
  return dump;
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error(std::string("it is damaged, or not as Flight Recorder writes it: ") +
                           error.what());
}

}  // namespace ringside::analysis
