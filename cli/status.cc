#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>

#include "analysis/render/samples.h"
#include "analysis/render/wording.h"
#include "analysis/text/phrases.h"
#include "cli/host/maps.h"
#include "cli/io/output.h"
#include "cli/options/commands.h"
#include "common/base/atomic_file.h"
#include "common/base/text.h"
#include "common/model/event.h"

namespace ringside::cli {
namespace {

using analysis::MapReading;

constexpr std::size_t kOpenListed = 20;

Json position_json(const ringside_position& position, const NameTable& names) {
  if (position.unix_ns == 0) return nullptr;
  Json json = {{"function", names[position.function]}, {"seq", position.seq}, {"unix_ns", position.unix_ns}};
  if (Kind{position.kind} == Kind::kP2p) json["peer"] = position.peer;
  return json;
}

std::string position_text(const ringside_position& position, const NameTable& names) {
  if (position.unix_ns == 0) return "none";
  return fmt::format("{} #{} at {}", names[position.function], position.seq, time_text(position.unix_ns));
}

Json losses_json(const ringside_losses& losses) {
  return {{"ring_full", losses.ring_full},         {"no_slot", losses.no_slot},
          {"no_parent", losses.no_parent},         {"trace_overflow", losses.trace_overflow},
          {"stale_handles", losses.stale_handles}, {"bad_gpu_stamps", losses.bad_gpu_stamps}};
}

Json ending_json(const ProcessEnd& end) {
  const auto time_or_null = [](Nanos time) { return time != 0 ? Json(time) : Json(); };
  Json json = analysis::exit_json({end.status, end.nccl_error});
  json.update({{"exit_unix_ns", time_or_null(end.exited)},
               {"gone_unix_ns", time_or_null(end.gone)},
               {"nccl_error_unix_ns", time_or_null(end.nccl_error_time)},
               {"aborted_unix_ns", time_or_null(end.aborted)},
               {"exception", nullptr}});
  if (end.exception && end.exception->is_uncaught) {
    json["exception"] = analysis::exception_json(*end.exception);
    json["exception"]["unix_ns"] = end.exception->time;
  }
  return json;
}

void print_ending(const ProcessEnd& end) {
  if (!end.nccl_error.empty())
    print_line(fmt::format("  NCCL's last error, at {}: {}", time_text(end.nccl_error_time), end.nccl_error));
  if (end.aborted != 0)
    print_line("  it aborted a communicator with work in flight at " + time_text(end.aborted));
  if (end.exception && end.exception->is_uncaught)
    print_line(fmt::format("  it raised {} at {}: {}", end.exception->type, time_text(end.exception->time),
                           end.exception->message));
  if (end.status.is_known())
    print_line(fmt::format("  it {} at {}", analysis::exit_text(end.status),
                           time_text(std::max(end.exited, end.gone))));
}

void print_as_json(const MapReading& reading) {
  const ringside_process& process = reading.process;
  const ringside_map_header& header = reading.header;
  const MapReader::State& state = reading.state;
  const NameTable& names = reading.names;
  Json json = {{"path", reading.path},
               {"store", reading.map.is_bpf() ? "bpf" : "file"},
               {"state", text_of(reading.liveness)},
               {"host", text_of(process.host)},
               {"pid", process.pid},
               {"job", text_of(process.job)},
               {"rank", process.rank >= 0 ? Json(process.rank) : Json()},
               {"start_unix_ns", process.start_unix_ns},
               {"heartbeat_unix_ns", header.heartbeat_unix_ns},
               {"sample_weight", header.sample_weight},
               {"samples_written", header.samples_written},
               {"dropped_events", dropped_events(reading.losses)},
               {"losses", losses_json(reading.losses)},
               {"ending", ending_json(end_of(reading.ending))},
               {"torn", state.torn},
               {"communicator_count", state.communicator_count},
               {"open_count", state.open_count},
               {"communicators", Json::array()},
               {"open", Json::array()}};
  const std::vector<ringside_total>& totals = reading.totals;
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
                                     {"gpu_timing", name_of(gpu_timing_from(comm.last_enqueued.gpu_timing))},
                                     {"last_enqueued", position_json(comm.last_enqueued, names)},
                                     {"last_finished", position_json(comm.last_finished, names)}});
  for (const ringside_sample& open : state.open) json["open"].push_back(analysis::sample_json(open, names));
  print_json(json);
}

void print_open(const MapReader::State& state, const NameTable& names) {
  const std::size_t listed = std::min(state.open.size(), kOpenListed);
  for (const ringside_sample& open : std::span(state.open).first(listed)) {
    const std::string wait = open.waiting_for < kUnknownWait
                                 ? fmt::format(", waits for: {}", text_of(Wait{open.waiting_for}))
                                 : "";
    print_line(fmt::format("  open {} in {}: {}, for {}{}", category_of(Kind{open.kind}), hex(open.comm),
                           analysis::operation_text(open, names),
                           duration_text(static_cast<Nanos>(open.duration_ns)), wait));
  }
  if (state.open_count > listed) print_line(fmt::format("  and {} more open", state.open_count - listed));
  if (state.torn) print_line("  (the process stopped while writing these, so they may mix two moments)");
}

void print_counts(const MapReading& reading) {
  std::string counts;
  for (std::uint8_t kind = 0; kind < kOperationKinds; ++kind)
    counts += fmt::format("{} {}, ", reading.totals[kind].count, category_of(Kind{kind}));
  print_line(fmt::format("  {}{} dropped", counts, dropped_events(reading.losses)));
  const Json causes = losses_json(reading.losses);
  for (const auto& [cause, count] : causes.items())
    if (count != 0) print_line(fmt::format("  {}: {}", cause, count.dump()));
}

void print_communicator(const ringside_communicator& comm, const NameTable& names) {
  const std::string name = text_of(comm.name);
  print_line(fmt::format("  communicator {}{}, rank {}{}", hex(comm.comm),
                         name.empty() ? "" : " (" + name + ")", comm.rank, comm.closed ? ", closed" : ""));
  print_line(fmt::format("    last enqueued {}; last finished {}", position_text(comm.last_enqueued, names),
                         position_text(comm.last_finished, names)));
  if (const GpuTimingState state = gpu_timing_from(comm.last_enqueued.gpu_timing); is_off(state))
    print_line(fmt::format("    GPU timing is off, because {}", why_off(state)));
}

void print_as_text(const MapReading& reading) {
  const ringside_process& process = reading.process;
  print_line(fmt::format("pid {}{} on {}: {}, last heard at {}", process.pid,
                         process.rank >= 0 ? fmt::format(", rank {}", process.rank) : "",
                         text_of(process.host), text_of(reading.liveness),
                         time_text(reading.header.heartbeat_unix_ns)));
  print_line(fmt::format("  {} {}, {} samples at weight {}", reading.map.is_bpf() ? "BPF map" : "file",
                         reading.path, reading.header.samples_written, reading.header.sample_weight));
  print_counts(reading);
  for (const ringside_communicator& comm : reading.state.communicators)
    print_communicator(comm, reading.names);
  print_open(reading.state, reading.names);
  print_ending(end_of(reading.ending));
}

void save_copy(const MapReading& reading, const std::filesystem::path& folder) {
  AtomicFile copy(folder / std::filesystem::path(reading.path).filename(), AtomicFile::IfTaken::kNumberIt);
  copy.write(reading.map.contents());
  copy.commit();
}

}  // namespace

int print_status(const MapOptions& options, const std::string& save_in) {
  ChosenMaps maps({.paths = options.paths, .reads_samples = false, .waits_for_writers = true}, options.pids);
  const auto print = options.json ? print_as_json : print_as_text;
  maps.poll([&](const MapReading& reading) {
    print(reading);
    if (!save_in.empty()) save_copy(reading, save_in);
  });
  return maps.finish() ? kDone : kFailed;
}

}  // namespace ringside::cli
