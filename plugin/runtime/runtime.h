// Ringside in one process: started by whichever comes first, NCCL or the program, and never destroyed,
// because NCCL's threads go on calling while the process exits.
#pragma once

#include <ringside/ringside.h>

#include "plugin/base/log.h"
#include "plugin/control/server.h"
#include "plugin/nccl/mask.h"
#include "plugin/runtime/worker.h"

namespace ringside {

// Methods throw std::system_error, whose code is the errno for the caller.
class Runtime {
 public:
  // Starts it if need be. A start that failed is not tried again.
  static Runtime& get();
  // Null if it has not started.
  static Runtime* running();

  // `comm` has what NCCL told of it, and gets the rest. Returns its context.
  Handle open_communicator(Communicator& comm, int* mask, Logger logger);
  void close_communicator(Handle context);

  Collector::OutputPtr start_trace(const TraceRequest& request);
  // These return the file's path.
  std::string stop_trace(Nanos timeout);
  std::string dump(const std::string& path);
  void hear_from_peer(const control::Request& request);
  ringside_counters counters();
  // Changes what is given, and returns the result.
  Recording change_recording(std::optional<std::uint32_t> sample_weight, std::optional<bool> paused);
  void add_map(StoredMap map);

  Capture& capture() { return *capture_; }
  const Settings& settings() const { return settings_; }

 private:
  Runtime();
  static void on_exit(int status, void* argument) noexcept;
  static void hear_from_python(const PythonReport& report) noexcept;
  static void reset_in_child();
  void open_to_outside();
  void want_extras(EventSet extras);
  void apply_wanted();
  void end_gpu_timing_if_due(void** starting_group);

  Settings settings_;
  CapturePtr capture_;
  Collector collector_;
  Worker worker_{collector_};
  control::Server control_;

  std::mutex mutex_;  // for the rest
  nccl::ActivationMask mask_;
  CommId last_comm_ = 0;
  EventSet always_ = 0, extras_ = 0;
  GpuTimingState gpu_timing_{};
  bool paused_ = false, exiting_ = false;
};

}  // namespace ringside
