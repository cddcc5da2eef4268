#include <algorithm>

#include "cli/phrases.h"
#include "cli/read/member_builder.h"
#include "cli/read/periods.h"
#include "cli/read/readers.h"
#include "common/trace/format.h"

namespace ringside::cli {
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
    if (version_ == 0 && !is_kineto_)
      throw NotATrace(
          words("it is not a trace of Ringside's or PyTorch's", problems.empty() ? "" : "; " + problems[0]));
    if (timeless_ > 0) problems.push_back(count_of(timeless_, "event") + " with no time left out");
    if (version_ == 0) capture_.type = Capture::kKineto;
    capture_.first_event = time_after(capture_.base, capture_.events ? capture_.first_event : 0);
    capture_.last_event = time_after(capture_.base, capture_.last_event);
    if (capture_.reason.empty()) capture_.reason = "cut_short";
    for (auto& [pid, builder] : builders_) {
      const Member& member = builder.member();
      if (version_ == 0 || member.comm == 0 || member.rank < 0 || checked_rank(pid) < 0) continue;
      capture_.seats_by_pid[pid] = {member.comm, member.rank};
      capture_.members.push_back(std::move(builder).finish(capture_));
    }
    for (auto& [step, period] : capture_.training_steps)
      period = {time_after(capture_.base, period.start), time_after(capture_.base, period.end)};
    for (auto& [device, kernels] : kernels_)
      if (!kernels.others.empty() && !kernels.nccl.empty())
        capture_.exposures.push_back(exposure_of(device, std::move(kernels)));
    return std::move(capture_);
  }

 private:
  struct Begun {
    Kind kind;
    Name function;
    SliceArgs args;
    Nanos start;
    Rail* rail;
  };

  struct Kernels {
    std::vector<Period> nccl, others;
  };

  static Exposure exposure_of(int device, Kernels kernels) {
    constexpr Period kAlways{-kForever, kForever};
    kernels.nccl = united(std::move(kernels.nccl));
    kernels.others = united(std::move(kernels.others));
    const double communication = time_within(kernels.nccl, kAlways),
                 compute = time_within(kernels.others, kAlways);
    kernels.others.insert(kernels.others.end(), kernels.nccl.begin(), kernels.nccl.end());
    return {device, communication, time_within(united(std::move(kernels.others)), kAlways) - compute};
  }

  void add(const Begun& begun, Nanos end, const Slice& slice) {
    if (begun.kind != Kind::kFabric)
      return builder_of(slice.pid).add(begun.kind, begun.function, begun.args, begun.start, end, slice.tid);
    if (!begun.rail) return;
    begun.rail->link_mbps = begun.args.link_mbps;
    begun.rail->add(begun.args.bytes, end - begun.start, begun.args.flags, 1);
  }

  Rail* rail_of(std::string_view nic) {
    const bool has_room = capture_.rails.size() < kMaxNames;
    return has_room || capture_.rails.contains(std::string(nic)) ? &capture_.rails[std::string(nic)]
                                                                 : nullptr;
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
      else if (key == "type" && string_of(value) == "dump") capture_.type = Capture::kDump;
      else if (key == "reason") capture_.reason = string_of(value);
      else if (key == "host") capture_.host = string_of(value);
      else if (key == "job") capture_.job = string_of(value);
      else if (key == "pid") capture_.pid = integer_of(value);
      else if (key == "rank") capture_.rank = rank_of(value);
      else if (key == "world_size") capture_.world_size = std::max(rank_of(value), 0);
      else if (key == "process_start_unix_ns") capture_.process_start = time_after(integer_of(value), 0);
      else if (key == "start_unix_ns") capture_.started = time_after(integer_of(value), 0);
      else if (key == "stop_unix_ns") capture_.stopped = time_after(integer_of(value), 0);
      else if (key == "dropped_events") capture_.dropped = std::max<std::int64_t>(integer_of(value), 0);
      else if (simdjson::dom::array comms; key == "communicators" && !value.get(comms))
        for (const Element comm : comms) on_communicator(comm);
    }
    if (version_ > trace_format::kVersion)
      throw std::runtime_error(words("written by a newer Ringside (format version ", version_, ")"));
  }
  // clang-format on

  void on_communicator(Element comm) {
    Element value;
    if (comm["pid"].get(value)) return;
    Member& member = builder_of(integer_of(value)).member();
    if (!comm["comm"].get(value) && comm_hash_of(value) != 0) member.comm = comm_hash_of(value);
    if (!comm["rank"].get(value) && rank_of(value) >= 0) member.rank = rank_of(value);
    if (!comm["ranks"].get(value)) member.ranks = std::max(rank_of(value), 0);
    if (!comm["name"].get(value)) member.name = string_of(value);
  }

  void on_event(Object event) {
    const Slice slice(event);
    if (slice.phase == 'M') {
      if (slice.name == trace_format::kRunningMetadata && slice.args) on_metadata(*slice.args);
      return;
    }
    if (!slice.has_time) return void(++timeless_);
    ++capture_.events;
    is_kineto_ |= has_schema_;
    capture_.first_event = std::min(capture_.first_event, slice.start);
    capture_.last_event = std::max(capture_.last_event, slice.start + slice.duration);
    if (slice.category == "wait") {
      const auto* name = std::ranges::find(trace_format::kWaitNames, slice.name);
      if (name != trace_format::kWaitNames.end())
        builder_of(slice.pid).add_wait(static_cast<Wait>(name - trace_format::kWaitNames.begin()),
                                       slice.start, slice.duration, slice.tid);
    } else if (const std::optional<Kind> kind = kind_of(slice.category); kind && !has_schema_) {
      on_operation(*kind, slice, event);
    } else if (slice.category == "training_step") {
      if (const SliceArgs args(slice); !(args.flags & flag::kUnfinished))
        capture_.training_steps.emplace_back(args.step, Period{slice.start, slice.start + slice.duration});
    } else if (slice.category == trace_format::kGpuKernel && !has_schema_) {
      const SliceArgs args(slice);
      Kernels& kernels = kernels_[args.device];
      (args.is_nccl ? kernels.nccl : kernels.others).push_back({slice.start, slice.start + slice.duration});
    } else if (version_ == 0 && (slice.category == "cpu_op" || slice.category == "user_annotation")) {
      capture_.pid = slice.pid;
    }
  }

  void on_operation(Kind kind, const Slice& slice, Object event) {
    Begun begun{kind, is_task(kind) ? name_of(slice.name) : Name::kNone, SliceArgs(slice), slice.start,
                nullptr};
    if (slice.name.starts_with("send")) begun.args.flags |= flag::kSend;
    if (kind == Kind::kFabric && slice.phase != 'e') begun.rail = rail_of(begun.args.nic);
    if (slice.phase == 'X') return add(begun, slice.start + slice.duration, slice);
    Element id;
    if (event["id2"]["local"].get(id)) return;
    if (slice.phase == 'b') {
      begun_.try_emplace(std::string(string_of(id)), begun);
    } else if (const auto pair = begun_.extract(std::string(string_of(id)))) {
      const Nanos start = pair.mapped().start;
      add(pair.mapped(), std::clamp(slice.start, start, start + kLongestDuration), slice);
    }
  }

  Capture capture_;
  std::int64_t version_ = 0;
  std::uint64_t timeless_ = 0;
  bool has_schema_ = false, is_kineto_ = false;  // PyTorch's traces have a schema and events
  bool has_last_word_ = false;  // the closing metadata, which sorted keys put before the running
  std::map<std::int64_t, MemberBuilder> builders_;
  std::map<std::string, Begun> begun_;
  std::map<int, Kernels> kernels_;  // by device
};

}  // namespace

Capture read_trace(JsonFile& file, std::vector<std::string>& problems) {
  return TraceReader().read(file, problems);
}

}  // namespace ringside::cli
