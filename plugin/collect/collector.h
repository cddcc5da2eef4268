// Drains the rings, and passes each event to the sample map, the history and the running trace.
// One thread calls all of it, and it never waits for a disk or for the job.
#pragma once

#include <functional>
#include <span>

#include "plugin/capture/drain.h"
#include "plugin/collect/history.h"
#include "plugin/collect/tracing.h"
#include "plugin/collect/watchdog.h"
#include "plugin/probes/cpu.h"
#include "plugin/probes/own_ending.h"
#include "plugin/sample/sample_writer.h"

struct ringside_counters;

namespace ringside {

struct TraceRequest {
  std::string path;  // empty for the output folder
  Nanos duration = 0;
  EventSet events = 0;
  std::uint64_t max_bytes = 0;  // 0 for the setting
  bool is_remote = false;       // not the program's own, so its ringside_trace_stop leaves it alone
};

class Collector final : private EventSink {
 public:
  using OutputPtr = std::shared_ptr<Output>;
  using OnHang = std::function<void(const std::vector<std::uint64_t>&)>;
  using OnIdle = std::function<void(const std::vector<control::CallCount>&)>;

  // `want_extras` is told what the running trace needs, whenever that changes. `on_map` is called once
  // the process has a map, and `on_hang` with the hashes of its communicators whenever it reports a hang.
  // `on_idle` is called once it has done nothing for as long as a hang takes.
  Collector(
      Capture& capture, const Settings& settings, std::uint64_t seed,
      std::function<void(EventSet)> want_extras, std::function<void()> on_map = [] {},
      OnHang on_hang = [](const auto& /*comms*/) {}, OnIdle on_idle = [](const auto& /*calls*/) {});

  // Takes in all that was recorded before the call. Returns how long the next call can wait.
  Nanos collect();

  void set_environment(std::string text);
  void follow_nccl_errors(const char* buffer) { ending_.follow_nccl_errors(buffer); }
  void hear_from_python(const PythonReport& report);
  // `always`: what is recorded with no trace running.
  void open_communicator(const Communicator& comm, EventSet always);
  // Calls `done` when its last events are out, with the dump if it was aborted with work in flight.
  void close_communicator(CommId comm, std::function<void(OutputPtr)> done);

  // These two throw std::system_error: EBUSY, or the reason why there is no thread.
  OutputPtr start_trace(const TraceRequest& request);
  OutputPtr dump(const std::string& path, DumpReason reason);
  OutputPtr dump_being_written() const;
  // Dumps if it is in one of these communicators, and no other dump will show where it is.
  void on_hang_of_peer(std::span<const std::uint64_t> comms);
  // Reports a hang if it has long been behind that peer.
  void on_calls_of_peer(std::span<const control::CallCount> calls);
  // Calls `done` when the trace has all its events; with null if there is none whose result is untold.
  void stop_trace(Nanos timeout, std::function<void(OutputPtr)> done);
  void forget_trace(const OutputPtr& output);

  const ringside_process& process() const { return process_; }
  bool has_bpf_map() const { return sample_writer_.has_bpf_map(); }
  std::string map_file() const { return sample_writer_.map_file(); }
  void add_map(StoredMap map);
  Recording recording() const { return sample_writer_.recording(); }
  void set_recording(Recording recording);

  void read_counters(ringside_counters& counters);
  // At exit: ends everything, and returns the files that are still being written.
  std::vector<OutputPtr> finish(int exit_status);

 private:
  struct Closing {
    CommId comm;
    Nanos since;
    std::function<void(OutputPtr)> done;
  };

  void on_event(const Event& event, const Communicator& comm) override;
  void on_annotation(const Annotation& annotation) override;
  void on_step(Handle op_handle, const Event& op, const Step& step, const Communicator& comm);

  Nanos now() const { return clock_.to_time(read_ticks()); }
  void look_at(const Record& record);
  void open_map();
  void probe_cpu(bool at_once);
  void finish_closings(bool force);
  OutputPtr report_and_dump(const std::string& message, DumpReason reason);
  void watch_for_hangs();
  void report_hang(const std::string& message);
  void tell_if_resumed();
  void show_latest(Dump& dump);
  OutputPtr write_out(std::shared_ptr<Dump> dump, const std::string& path, DumpReason reason);
  void close_trace();
  void read_own_cpu_time();
  void publish();
  void publish_now();
  std::string path_or_output_folder(const std::string& path) const;
  CaptureInfo capture_beginning_now(const char* type) const;
  CaptureSummary summary();
  ringside_losses losses() const;

  Capture& capture_;
  const Settings& settings_;
  std::function<void(EventSet)> want_extras_;
  std::function<void()> on_map_;
  OnHang on_hang_;
  OnIdle on_idle_;
  ringside_process process_;
  ringside_recorder recorder_{};

  TickClock clock_;
  Drain drain_{capture_};
  Joiner joiner_{capture_, clock_, *this};
  SampleWriter sample_writer_;
  History history_{settings_.dump_span};
  Watchdog watchdog_;
  CpuProbe cpu_;
  CpuProbe::Totals cpu_before_trace_;
  OwnEnding ending_;
  std::string environment_;

  EventSet always_ = 0;
  bool wants_map_ = false, has_communicator_ = false, warned_of_loss_ = false;
  Nanos seen_until_ = 0, last_active_ = 0;
  bool state_changed_ = false;
  Nanos next_state_ = 0, next_cpu_reading_ = 0;
  std::vector<Closing> closings_;

  std::optional<Tracing> tracing_;
  std::vector<std::function<void(OutputPtr)>> stop_waiters_;
  DumpFiles dump_files_{settings_};
  OutputPtr last_trace_, last_dump_, last_resumption_;
  OutputPtr last_in_dump_files_;  // the later of the last two
  Nanos dumped_for_hang_at_ = 0, next_resumption_ = 0, last_record_at_ = 0;
  OutputPtr untold_trace_;            // the program's own, until it has asked for the result
  std::uint64_t trace_overflow_ = 0;  // but for what tracing_ and last_trace_ still hold
};

}  // namespace ringside
