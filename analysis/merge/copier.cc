#include "analysis/merge/copier.h"

#include <unordered_map>
#include <unordered_set>

#include "analysis/text/phrases.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/trace/format.h"
#include "common/trace/json_cursor.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kTextHeld = 1 << 20;
// Above any thread id that Linux gives out.
constexpr std::int64_t kFirstNamedTid = 1 << 23;

using Fingerprints = std::unordered_set<std::uint64_t>;

std::uint64_t hash_of(std::string_view text) { return std::hash<std::string_view>()(text); }

Detail detail_of(const Slice& slice) {
  for (const std::string_view category : {"coll", "p2p", "p2p_group", "range", "mark", "training_step"})
    if (slice.category == category) return Detail::kCollectives;
  const bool of_channel = slice.category == "proxy_op" || slice.category == "kernel" ||
                          slice.category == "flow" || slice.category == trace_format::kGpuKernel;
  return of_channel ? Detail::kChannels : Detail::kSteps;
}

class Copier {
 public:
  // `earlier` has the slices of the process's files so far, if any of its files overlap.
  Copier(const Placement& placement, const Selection& selection, const TimelineSink& sink,
         Fingerprints* earlier)
      : placement_(placement),
        selection_(selection),
        sink_(sink),
        earlier_(earlier),
        is_kineto_(placement.capture->type == CaptureType::kKineto) {}

  std::uint64_t copy(Progress& progress, Arrows& arrows) && {
    JsonFile(placement_.capture->source, progress)
        .read([](std::string_view, Element) {}, [this](Object event) { on_event(event); });
    sink_(text_);
    arrows.add(ends_);
    if (earlier_) earlier_->merge(own_);
    return slices_;
  }

 private:
  struct Track {
    std::int64_t pid, tid;
  };

  // PyTorch uses text for some pids and tids, and Perfetto takes only numbers.
  Track track_of(const Slice& slice, Object event) {
    if (!is_kineto_) return {placement_.first_pid + slice.pid, slice.tid};
    const auto text = [&](const char* key) -> std::string {
      const Value value = member_of(event, key);
      if (!value) return "";
      return value->is_string() ? std::string(string_of(value)) : simdjson::minify(*value);
    };
    const auto [process, is_new] =
        pids_.try_emplace(text("pid"), std::min<unsigned>(pids_.size() + 1, kKinetoPids));
    Track track{placement_.first_pid + process->second, slice.tid};
    if (is_new) name_process(track.pid, process->first);
    if (slice.tid >= 0 && slice.tid < kFirstNamedTid) return track;
    const auto [thread, unnamed] =
        tids_.try_emplace({track.pid, text("tid")}, kFirstNamedTid + std::ssize(tids_));
    track.tid = thread->second;
    if (unnamed && !thread->first.second.empty())
      add_metadata("thread_name", track, "name", json_string(thread->first.second));
    return track;
  }

  void add_metadata(std::string_view name, Track track, std::string_view key, const std::string& json) {
    text_ += fmt::format(R"(,{{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"{}":{}}}}})", name, track.pid,
                         track.tid, key, json);
    text_ += '\n';
  }

  void name_process(std::int64_t pid, std::string_view name) {
    add_metadata("process_name", {pid, 0}, "name",
                 json_string(fmt::format("{}: {}", placement_.title, name)));
    add_metadata("process_sort_index", {pid, 0}, "sort_index", std::to_string(pid));
  }

  void on_metadata(const Slice& slice, Object event) {
    Value title;
    if (slice.name == "thread_name" || slice.name == "thread_sort_index") {
      text_ += rewritten(event, track_of(slice, event), std::nullopt);
    } else if (slice.name == "process_name") {
      title = slice.arg("name");
    } else if (slice.name == "process_labels") {
      title = slice.arg("labels");  // PyTorch's says whether it is the CPU, or which GPU
    }
    if (title) name_process(track_of(slice, event).pid, string_of(title));
  }

  bool is_repeat(const Slice& slice, Nanos start) {
    if (!earlier_ || is_kineto_) return false;
    // Each file reads the wall clock anew, so times differ a little. Only marks have nothing else to go by.
    const Nanos when = slice.phase == 'i' ? start / kMillisecond : 0;
    const std::uint64_t print = hash_words(slice.pid, hash_of(slice.name), slice.duration, when,
                                           slice.args ? hash_of(simdjson::minify(*slice.args)) : 0);
    own_.insert(print);
    return earlier_->contains(print);
  }

  bool is_wanted(const Slice& slice, Nanos start) {
    if (!is_kineto_ && detail_of(slice) > selection_.detail) return false;
    if (slice.category == "wait" && !is_kineto_) return step_kept_[slice.lane()];
    // Half a pair would spoil its track.
    const bool is_half = std::string_view("beBE").find(slice.phase) != std::string_view::npos;
    const bool in_window = is_half || (start + slice.duration >= selection_.from && start <= selection_.to);
    const bool is_slice = slice.phase == 'X' || slice.phase == 'i';
    const bool wanted = in_window && (is_slice ? !is_repeat(slice, start) : !placement_.overlaps || is_half);
    if (slice.category == "proxy_step") step_kept_[slice.lane()] = wanted;
    return wanted;
  }

  std::string rewritten(Object event, Track track, std::optional<Nanos> start) const {
    std::string line = fmt::format(R"(,{{"pid":{},"tid":{})", track.pid, track.tid);
    if (start) line += R"(,"ts":)" + timestamp_text(*start);
    for (const simdjson::dom::key_value_pair field : event) {
      if (field.key == "id") {  // it must be unique among all files
        const std::uint64_t id =
            hash_words(hash_of(placement_.capture->path), hash_of(simdjson::minify(field.value)));
        line += fmt::format(R"(,"id":"{}")", hex(id));
      } else if (field.key != "pid" && field.key != "tid" && field.key != "ts") {
        line += ',';
        line += simdjson::minify(field);
      }
    }
    return line += "}\n";
  }

  // An arrow is written when its second end comes, so that no filter leaves half of one.
  void on_arrow_end(const Slice& slice, Object event, std::string line) {
    Element id;
    if (event["id"].get(id)) return;
    const auto [first, is_new] =
        half_arrows_.try_emplace(std::string(slice.category) + simdjson::minify(id), slice.phase, line);
    if (is_new || first->second.first == slice.phase) return;
    text_ += first->second.second + line;
    half_arrows_.erase(first);
  }

  void on_event(Object event) {
    const Slice slice(event);
    if (!is_kineto_ && (slice.pid < 0 || slice.pid > kMaxRanks || placement_.hidden_pids.contains(slice.pid)))
      return;
    if (slice.phase == 'M') return on_metadata(slice, event);
    const Nanos start = time_after(0, std::clamp(placement_.shift, -kForever, kForever) + slice.start);
    if (!slice.has_time || !is_wanted(slice, start)) return;
    const Track track = track_of(slice, event);
    std::string line = rewritten(event, track, start);
    if (slice.phase == 's' || slice.phase == 'f') return on_arrow_end(slice, event, std::move(line));
    text_ += line;
    slices_ += slice.phase == 'X' || slice.phase == 'b' || slice.phase == 'i';
    if (const auto end =
            is_kineto_ ? std::nullopt : arrow_end_of(slice, names_, placement_.job, track.pid, start))
      ends_.push_back(*end);
    if (text_.size() < kTextHeld) return;
    sink_(text_);
    text_.clear();
  }

  const Placement& placement_;
  const Selection& selection_;
  const TimelineSink& sink_;
  Fingerprints* earlier_;
  const bool is_kineto_;
  NameTable names_;
  Fingerprints own_;
  std::string text_;
  std::uint64_t slices_ = 0;
  std::vector<ArrowEnd> ends_;
  std::unordered_map<std::uint64_t, bool> step_kept_;  // the last on each lane, which its waits follow
  std::map<std::string, std::pair<char, std::string>> half_arrows_;
  std::map<std::string, unsigned> pids_;
  std::map<std::pair<std::int64_t, std::string>, std::int64_t> tids_;
};

}  // namespace

std::uint64_t copy_events(const std::vector<Placement>& group, const Selection& selection, Progress& progress,
                          const TimelineSink& sink, Arrows& arrows) {
  Fingerprints written;
  Fingerprints* earlier = std::ranges::any_of(group, &Placement::overlaps) ? &written : nullptr;
  std::uint64_t slices = 0;
  for (const Placement& placement : group)
    slices += Copier(placement, selection, sink, earlier).copy(progress, arrows);
  return slices;
}

}  // namespace ringside::analysis
