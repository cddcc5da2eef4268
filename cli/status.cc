#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>

#include "cli/maps.h"
#include "common/base/atomic_file.h"
#include "common/base/text.h"
#include "common/model/event.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kOpenListed = 20;

const char* state_text(Liveness liveness) {
  return liveness == Liveness::kRunning ? "running" : liveness == Liveness::kExited ? "exited" : "dead";
}

Json position_json(const ringside_position& position, const Names& names) {
  if (position.unix_ns == 0) return nullptr;
  Json json = {{"function", names[position.function]}, {"seq", position.seq}, {"unix_ns", position.unix_ns}};
  if (Kind{position.kind} == Kind::kP2p) json["peer"] = position.peer;
  return json;
}

std::string position_text(const ringside_position& position, const Names& names) {
  if (position.unix_ns == 0) return "none";
  return names[position.function] + " #" + std::to_string(position.seq) + " at " +
         time_text(position.unix_ns);
}

Json losses_json(const ringside_losses& losses) {
  return {{"ring_full", losses.ring_full},         {"no_slot", losses.no_slot},
          {"no_parent", losses.no_parent},         {"trace_overflow", losses.trace_overflow},
          {"stale_handles", losses.stale_handles}, {"bad_gpu_stamps", losses.bad_gpu_stamps}};
}

void print_as_json(const std::string& path, const MapReader& map) {
  const ringside_process& process = map.process();
  const ringside_map_header header = map.header();
  const ringside_losses losses = map.losses();
  const MapReader::State state = map.state();
  const Names names = map.names();
  Json json = {{"path", path},
               {"store", map.is_bpf() ? "bpf" : "file"},
               {"state", state_text(map.liveness())},
               {"host", text_of(process.host)},
               {"pid", process.pid},
               {"job", text_of(process.job)},
               {"rank", process.rank >= 0 ? Json(process.rank) : Json()},
               {"start_unix_ns", process.start_unix_ns},
               {"heartbeat_unix_ns", header.heartbeat_unix_ns},
               {"sample_weight", header.sample_weight},
               {"samples_written", header.samples_written},
               {"dropped_events", dropped_events(losses)},
               {"losses", losses_json(losses)},
               {"torn", state.torn},
               {"communicator_count", state.communicator_count},
               {"open_count", state.open_count},
               {"communicators", Json::array()},
               {"open", Json::array()}};
  const std::vector<ringside_total> totals = map.totals();
  for (std::uint8_t kind = 0; kind < kOperationKinds; ++kind)
    json["totals"][std::string(category_of(Kind{kind}))] = {{"count", totals[kind].count},
                                                            {"bytes", totals[kind].bytes},
                                                            {"duration_ns", totals[kind].duration_ns}};
  for (const ringside_communicator& comm : state.communicators)
    json["communicators"].push_back({{"comm", hex(comm.comm)},
                                     {"name", text_of(comm.name)},
                                     {"rank", comm.rank},
                                     {"ranks", comm.ranks > 0 ? Json(comm.ranks) : Json()},
                                     {"closed", comm.closed != 0},
                                     {"last_enqueued", position_json(comm.last_enqueued, names)},
                                     {"last_finished", position_json(comm.last_finished, names)}});
  for (const ringside_sample& open : state.open) json["open"].push_back(sample_json(open, names));
  print_json(json);
}

void print_open(const MapReader::State& state, const Names& names) {
  const std::size_t listed = std::min(state.open.size(), kOpenListed);
  for (const ringside_sample& open : std::span(state.open).first(listed)) {
    const std::string wait =
        open.waiting_for < kUnknownWait ? ", waits for: " + std::string(text_of(Wait{open.waiting_for})) : "";
    print_line("  open " + std::string(category_of(Kind{open.kind})) + " in " + hex(open.comm) + ": " +
               operation_text(open, names) + ", for " + duration_text(static_cast<Nanos>(open.duration_ns)) +
               wait);
  }
  if (state.open_count > listed)
    print_line("  and " + std::to_string(state.open_count - listed) + " more open");
  if (state.torn) print_line("  (the process stopped while writing these, so they may mix two moments)");
}

void print_as_text(const std::string& path, const MapReader& map) {
  const ringside_process& process = map.process();
  const ringside_map_header header = map.header();
  const std::string rank = process.rank >= 0 ? ", rank " + std::to_string(process.rank) : "";
  print_line("pid " + std::to_string(process.pid) + rank + " on " + text_of(process.host) + ": " +
             state_text(map.liveness()) + ", last heard at " + time_text(header.heartbeat_unix_ns));
  print_line(std::string(map.is_bpf() ? "  BPF map " : "  file ") + path + ", " +
             std::to_string(header.samples_written) + " samples at weight " +
             std::to_string(header.sample_weight));

  std::string counts;
  const std::vector<ringside_total> totals = map.totals();
  for (std::uint8_t kind = 0; kind < kOperationKinds; ++kind)
    counts += std::to_string(totals[kind].count) + " " + std::string(category_of(Kind{kind})) + ", ";
  const ringside_losses losses = map.losses();
  print_line("  " + counts + std::to_string(dropped_events(losses)) + " dropped");
  const Json causes = losses_json(losses);
  for (const auto& [cause, count] : causes.items())
    if (count != 0) print_line("  " + cause + ": " + count.dump());

  const MapReader::State state = map.state();
  const Names names = map.names();
  for (const ringside_communicator& comm : state.communicators) {
    const std::string name = text_of(comm.name);
    print_line("  communicator " + hex(comm.comm) + (name.empty() ? "" : " (" + name + ")") + ", rank " +
               std::to_string(comm.rank) + (comm.closed ? ", closed" : ""));
    print_line("    last enqueued " + position_text(comm.last_enqueued, names) + "; last finished " +
               position_text(comm.last_finished, names));
  }
  print_open(state, names);
}

}  // namespace

int print_status(const MapOptions& options, const std::string& save_in) {
  MapSet maps(options);
  maps.for_each([&](const std::string& path, const MapReader& map) {
    options.json ? print_as_json(path, map) : print_as_text(path, map);
    if (save_in.empty()) return;
    AtomicFile copy(std::filesystem::path(save_in) / std::filesystem::path(path).filename(),
                    AtomicFile::IfTaken::kNumberIt);
    copy.write(map.contents());
    copy.commit();
  });
  return maps.exit_code();
}

}  // namespace ringside::cli
