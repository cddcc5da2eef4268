#include "common/trace/metadata.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/text.h"
#include "common/trace/format.h"
#include "config.h"

namespace ringside {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json known(int value, int least) { return value >= least ? Json(value) : Json(); }

Json describe(const CaptureInfo& info) {
  const ringside_process& process = info.process;
  return {{"format_version", trace_format::kVersion},
          {"version", PACKAGE_VERSION},
          {"type", info.type},
          {"host", text_of(process.host)},
          {"pid", process.pid},
          {"job", text_of(process.job)},
          {"rank", known(process.rank, 0)},
          {"world_size", known(process.world_size, 1)},
          {"process_start_unix_ns", process.start_unix_ns},
          {"start_unix_ns", info.started + info.unix_offset}};
}

Json describe(const Communicator& comm) {
  return {{"pid", comm.id + trace_format::kFirstCommPid},
          {"comm", hex(comm.hash)},
          {"name", comm.name},
          {"rank", known(comm.rank, 0)},
          {"ranks", known(comm.ranks, 1)},
          {"nodes", known(comm.nodes, 1)},
          {"abi", comm.abi},
          {"gpu_timing", comm.gpu_timing},
          {"gpu_timing_state", name_of(comm.gpu_timing_now)}};
}

}  // namespace

std::string opening_metadata(const CaptureInfo& info) { return dump(describe(info)); }

std::string communicator_metadata(const Communicator& comm) {
  return dump({{"communicators", Json::array({describe(comm)})}});
}

std::string final_metadata(const CaptureInfo& info, const CaptureSummary& summary) {
  Json json = describe(info);
  json["stop_unix_ns"] = summary.stopped + info.unix_offset;
  json["reason"] = summary.reason;
  json["events"] = event_set_text(summary.events);
  json["dropped_events"] = summary.capture_losses + summary.output_losses;
  json["dropped_by_cause"] = {{"capture", summary.capture_losses}, {"output", summary.output_losses}};
  Json& communicators = json["communicators"] = Json::array();
  for (const Communicator& comm : summary.communicators) communicators.push_back(describe(comm));
  Json& environment = json["environment"] = Json::object();
  for (std::string_view lines = summary.environment; !lines.empty();) {
    std::string_view line = take_until("\n", lines);
    const std::string name(take_until("=", line));
    environment[name] = line;
  }
  Json& readings = json["readings"] = Json::array();
  for (const Reading& reading : summary.readings)
    readings.push_back({{"measure", reading.measure},
                        {"name", reading.name},
                        {"start_unix_ns", reading.start + info.unix_offset},
                        {"end_unix_ns", reading.end + info.unix_offset},
                        {"amount", reading.amount},
                        {"count", reading.count}});
  Json& notes = json["notes"] = summary.notes;
  if (std::ranges::any_of(summary.communicators, &Communicator::captured_graphs))
    notes.push_back(
        "CUDA graphs are in use. A graph reports only the kinds of event that were on when it was captured, "
        "and "
        "a replay with no network work and no GPU timing reports nothing.");
  return dump(json);
}

}  // namespace ringside
