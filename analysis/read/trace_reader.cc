#include <algorithm>

#include "analysis/read/member_builder.h"
#include "analysis/read/readers.h"
#include "analysis/read/slice.h"
#include "analysis/text/phrases.h"
#include "common/model/range_totals.h"
#include "common/trace/format.h"

namespace ringside::analysis {
namespace {

std::optional<Kind> kind_of(std::string_view category) {
  using enum Kind;
  static const auto kinds = [] {
    std::vector<std::pair<std::string_view, Kind>> named;
    for (const Kind kind : {kProxyStep, kFabric, kProxyOp, kKernel, kColl, kP2p, kP2pGroup})
      named.emplace_back(category_of(kind), kind);
    return named;
  }();
  for (const auto& [name, kind] : kinds)
    if (name == category) return kind;
  return std::nullopt;
}

class TraceReader {
 public:
  Capture read(JsonFile& file, std::vector<std::string>& problems) && {
    try {
      problems = file.read([this](std::string_view key, Element value) { on_member(key, value); },
                           [this](Object event) { on_event(event); });
    } catch (const std::system_error&) {
      throw;
    } catch (const std::runtime_error& error) {
      if (version_ == 0) throw NotATrace(error.what());
      throw;
    }
    if (version_ == 0 && !is_kineto_) {
      const std::string cause = problems.empty() ? "" : "; " + problems[0];
      throw NotATrace("it is not a trace of Ringside's or PyTorch's" + cause);
    }
    if (timeless_ > 0) problems.push_back(count_of(timeless_, "event") + " with no time left out");
    finish();
    return std::move(capture_);
  }

 private:
  void finish() {
    if (version_ == 0) capture_.type = CaptureType::kKineto;
    capture_.first_event = time_after(capture_.base, capture_.events ? capture_.first_event : 0);
    capture_.last_event = time_after(capture_.base, capture_.last_event);
    ranges_.advance(kForever);
    for (Reading& range : range_readings_) {
      range.start = time_after(capture_.base, range.start);
      range.end = time_after(capture_.base, range.end);
    }
    move_to_end(capture_.readings, range_readings_);
    if (capture_.reason.empty()) capture_.reason = "cut_short";
    for (auto& [pid, builder] : builders_) {
      builder.add_forwarded_to(capture_);
      const MemberRecords& member = builder.member();
      if (version_ == 0 || member.comm == 0 || member.rank < 0 || checked_rank(pid) < 0) continue;
      capture_.members_by_pid[pid] = {member.comm, member.rank};
      std::move(builder).add_to(capture_);
    }
    for (auto& [step, period] : capture_.training_steps)
      period = {time_after(capture_.base, period.start), time_after(capture_.base, period.end)};
    for (auto& [device, kernels] : kernels_)
      if (!kernels.others.empty() && !kernels.nccl.empty())
        capture_.totals.exposures.push_back(exposure_of(device, std::move(kernels)));
  }

  struct Kernels {
    std::vector<Period> nccl, others;
  };

  static Exposure exposure_of(int device, Kernels kernels) {
    kernels.nccl = united(std::move(kernels.nccl));
    kernels.others = united(std::move(kernels.others));
    const double communication = time_within(kernels.nccl, kAlways),
                 compute = time_within(kernels.others, kAlways);
    kernels.others.insert(kernels.others.end(), kernels.nccl.begin(), kernels.nccl.end());
    return {device, communication, time_within(united(std::move(kernels.others)), kAlways) - compute};
  }

  void add(const StoredEvent& stored, const Slice& slice) {
    if (stored.event.kind == Kind::kFabric) {
      capture_.totals.rails[std::string(capture_.names[stored.event.fabric.nic])].add(stored.event, 1);
    } else {
      builder_of(slice.pid).add(stored, slice.tid);
    }
  }

  MemberBuilder& builder_of(std::int64_t pid) {
    MemberBuilder& builder = builders_[pid];
    builder.member().viewer_pid = pid;
    return builder;
  }

  void on_member(std::string_view key, Element value) {
    Element rank;
    if (key == "baseTimeNanoseconds") capture_.base = integer_of(value);
    if (Object object; key == "ringside" && !value.get(object)) {
      on_metadata(object);
      has_last_word_ = true;
    }
    is_kineto_ |= key == "schemaVersion" && capture_.events > 0;
    has_schema_ |= key == "schemaVersion";
    if (key == "distributedInfo" && !value["rank"].get(rank)) capture_.rank = rank_of(rank);
    if (key == "host_name") capture_.host = string_of(value);
  }

  // clang-format off
  void on_metadata(Object metadata) {
    for (const auto [key, value] : metadata) {
      if (has_last_word_ && key != "communicators") continue;
      if (key == "format_version") version_ = integer_of(value);
      else if (key == "type" && string_of(value) == "merged") throw NotATrace("it is a merged timeline");
      else if (key == "type" && string_of(value) == "dump") capture_.type = CaptureType::kDump;
      else if (key == "reason") capture_.reason = string_of(value);
      else if (key == "host") capture_.host = string_of(value);
      else if (key == "job") capture_.job = string_of(value);
      else if (key == "pid") capture_.pid = integer_of(value);
      else if (key == "rank") capture_.rank = rank_of(value);
      else if (key == "world_size") capture_.world_size = std::max(rank_of(value), 0);
      else if (key == "process_start_unix_ns") capture_.process_start = checked_time(integer_of(value));
      else if (key == "start_unix_ns") capture_.started = checked_time(integer_of(value));
      else if (key == "stop_unix_ns") capture_.stopped = checked_time(integer_of(value));
      else if (key == "dropped_events") capture_.dropped = std::max<std::int64_t>(integer_of(value), 0);
      else if (key == "environment") on_environment(value);
      else if (key == "readings") on_readings(value);
      else if (simdjson::dom::array comms; key == "communicators" && !value.get(comms))
        for (const Element comm : comms) on_communicator(comm);
    }
    if (version_ > trace_format::kVersion)
      throw std::runtime_error(fmt::format("written by a newer Ringside (format version {})", version_));
  }
  // clang-format on

  void on_environment(Element all) {
    Object settings;
    if (all.get(settings)) return;
    for (const auto [name, value] : settings)
      capture_.environment += fmt::format("{}={}\n", name, string_of(value));
  }

  void on_readings(Element all) {
    simdjson::dom::array readings;
    if (all.get(readings)) return;
    for (const Element element : readings) {
      Object reading;
      if (element.get(reading)) continue;
      const auto number = [&reading](std::string_view key) { return integer_of(member_of(reading, key)); };
      const Nanos start = checked_time(number("start_unix_ns"));
      capture_.readings.push_back(
          {static_cast<Measure>(number("measure")), std::string(string_of(member_of(reading, "name"))), start,
           std::max(checked_time(number("end_unix_ns")), start), unsigned_of(member_of(reading, "amount")),
           static_cast<std::uint32_t>(number("count"))});
    }
  }

  void on_communicator(Element comm) {
    Element value;
    if (comm["pid"].get(value)) return;
    MemberRecords& member = builder_of(integer_of(value)).member();
    if (!comm["comm"].get(value) && comm_hash_of(value) != 0) member.comm = comm_hash_of(value);
    if (!comm["rank"].get(value) && rank_of(value) >= 0) member.rank = rank_of(value);
    if (!comm["ranks"].get(value)) member.ranks = std::max(rank_of(value), 0);
    if (!comm["nodes"].get(value)) member.nodes = std::max(rank_of(value), 0);
    if (!comm["gpu_timing_state"].get(value))
      member.gpu_timing = std::max(member.gpu_timing, gpu_timing_named(string_of(value)));
    if (!comm["name"].get(value)) member.name = string_of(value);
  }

  void on_event(Object event) {
    const Slice slice(event);
    if (slice.phase == 'M') {
      if (slice.name == trace_format::kRunningMetadata && slice.args) on_metadata(*slice.args);
      return;
    }
    if (!slice.has_time) {
      ++timeless_;
      return;
    }
    ++capture_.events;
    is_kineto_ |= has_schema_;
    capture_.first_event = std::min(capture_.first_event, slice.start);
    capture_.last_event = std::max(capture_.last_event, slice.end());
    if (slice.category == "wait") {
      const auto* name = std::ranges::find(trace_format::kWaitNames, slice.name);
      if (name != trace_format::kWaitNames.end())
        builder_of(slice.pid).add_wait(static_cast<Wait>(name - trace_format::kWaitNames.begin()),
                                       slice.start, slice.duration, slice.tid);
    } else if (const std::optional<Kind> kind = kind_of(slice.category); kind && !has_schema_) {
      on_operation(*kind, slice, event);
    } else if (slice.category == "training_step") {
      if (!is_true(slice.arg("unfinished")))
        capture_.training_steps.push_back(
            {static_cast<std::uint32_t>(unsigned_of(slice.arg("training_step"))),
             {slice.start, slice.end()}});
    } else if (slice.category == "range" && !has_schema_) {
      ranges_.add(slice.name, slice.start, slice.end());
    } else if (slice.category == trace_format::kGpuKernel && !has_schema_) {
      on_gpu_kernel(slice);
    } else if (version_ == 0 && (slice.category == "cpu_op" || slice.category == "user_annotation")) {
      capture_.pid = slice.pid;
    }
  }

  void on_gpu_kernel(const Slice& slice) {
    Kernels& kernels = kernels_[rank_of(slice.arg("device"))];
    if (is_true(slice.arg("nccl"))) {
      kernels.nccl.push_back({slice.start, slice.end()});
    } else {
      kernels.others.push_back({slice.start, slice.end()});
    }
  }

  // A slice that found no free lane is written as a beginning and an end, which share an id.
  void on_operation(Kind kind, const Slice& slice, Object json) {
    if (slice.phase == 'X') {
      add(event_in(slice, kind, capture_.names), slice);
      return;
    }
    Element id;
    if (json["id2"]["local"].get(id)) return;
    if (slice.phase == 'b') {
      begun_.try_emplace(std::string(string_of(id)), event_in(slice, kind, capture_.names));
    } else if (const auto begun = begun_.extract(std::string(string_of(id)))) {
      Event& event = begun.mapped().event;
      event.end = std::clamp(slice.start, event.start, event.start + kLongestDuration);
      add(begun.mapped(), slice);
    }
  }

  Capture capture_;
  std::int64_t version_ = 0;
  std::uint64_t timeless_ = 0;
  bool has_schema_ = false, is_kineto_ = false;  // PyTorch's traces have a schema and events
  bool has_last_word_ = false;  // the closing metadata, which sorted keys put before the running
  std::map<std::int64_t, MemberBuilder> builders_;
  std::map<std::string, StoredEvent> begun_;
  std::map<int, Kernels> kernels_;       // by device
  std::vector<Reading> range_readings_;  // from the base
  RangeTotals ranges_{[this](const Reading& reading) { range_readings_.push_back(reading); }};
};

}  // namespace

Capture read_trace(JsonFile& file, std::vector<std::string>& problems) {
  return TraceReader().read(file, problems);
}

}  // namespace ringside::analysis
