// The sequences of callbacks that NCCL makes for a communicator's work, in each ABI version.
#pragma once

#include <unistd.h>

#include <map>

#include "loaded_plugin.h"

namespace driver {

constexpr std::uint64_t kStepBytes = 4096;

// A GPU's clock, far from any of the host's.
std::uint64_t gpu_now(std::int64_t offset = 0);

// One proxy operation. Each step is posted, made ready, passed on and done, in that order.
class Transfer {
 public:
  struct Spec {
    bool sends = true;
    int steps = 1, channel = 0, peer = 1, rank = 0;
    int pid = getpid();
    bool queued = false;  // do not report progress yet
  };
  Transfer(const LoadedPlugin& plugin, void* context, void* task, const Spec& spec);

  void* post(int step);
  // A send's data has come from the GPU; a receive's has arrived.
  void ready(int step, std::uint64_t bytes = kStepBytes);
  // A send is on the wire; a receive has been flushed.
  void pass_on(int step, std::uint64_t bytes = kStepBytes);
  void done(int step, bool with_stop = true);
  void stop() const { plugin_.stop(handle); }
  // Every step, and the stop.
  void run(std::uint64_t bytes = kStepBytes);

  void* handle;

 private:
  void tell(int step, State op_state, int step_state, std::uint64_t bytes);

  const LoadedPlugin& plugin_;
  void* context_;
  Spec spec_;
  std::array<void*, 8> steps_{};
  std::uint64_t total_ = 777'000;  // NCCL does not reset it between operations
};

class Comm {
 public:
  explicit Comm(LoadedPlugin& plugin, const CommSpec& spec = {})
      : plugin(plugin), spec(spec), context(plugin.init(spec)) {}
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm() { finalize(); }
  void finalize();

  void* start(const Descriptor& descriptor) const { return plugin.start(context, descriptor); }
  Descriptor describe(std::uint64_t type, void* parent = nullptr) const {
    return {plugin.version, type, parent};
  }

  // The API events alone, from v5. Returns the call's handle.
  void* call(const Task& task) const;
  // A plan with these tasks, whose calls have been made. Returns the tasks' handles.
  std::vector<void*> launch(std::vector<Task> tasks, const std::vector<void*>& calls);
  // Both, as one group.
  std::vector<void*> enqueue_group(const std::vector<Task>& tasks);
  void* enqueue(const Task& task = {}) { return enqueue_group({task}).front(); }

  Transfer transfer(void* task, Transfer::Spec how = {}) const;
  void* start_kernel(void* task, int channel, std::uint64_t stamp) const;
  void stop_kernel(void* kernel, std::uint64_t stamp) const;

  // A ring's network work on every channel, and its kernels if the mask asks for them.
  void progress(void* task, int channels = 1, int steps = 2) const;
  void all_reduce(int channels = 1, int steps = 2);

  LoadedPlugin& plugin;
  const CommSpec spec;
  void* const context;

 private:
  std::map<std::string, std::int64_t> next_seq_;
  bool finalized_ = false;
};

}  // namespace driver
