#include "cli/maps.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/host/places.h"
#include "common/base/text.h"
#include "common/model/bandwidth.h"

namespace ringside::cli {

MapSet::MapSet(const MapOptions& options)
    : pids_(options.pids), places_(options.paths), named_by_user_(!options.paths.empty()) {
  if (named_by_user_) return;
  settings_ = checked_settings();
  places_ = {settings_.bpf_dir, settings_.run_dir};
}

void MapSet::fail(const std::string& path, const std::exception& error) {
  complain(path + ": " + error.what());
  failed_ = true;
}

std::vector<std::string> MapSet::find_paths() {
  std::vector<std::string> paths;
  std::vector<std::string> places = named_by_user_ ? places_ : run_folders(settings_);
  if (!named_by_user_) places.push_back(settings_.bpf_dir);
  for (const std::string& place : places_)
    for (const GrantFolder& grants : grant_folders(place)) places.push_back(grants.path);
  for (const std::string& place : places) {
    std::error_code ignored;
    if (named_by_user_ && !std::filesystem::is_directory(place, ignored)) {
      paths.push_back(place);
      continue;
    }
    try {
      std::ranges::move(list_maps(place), std::back_inserter(paths));
    } catch (const std::runtime_error& error) {
      // /sys/fs/bpf is usually closed to all but root, and then none of this user's maps is in it.
      if (place == default_bpf_dir() && !named_by_user_) continue;
      if (std::ranges::count(unlistable_, place) == 0) fail(unlistable_.emplace_back(place), error);
    }
  }
  for (std::string& path : paths) path = std::filesystem::path(path).lexically_normal();
  std::ranges::sort(paths);
  return paths;
}

// A job that the agent has given a map keeps its file too, and only one of the two is shown.
bool MapSet::is_outdone(MapReader& map) {
  const auto identity = [](const MapReader& one) {
    return std::tuple(one.process().pid, one.process().start_unix_ns, text_of(one.process().host));
  };
  for (auto& [path, other] : maps_) {
    if (!other || other->is_bpf() == map.is_bpf() || identity(*other) != identity(map)) continue;
    // It holds more, once the job has begun to write it.
    const bool pin_is_in_use = (map.is_bpf() ? map : *other).recorder().cpu_ns > 0;
    map.skip_to(other->next_sample());
    return pin_is_in_use != map.is_bpf();
  }
  return false;
}

void MapSet::for_each(const std::function<void(const std::string&, MapReader&)>& visit) {
  const std::vector<std::string> paths = find_paths();
  for (const std::string& path : paths) {
    const auto [entry, is_new] = maps_.try_emplace(path);
    try {
      if (is_new) entry->second.emplace(path, named_by_user_ ? Links::kFollow : Links::kRefuse);
    } catch (const std::runtime_error& error) {
      fail(path, error);
    }
  }
  for (auto& [path, map] : maps_) {
    if (!map || (!pids_.empty() && std::ranges::count(pids_, map->process().pid) == 0)) continue;
    found_ = true;
    try {
      if (is_outdone(*map)) continue;
      visit(path, *map);
    } catch (const std::runtime_error& error) {
      fail(path, error);
      map.reset();
    }
  }
  std::erase_if(maps_, [&](const auto& entry) { return !std::ranges::binary_search(paths, entry.first); });
}

int MapSet::exit_code() const {
  if (!found_ && !failed_) {
    std::string places;
    for (const std::string& place : places_) places += (places.empty() ? "" : " or ") + place;
    complain(std::string("no sample map") + (pids_.empty() ? "" : " of that pid") + " in " + places +
             ". A job makes one when NCCL loads the plugin: see `ringside run`.");
  }
  return failed_ ? kFailed : kDone;
}

Json sample_json(const ringside_sample& sample, const Names& names) {
  const Kind kind{sample.kind};
  Json json = {{"kind", category_of(kind)},
               {"weight", sample.weight},
               {"start_unix_ns", sample.start_unix_ns},
               {"duration_ns", sample.duration_ns},
               {"duration_source", text_of(Source{sample.duration_source})},
               {"bytes", sample.bytes},
               {"comm", hex(sample.comm)},
               {"rank", sample.rank},
               {"seq", sample.seq},
               {"replay", sample.replay},
               {"function", names[sample.function]}};
  if (sample.ranks > 0) json["ranks"] = sample.ranks;
  if (sample.peer >= 0) json[kind == Kind::kColl ? "root" : "peer"] = sample.peer;
  if (sample.channel >= 0) json["channel"] = sample.channel;
  if (kind != Kind::kColl && kind != Kind::kKernel)
    json["direction"] = sample.flags & flag::kSend ? "send" : "recv";
  if (kind == Kind::kProxyStep || (kind == Kind::kFabric && sample.channel >= 0)) json["step"] = sample.step;
  if (kind == Kind::kFabric)
    json.update({{"call", names[sample.call]}, {"nic", names[sample.nic]}, {"endpoint", sample.endpoint}});
  if (is_task(kind)) {
    json["training_step"] = sample.step;
    for (const auto& [key, id] : {std::pair{"datatype", sample.datatype},
                                  {"algorithm", sample.algorithm},
                                  {"protocol", sample.protocol}})
      if (!names[id].empty()) json[key] = names[id];
    const Bandwidth bandwidth = bandwidth_of(Name{sample.function}, sample.bytes, sample.ranks,
                                             static_cast<Nanos>(sample.duration_ns), sample.flags);
    if (bandwidth.algorithm) json["algbw_gbs"] = *bandwidth.algorithm;
    if (bandwidth.bus) json["busbw_gbs"] = *bandwidth.bus;
    if (sample.data_ready_unix_ns != 0) json["data_ready_unix_ns"] = sample.data_ready_unix_ns;
  }
  if (kind != Kind::kKernel && kind != Kind::kFabric) {
    json["wait_gpu_ns"] = sample.wait_gpu_ns;
    json["wait_credit_ns"] = sample.wait_credit_ns;
    json["wait_wire_ns"] = sample.wait_wire_ns;
    json["wait_flush_ns"] = sample.wait_flush_ns;
  }
  for (const auto& [flag, name] : kFlagNames)
    if (sample.flags & flag) json[std::string(name)] = true;
  if (sample.waiting_for < kUnknownWait) json["waiting_for"] = text_of(Wait{sample.waiting_for});
  return json;
}

Json sample_line(const ringside_sample& sample, const Names& names, const ringside_process& process) {
  Json json = sample_json(sample, names);
  json["host"] = text_of(process.host);
  json["pid"] = process.pid;
  json["job"] = text_of(process.job);
  json["process_start_unix_ns"] = process.start_unix_ns;
  if (process.rank >= 0) json["process_rank"] = process.rank;
  if (process.world_size > 0) json["world_size"] = process.world_size;
  return json;
}

std::string operation_text(const ringside_sample& sample, const Names& names) {
  const std::string& function = names[sample.function];
  std::string text = function.empty() ? "?" : function + " #" + std::to_string(sample.seq);
  if (sample.replay != 0) text += "." + std::to_string(sample.replay);
  if (sample.peer >= 0 && Kind{sample.kind} != Kind::kColl)
    text += (sample.flags & flag::kSend ? " to " : " from ") + std::to_string(sample.peer);
  if (sample.channel >= 0) text += " ch " + std::to_string(sample.channel);
  if (Kind{sample.kind} == Kind::kProxyStep) text += " step " + std::to_string(sample.step);
  if (Kind{sample.kind} != Kind::kFabric) return text;
  return names[sample.call] + " on " + names[sample.nic] + (function.empty() ? "" : " for " + text);
}

}  // namespace ringside::cli
