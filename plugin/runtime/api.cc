// The functions of ringside.h.
#include <ringside/ringside.h>

#include <cstdio>
#include <cstring>

#include "plugin/capture/current.h"
#include "plugin/capture/recorder.h"
#include "plugin/runtime/runtime.h"

namespace ringside {
namespace {

constexpr std::size_t kLargestStruct = 4096;
constexpr std::uint64_t kLongestMilliseconds = 365ULL * 24 * 3600 * 1000;

template <typename Body>
int guarded(Body body) noexcept try {
  return body();
} catch (const std::system_error& error) {
  return -error.code().value();
} catch (const std::exception&) {
  return -ENOMEM;
}

// Fields that the caller's header lacks are zero, and so must be those that ours lacks.
template <typename Options>
Options read_options(const Options* given) {
  Options options{};
  if (!given) return options;
  const std::size_t size = given->size;
  if (size < sizeof size || size > kLargestStruct) throw_error(EINVAL, "bad size");
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  const std::size_t known = std::min(size, sizeof options);
  if (std::any_of(bytes + known, bytes + size, std::identity())) throw_error(E2BIG, "unknown option");
  std::memcpy(&options, bytes, known);
  return options;
}

Nanos from_milliseconds(std::uint64_t count) {
  return static_cast<Nanos>(std::min(count, kLongestMilliseconds)) * kMillisecond;
}

std::string path_option(const char* path) { return path && *path ? resolve_path(path) : ""; }

template <typename Options>
int give_path(const Options& options, const std::string& path) {
  if (options.path_out) std::snprintf(options.path_out, options.path_out_size, "%s", path.c_str());
  return 0;
}

int refuse(const std::string& message) {
  warn(message);
  return -EINVAL;
}

template <typename Body>
int on_this_thread(Body body) noexcept {
  return guarded([&] {
    Capture& capture = Runtime::get().capture();
    ThreadState* thread = current_thread(capture);
    return thread ? body(capture, *thread) : -EAGAIN;
  });
}

int annotate_by_name(RecordType type, const char* name) {
  if (!name) return -EINVAL;
  const std::string_view text(name, strnlen(name, RINGSIDE_MAX_NAME_BYTES + 1));
  if (text.size() > RINGSIDE_MAX_NAME_BYTES) return -ENAMETOOLONG;
  return on_this_thread([&](Capture& capture, ThreadState& thread) {
    const bool pushes = type == RecordType::kRangePush;
    if (pushes && thread.range_depth == RINGSIDE_MAX_RANGE_DEPTH) return -EOVERFLOW;
    Recorder(capture, thread).annotate(type, thread.range_depth, text);
    thread.range_depth += pushes;
    return 0;
  });
}

}  // namespace
}  // namespace ringside

using namespace ringside;

int ringside_trace_start(const ringside_trace_options* given) {
  return guarded([&] {
    const ringside_trace_options options = read_options(given);
    const auto events = parse_event_set(options.events ? options.events : "");
    if (!events)
      return refuse("ringside_trace_start: events takes " + event_set_syntax() + ", not " + options.events);
    if (options.max_bytes != 0 && options.max_bytes < kSmallestTraceLimit)
      return refuse("ringside_trace_start: max_bytes must be at least " +
                    std::to_string(kSmallestTraceLimit));
    Runtime::get().start_trace({path_option(options.path), from_milliseconds(options.duration_ms),
                                with_ancestors(*events), options.max_bytes});
    return 0;
  });
}

int ringside_trace_stop(const ringside_stop_options* given) {
  return guarded([&] {
    const ringside_stop_options options = read_options(given);
    const Nanos timeout = options.timeout_ms ? from_milliseconds(options.timeout_ms) : kDefaultStopTimeout;
    return give_path(options, Runtime::get().stop_trace(timeout));
  });
}

int ringside_dump(const ringside_dump_options* given) {
  return guarded([&] {
    const ringside_dump_options options = read_options(given);
    return give_path(options, Runtime::get().dump(path_option(options.path)));
  });
}

int ringside_range_push(const char* name) { return annotate_by_name(RecordType::kRangePush, name); }
int ringside_mark(const char* name) { return annotate_by_name(RecordType::kMark, name); }

int ringside_range_pop() {
  return on_this_thread([](Capture& capture, ThreadState& thread) {
    if (thread.range_depth == 0) return -EINVAL;
    Recorder(capture, thread).annotate(RecordType::kRangePop, --thread.range_depth);
    return 0;
  });
}

// For the Python package alone, which puts it in gc.callbacks. It never starts Ringside.
extern "C" RINGSIDE_API void ringside_python_gc(const wchar_t* phase, const void* /*details*/) {
  constexpr Nanos kLeastPause = kMillisecond;
  static std::atomic<Nanos> began;
  const Nanos now = monotonic_now();
  const bool starts = std::wstring_view(phase) == L"start";
  const Nanos since = began.exchange(starts ? now : 0, std::memory_order_relaxed);
  if (starts || since == 0 || now - since < kLeastPause || !Runtime::running()) return;
  on_this_thread([pause = now - since](Capture& capture, ThreadState& thread) {
    Recorder(capture, thread)
        .annotate(RecordType::kGcPause, std::min<Nanos>(pause / kMicrosecond, UINT32_MAX));
    return 0;
  });
}

int ringside_step() {
  return on_this_thread([](Capture& capture, ThreadState& thread) {
    Recorder(capture, thread).annotate(RecordType::kTrainingStep, capture.training_step.add(1) + 1);
    return 0;
  });
}

int ringside_step_set(uint32_t step) {
  return on_this_thread([step](Capture& capture, ThreadState& thread) {
    capture.training_step.set(step);
    Recorder(capture, thread).annotate(RecordType::kTrainingStep, step);
    return 0;
  });
}

int ringside_leave_out_begin() {
  return on_this_thread([](Capture& /*capture*/, ThreadState& thread) {
    ++thread.leave_out_depth;
    return 0;
  });
}

int ringside_leave_out_end() {
  return on_this_thread([](Capture& /*capture*/, ThreadState& thread) {
    if (thread.leave_out_depth == 0) return -EINVAL;
    --thread.leave_out_depth;
    return 0;
  });
}

int ringside_counters_read(ringside_counters* counters) {
  if (!counters || counters->size < sizeof counters->size || counters->size > kLargestStruct) return -EINVAL;
  return guarded([&] {
    ringside_counters values = Runtime::get().counters();
    values.size = counters->size;
    std::memset(counters, 0, values.size);
    std::memcpy(counters, &values, std::min(values.size, sizeof values));
    return 0;
  });
}
