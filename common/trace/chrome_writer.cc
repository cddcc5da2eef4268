#include "common/trace/chrome_writer.h"

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/trace/format.h"

namespace ringside {
namespace {

// Small enough to stay in a core's cache between being filled and being written.
constexpr std::size_t kBufferBytes = 256 << 10;
// More than one event can take, with every name at its longest and escaped.
constexpr std::size_t kEventBytes = 8 << 10;
constexpr std::size_t kCounterPointBytes = 112, kArrowBytes = 224;
// Tasks whose own event was dropped never claim their targets.
constexpr std::size_t kMaxArrowsHeld = 1 << 16;

constexpr std::uint32_t kTrainingStepTid = 2;
// Above any thread id that Linux gives out.
constexpr std::uint32_t kFirstTrackTid = 1 << 23;
constexpr std::size_t kMaxApplicationTracks = 4096;

// Each wait's slice, up to the end of its name.
constexpr auto kWaitHeads = [] {
  constexpr std::string_view kStart = R"(,{"ph":"X","cat":"wait","name":")";
  std::array<Padded<48>, kTimedWaits> heads{};
  for (unsigned wait = 0; wait < kTimedWaits; ++wait) {
    auto& [bytes, length] = heads[wait];
    const auto* end =
        std::ranges::copy(trace_format::kWaitNames[wait], std::ranges::copy(kStart, bytes.data()).out).out;
    length = end - bytes.data();
  }
  return heads;
}();

JsonCursor write_waits(JsonCursor out, const ChromeWriter::Place& place, const Event& step, Nanos start) {
  if (start < 0) return out;
  for (const Wait wait : waits_of_step(step.has(flag::kSend))) {
    const Nanos length = step.waits[wait];
    if (length > kRoundingMargin)
      out(kWaitHeads[wait], place, Micros{start}, R"(,"dur":)", Micros{length - kRoundingMargin}, "}\n");
    start += length;
  }
  return out;
}

std::string nic_track_name(const Event& event, const NameTable& names) {
  const std::uint32_t mbps = event.fabric.link_mbps;
  const std::string speed =
      mbps % 1000 == 0 ? std::to_string(mbps / 1000) + " Gb/s" : std::to_string(mbps) + " Mb/s";
  return std::string(names[event.fabric.nic]) + (mbps == 0 ? "" : " (" + speed + ")") +
         (event.has(flag::kSend) ? " send" : " recv");
}

std::string title_of(const Communicator& comm) {
  if (comm.id == 0) return "work for other processes";
  const std::string of = comm.ranks > 0 ? " of " + std::to_string(comm.ranks) : "";
  // Viewers put the pid after this, so it must not end in a number.
  return "rank " + std::to_string(comm.rank) + of + " in " +
         (comm.name.empty() ? "communicator" : comm.name) + " (" + hex(comm.hash) + ")";
}

}  // namespace

ChromeWriter::ChromeWriter(Write write, const CaptureInfo& info, const NameTable& names)
    : write_(std::move(write)),
      names_(names),
      info_(info),
      base_(info.base_unix_time() - info.unix_offset),
      buffer_(kBufferBytes) {
  for (const bool sends : {false, true}) {
    auto& [bytes, length] = step_heads_[sends];
    const Event step{.kind = Kind::kProxyStep, .flags = sends ? flag::kSend : Flags{0}};
    length = write_head(JsonCursor(bytes.data()), step).position() - bytes.data();
  }
  commit(cursor()(trace_format::kBegin, info.base_unix_time(), trace_format::kEventsBegin,
                  R"({"ph":"M","name":")", trace_format::kRunningMetadata, R"(","pid":1,"tid":0,"args":)",
                  opening_metadata(info), "}\n"));
  flush();
}

JsonCursor ChromeWriter::cursor() {
  if (used_ + kEventBytes > buffer_.size()) [[unlikely]]
    flush();
  return JsonCursor(buffer_.data() + used_);
}

void ChromeWriter::flush() {
  written_ += used_;
  write_({buffer_.data(), std::exchange(used_, 0)});
}

std::uint64_t ChromeWriter::bytes_held_back() const {
  return in_flight_.held() * kCounterPointBytes + arrows_held_ * kArrowBytes;
}

void ChromeWriter::write_running_metadata(std::string_view json) {
  commit(cursor()(R"(,{"ph":"M","name":")", trace_format::kRunningMetadata, R"(","pid":1,"tid":0,"args":)",
                  json, "}\n"));
}

void ChromeWriter::note_dropped(std::uint64_t events) {
  if (std::exchange(dropped_noted_, events) != events)
    write_running_metadata(R"({"dropped_events":)" + std::to_string(events) + "}");
}

void ChromeWriter::name_process(std::uint32_t pid, const std::string& name) {
  commit(cursor()(R"(,{"ph":"M","name":"process_name","pid":)", pid, R"(,"tid":0,"args":{"name":)",
                  json_string(name), "}}\n", R"(,{"ph":"M","name":"process_sort_index","pid":)", pid,
                  R"(,"tid":0,"args":{"sort_index":)", pid, "}}\n"));
}

void ChromeWriter::name_thread(std::uint32_t pid, std::uint32_t tid, const std::string& name) {
  commit(cursor()(R"(,{"ph":"M","name":"thread_name","pid":)", pid, R"(,"tid":)", tid, R"(,"args":{"name":)",
                  json_string(name), "}}\n", R"(,{"ph":"M","name":"thread_sort_index","pid":)", pid,
                  R"(,"tid":)", tid, R"(,"args":{"sort_index":)", tid, "}}\n"));
}

void ChromeWriter::add(const Communicator& comm) {
  Process& process = processes_[comm.id];
  process = {comm, hex(comm.hash), comm.id + trace_format::kFirstCommPid, std::move(process.tracks)};
  name_process(process.pid, title_of(comm));
  if (comm.id != 0) write_running_metadata(communicator_metadata(comm));
}

ChromeWriter::Process& ChromeWriter::process_of(CommId comm) {
  if (recent_ && recent_->comm.id == comm) [[likely]]
    return *recent_;
  if (!processes_.contains(comm)) comm = 0;
  if (!processes_.contains(comm)) add(Communicator());
  return *(recent_ = &processes_.at(comm));
}

void ChromeWriter::name_application() {
  if (std::exchange(application_is_named_, true)) return;
  name_process(trace_format::kApplicationPid, "application, pid " + std::to_string(info_.process.pid) +
                                                  " on " + text_of(info_.process.host));
}

template <typename MakeName>
std::uint32_t ChromeWriter::place_in_application(std::uint64_t track, Nanos start, Nanos end, MakeName name) {
  name_application();
  if (application_tracks_.size() == kMaxApplicationTracks && !application_tracks_.contains(track)) return 0;
  auto& [first_tid, lanes] =
      application_tracks_
          .try_emplace(track, kFirstTrackTid + application_tracks_.size() * kLanesPerTrack, Lanes())
          .first->second;
  const std::size_t lanes_before = lanes.size();
  const std::uint32_t lane = lanes.place(timestamp(start).value, timestamp(end).value, /*use_gaps=*/false);
  if (lane == kLanesPerTrack) return 0;
  if (lane == lanes_before) name_thread(trace_format::kApplicationPid, first_tid + lane, name());
  return first_tid + lane;
}

void ChromeWriter::add_fabric(const Event& event) {
  const Process& process = event.comm == 0 ? no_communicator_ : process_of(event.comm);
  const std::uint64_t track =
      std::uint64_t{1} << 63 | static_cast<unsigned>(event.fabric.nic) << 1 | event.has(flag::kSend);
  const std::uint32_t tid =
      place_in_application(track, event.start, event.end, [&] { return nic_track_name(event, names_); });
  if (tid == 0) return write_async(trace_format::kApplicationPid, process, event);
  write_slice(trace_format::kApplicationPid, tid, process, event);
}

void ChromeWriter::add_kernel(const Annotation& kernel) {
  const auto stream = static_cast<std::uint32_t>(kernel.thread);
  const std::uint32_t tid =
      place_in_application(std::uint64_t{kernel.number} << 32 | stream, kernel.start, kernel.end, [&] {
        return "GPU " + std::to_string(kernel.number) + " stream " + std::to_string(stream) + " kernels";
      });
  const Micros start = timestamp(kernel.start);
  JsonCursor out = cursor();
  out(R"(,{"ph":"X","cat":")", trace_format::kGpuKernel, R"(","name":)", json_string(kernel.name),
      R"(,"pid":)", trace_format::kApplicationPid, R"(,"tid":)", tid, R"(,"ts":)", start, R"(,"dur":)",
      Micros{timestamp(kernel.end).value - start.value}, R"(,"args":{"device":)", kernel.number,
      R"(,"stream":)", stream);
  if (kernel.type == Annotation::kNcclKernel) out(R"(,"nccl":true)");
  if (kernel.task != 0) out(R"(,"task":)", kernel.task & kTaskIdMask, R"(,"tasks":)", kernel.tasks);
  commit(out("}}\n"));
}

void ChromeWriter::add(const Event& event) {
  if (event.kind == Kind::kFabric) return add_fabric(event);
  Process& process = process_of(event.comm);
  const TrackId track = track_of(event);
  if (track >= process.tracks.size()) [[unlikely]]
    process.tracks.resize(track + 1);
  Lanes& lanes = process.tracks[track];
  const std::size_t lanes_before = lanes.size();
  const std::uint32_t lane = lanes.place(timestamp(event.start).value, timestamp(event.end).value,
                                         is_task(event.kind) || event.kind == Kind::kP2pGroup);
  if (lane == kLanesPerTrack) [[unlikely]]
    return write_async(process.pid, process, event);
  const std::uint32_t tid = track * kLanesPerTrack + lane;
  if (lane == lanes_before) [[unlikely]]
    name_thread(process.pid, tid, track_name(event));

  write_slice(process.pid, tid, process, event);
  if (event.kind == Kind::kProxyStep) {
    in_flight_.add(event, process.comm.id);
    if (in_flight_.full()) write_in_flight(/*all=*/false);
  } else if (event.kind == Kind::kProxyOp && event.task != 0 && !event.has(flag::kForeign)) {
    if (++arrows_held_ > kMaxArrowsHeld) {
      arrow_targets_.clear();
      arrows_held_ = 1;
    }
    arrow_targets_[event.task].push_back({tid, event.start, event.end});
  } else if (is_task(event.kind)) {
    write_arrows(process, event, tid);
  }
}

JsonCursor ChromeWriter::write_head(JsonCursor out, const Event& event) {
  return text_.name(out(R"(,{"ph":"X","cat":")", category_of(event.kind), R"(","name":")"), event);
}

// Kept, as copying text that has only just been written stalls the core.
const ChromeWriter::Place& ChromeWriter::place_of(std::uint32_t pid, std::uint32_t tid) {
  const std::uint64_t key = std::uint64_t{pid} << 32 | tid;
  auto& [known_key, place] = places_[key * kGoldenRatio >> (64 - kPlaceBits)];
  if (std::exchange(known_key, key) != key) [[unlikely]]
    place.length =
        JsonCursor(place.bytes.data())(R"(","pid":)", pid, R"(,"tid":)", tid, R"(,"ts":)").position() -
        place.bytes.data();
  return place;
}

void ChromeWriter::write_slice(std::uint32_t pid, std::uint32_t tid, const Process& process,
                               const Event& event) {
  const Place& place = place_of(pid, tid);
  const Micros start = timestamp(event.start);
  JsonCursor out = cursor();
  if (event.kind == Kind::kProxyStep) [[likely]] {
    out(step_heads_[event.has(flag::kSend)]);
  } else {
    out = write_head(out, event);
  }
  out(place, start, R"(,"dur":)", Micros{timestamp(event.end).value - start.value}, R"(,"args":)");
  out = text_.args(out, event, process.comm, process.comm_hex)("}\n");
  commit(event.kind == Kind::kProxyStep ? write_waits(out, place, event, event.start - base_) : out);
}

// For the rare slice that finds every lane taken.
void ChromeWriter::write_async(std::uint32_t pid, const Process& process, const Event& event) {
  JsonCursor out = cursor();
  ++ids_;
  for (const bool begin : {true, false}) {
    out(R"(,{"ph":")", std::string_view(begin ? "b" : "e"), R"(","cat":")", category_of(event.kind),
        R"(","name":")");
    out = text_.name(out, event);
    out(R"(","pid":)", pid, R"(,"tid":0,"id2":{"local":"0x)", ids_, R"("},"ts":)",
        timestamp(begin ? event.start : event.end), R"(,"args":)");
    out = begin ? text_.args(out, event, process.comm, process.comm_hex) : out("{}");
    out("}\n");
  }
  commit(out);
  if (is_task(event.kind)) claim_arrows(event);
}

std::vector<ChromeWriter::Placed> ChromeWriter::claim_arrows(const Event& task) {
  auto targets = arrow_targets_.extract(task.task);
  if (!targets) return {};
  arrows_held_ -= targets.mapped().size();
  return std::move(targets.mapped());
}

// Each end of an arrow must lie inside its slice, and it cannot point back in time.
void ChromeWriter::write_arrows(const Process& process, const Event& task, std::uint32_t tid) {
  const std::vector<Placed> targets = claim_arrows(task);
  const Nanos from = task.start + kRoundingMargin;
  if (from + kRoundingMargin > task.end || from < base_) return;
  for (const Placed& op : targets) {
    const Nanos to = std::max(op.start, from) + kRoundingMargin;
    if (to + kRoundingMargin > op.end) continue;
    ++ids_;
    commit(cursor()(R"(,{"ph":"s","cat":"flow","name":"net","id":)", ids_, R"(,"pid":)", process.pid,
                    R"(,"tid":)", tid, R"(,"ts":)", timestamp(from), "}\n",
                    R"(,{"ph":"f","bp":"e","cat":"flow","name":"net","id":)", ids_, R"(,"pid":)", process.pid,
                    R"(,"tid":)", op.tid, R"(,"ts":)", timestamp(to), "}\n"));
  }
}

void ChromeWriter::write_in_flight(bool all) {
  in_flight_.release(all, [this](CommId comm, Nanos time, std::int64_t bytes) {
    commit(cursor()(R"(,{"ph":"C","name":"in flight","pid":)", comm + trace_format::kFirstCommPid,
                    R"(,"ts":)", timestamp(time), R"(,"args":{"bytes":)", bytes, "}}\n"));
  });
}

void ChromeWriter::add(const Annotation& annotation) {
  if (annotation.type >= Annotation::kNcclKernel) return add_kernel(annotation);
  constexpr std::uint32_t kPid = trace_format::kApplicationPid;
  const bool is_step = annotation.type == Annotation::kTrainingStep;
  const std::uint32_t tid = is_step ? kTrainingStepTid : annotation.thread;
  name_application();
  if (application_threads_.insert(tid).second) name_thread(kPid, tid, is_step ? "training steps" : "thread");

  const Micros start = timestamp(annotation.start);
  const std::string name =
      json_string(is_step ? "step " + std::to_string(annotation.number) : annotation.name);
  JsonCursor out = cursor();
  out(R"(,{"name":)", name, R"(,"pid":)", kPid, R"(,"tid":)", tid, R"(,"ts":)", start);
  if (annotation.type == Annotation::kMark) return commit(out(R"(,"ph":"i","s":"t","cat":"mark"})", "\n"));
  // Ranges that are cut off together must still nest.
  const Nanos margin = kRoundingMargin * (is_step ? 1 : annotation.number + 1);
  out(R"(,"ph":"X","dur":)",
      Micros{std::max<Nanos>(timestamp(annotation.end).value - start.value - margin, 0)});
  is_step ? out(R"(,"cat":"training_step","args":{"training_step":)", annotation.number)
          : out(R"(,"cat":"range","args":{"depth":)", annotation.number);
  if (annotation.unfinished) out(R"(,"unfinished":true)");
  commit(out("}}\n"));
}

void ChromeWriter::end_events() {
  write_in_flight(/*all=*/true);
  flush();
}

void ChromeWriter::finish(const CaptureSummary& summary) {
  end_events();
  write_("],\"ringside\":" + final_metadata(info_, summary) + "}\n");
}

}  // namespace ringside
