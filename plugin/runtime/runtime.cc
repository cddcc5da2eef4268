#include "plugin/runtime/runtime.h"

#include <pthread.h>

#include <thread>

#include "common/base/text.h"
#include "plugin/base/interned_names.h"
#include "plugin/base/nccl_symbol.h"
#include "plugin/base/thread.h"
#include "plugin/capture/clues.h"
#include "plugin/capture/current.h"
#include "plugin/control/peers.h"
#include "plugin/map/create.h"
#include "plugin/probes/environment.h"
#include "plugin/runtime/remote.h"

namespace ringside {
namespace {

using OutputPtr = Collector::OutputPtr;

// No call into Ringside waits longer than this for the collector.
constexpr Nanos kAnswerTime = 3 * kSecond;
// A send can outlast the stream synchronisation after which a program exits.
constexpr auto kExitGrace = std::chrono::milliseconds(20);

// Plain and zero at first, so that a forked child can start over whatever its parent was doing.
struct Process {
  pthread_mutex_t starting;
  std::atomic<Runtime*> runtime;
  int start_error;
} process;

std::uint64_t fresh_seed() {
  return hash_words(unix_now(), read_ticks(), getpid(), reinterpret_cast<std::uintptr_t>(&process));
}

// NCCL 2.26 and 2.27 can fail with stamps in a large all-to-all (its issue 2039), and tell of no group.
constexpr int kFirstAbiForAuto = 5, kFirstAbiWithoutStampProxy = 7, kFirstAbiWithKernels = 3;

// A run that asks for detail keeps them, whatever they cost.
bool insists_on_gpu_timing(const Settings& settings, const Communicator& first) {
  if (settings.gpu_timing != GpuTiming::kAuto) return settings.gpu_timing == GpuTiming::kOn;
  return (settings.trace && first.abi >= kFirstAbiForAuto) ||
         (with_ancestors(settings.events) & events::kKernel);
}

// From the next ABI on, a stamp that never comes keeps nothing from ending.
bool hides_broadcasts(const Communicator& first) {
  const char* batches = std::getenv("NCCL_ALLGATHERV_ENABLE");
  return first.abi == 6 && !(batches && std::string_view(batches) == "0");
}

bool shm_is_too_small(const Communicator& comm, std::size_t communicators) {
  return comm.abi < kFirstAbiWithoutStampProxy && free_shm_bytes() / communicators < kShmForEachCommunicator;
}

GpuTimingState gpu_timing_at_start(const Settings& settings, const Communicator& first) {
  if (settings.gpu_timing == GpuTiming::kOff) return GpuTimingState::kSetting;
  if (insists_on_gpu_timing(settings, first))
    return first.abi >= kFirstAbiWithKernels ? GpuTimingState::kOn : GpuTimingState::kOldNccl;
  if (first.abi < kFirstAbiForAuto) return GpuTimingState::kOldNccl;
  return shm_is_too_small(first, 1) ? GpuTimingState::kSmallShm : GpuTimingState::kOn;
}

// Every release has one for the whole process, and ignores the argument.
const char* buffer_of_last_error(const void* of_nccl) {
  const auto get = reinterpret_cast<const char* (*)(void*)>(nccl_symbol(of_nccl, "ncclGetLastError"));
  return get ? get(nullptr) : nullptr;
}

std::string path_when_whole(Output& output) {
  if (const int error = output.wait_until_whole()) throw_error(error, "cannot write the file");
  return output.path();
}

}  // namespace

void Runtime::reset_in_child() {
  if (Runtime* parents = running()) parents->control_.forget_in_child();
  forget_capture();
  forget_background_threads();
  set_logger(nullptr);
  pthread_mutex_init(&process.starting, nullptr);
  process.runtime.store(nullptr);
  process.start_error = 0;
}

Runtime* Runtime::running() { return process.runtime.load(); }

Runtime& Runtime::get() {
  if (Runtime* runtime = running()) return *runtime;
  pthread_mutex_lock(&process.starting);
  const std::unique_ptr<pthread_mutex_t, int (*)(pthread_mutex_t*)> unlock(&process.starting,
                                                                           pthread_mutex_unlock);
  if (Runtime* runtime = running()) return *runtime;
  if (process.start_error) throw_error(process.start_error, "Ringside is off");

  static const bool hooked =
      pthread_atfork(nullptr, nullptr, reset_in_child) == 0 && ::on_exit(on_exit, nullptr) == 0;
  Runtime* runtime = nullptr;
  try {
    if (!hooked) throw std::bad_alloc();
    runtime = new Runtime;
  } catch (const std::exception& error) {
    process.start_error = dynamic_cast<const std::bad_alloc*>(&error) ? ENOMEM : EAGAIN;
    warn(std::string("cannot start, so nothing is recorded: ") + error.what());
    throw_error(process.start_error, "Ringside is off");
  }
  try {
    if (runtime->settings_.trace) runtime->start_trace({});
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::resource_unavailable_try_again || error.code() == std::errc::timed_out)
      warn(std::string("RINGSIDE_TRACE: ") + error.what());  // the writer has told of the others
  }
  process.runtime.store(runtime);
  return *runtime;
}

Runtime::Runtime()
    : settings_(read_settings()),
      capture_(make_capture(fresh_seed())),
      collector_(
          *capture_, settings_, fresh_seed(), [this](EventSet extras) { want_extras(extras); },
          [this] { open_to_outside(); },
          [this](const auto& comms) { control::tell_peers_of_hang(settings_, collector_.process(), comms); },
          [this](const auto& calls) {
            control::tell_peers_of_calls(settings_, collector_.process(), calls);
          }) {
  for (const std::string& problem : settings_.problems) warn(problem);
  // The one lock that a callback takes. Nothing waits while it holds it.
  capture_->gpu_timing.end = [](void** starting_group) noexcept {
    Runtime* runtime = running();
    if (!runtime) return;
    const std::lock_guard lock(runtime->mutex_);
    runtime->end_gpu_timing_if_due(starting_group);
  };
  prepare_threads();
  worker_.start();
  install_capture(*capture_);
}

void Runtime::apply_wanted() {
  // Without these, GPU stamps and the numbers of sends and receives would lose step for good.
  constexpr EventSet kNeverPaused = events::kColl | events::kP2p | events::kKernel;
  const EventSet wanted =
      ((paused_ ? always_ & kNeverPaused : always_) | extras_) & ~unavailable_beside(always_);
  capture_->wanted.set(wanted);
  if (!exiting_) mask_.want(wanted);
}

void Runtime::want_extras(EventSet extras) {
  const std::lock_guard lock(mutex_);
  extras_ = extras;
  apply_wanted();
}

// A send and a receive that share a work item must agree, or NCCL polls for a stamp that never comes.
void Runtime::end_gpu_timing_if_due(void** starting_group) {
  GpuTimingSwitch& timing = capture_->gpu_timing;
  if (!timing.is_due() || exiting_ || capture_->has_open_p2p_group()) return;
  gpu_timing_ = timing.reason.get();
  timing.ended_at.ordered().store(read_ticks());
  timing.may_end.set(false);
  mask_.end_kernel_events(starting_group);
}

Handle Runtime::open_communicator(Communicator& comm, int* mask, Logger logger) {
  std::unique_lock lock(mutex_);
  const bool is_first = last_comm_ == 0;
  if (is_first) {
    gpu_timing_ = gpu_timing_at_start(settings_, comm);
    const bool gpu_timing = gpu_timing_ == GpuTimingState::kOn;
    capture_->gpu_timing.is_forced.set(insists_on_gpu_timing(settings_, comm));
    capture_->gpu_timing.hides_broadcasts.set(hides_broadcasts(comm));
    capture_->gpu_timing.may_end.set(gpu_timing);
    always_ = with_ancestors(settings_.events) & ~events::kFromCupti;
    always_ = gpu_timing ? always_ | events::kKernel : always_ & ~(events::kKernel | events::kKernelPhase);
    apply_wanted();
  }
  comm.id = ++last_comm_;
  if (capture_->gpu_timing.may_end.get() && shm_is_too_small(comm, mask_.communicators() + 1))
    capture_->gpu_timing.ask_to_end(GpuTimingState::kSmallShm);
  end_gpu_timing_if_due(nullptr);
  comm.gpu_timing_now = gpu_timing_;
  comm.gpu_timing = gpu_timing_ == GpuTimingState::kOn;
  if (!mask_.attached()) trust_constants_beside(mask);
  if (mask) mask_.attach(comm.id, mask, comm.abi);
  set_logger(logger);
  const EventSet always = always_;
  lock.unlock();

  const bool describes = is_first && !settings_.probes_off.has(ProbeKind::kEnvironment);
  const std::string environment = describes ? describe_environment(mask) : "";
  const char* nccl_errors = is_first ? buffer_of_last_error(mask) : nullptr;
  if (is_first) watch_python(settings_.probes_off, hear_from_python);
  try {
    worker_.ask<bool>(kAnswerTime,
                      [comm, always, environment, nccl_errors](Collector& collector, const auto& reply) {
                        if (nccl_errors) collector.follow_nccl_errors(nccl_errors);
                        if (!environment.empty()) collector.set_environment(environment);
                        collector.open_communicator(comm, always);
                        reply(true);
                      });
  } catch (const std::system_error&) {
    // The collector will get to it, or has said why it cannot.
  }
  return clue::context_for(capture_->tag, comm);
}

// On the collector's thread.
void Runtime::open_to_outside() {
  const Collector& collector = collector_;
  const auto restore_file = [this, needs_file = !collector.has_bpf_map(), file = collector.map_file(),
                             identity = collector.process()]() mutable {
    if (!needs_file || (!file.empty() && (access(file.c_str(), F_OK) == 0 || errno != ENOENT))) return;
    StoredMap map = create_map_file(settings_, identity);
    file = map.file;
    add_map(std::move(map));
  };
  try {
    control_.start(settings_, collector.process(), control_handler(*this), restore_file);
  } catch (const std::runtime_error& error) {
    warn(std::string("`ringside trace`, `dump` and `set` cannot reach this process: ") + error.what());
  }
  try {
    if (!collector.has_bpf_map() && !settings_.agent_socket.empty())
      start_asking_agent(*this, settings_.agent_socket, collector.process());
  } catch (const std::system_error& error) {
    warn(std::string("cannot ask the agent for a BPF map: ") + error.what());
  }
}

void Runtime::add_map(StoredMap map) {
  const auto shared = std::make_shared<StoredMap>(std::move(map));
  worker_.ask<bool>(kAnswerTime, [shared](Collector& collector, const auto& reply) {
    collector.add_map(std::move(*shared));
    reply(true);
  });
}

Recording Runtime::change_recording(std::optional<std::uint32_t> sample_weight, std::optional<bool> paused) {
  return worker_.ask<Recording>(kAnswerTime, [=, this](Collector& collector, const auto& reply) {
    const Recording before = collector.recording();
    const Recording after{sample_weight.value_or(before.sample_weight), paused.value_or(before.paused)};
    collector.set_recording(after);
    const std::lock_guard lock(mutex_);
    paused_ = after.paused;
    apply_wanted();
    reply(after);
  });
}

void Runtime::close_communicator(Handle context) {
  if (!capture_->owns(context, HandleType::kContext)) return;
  const CommId comm = clue::comm_id_in(context);
  {
    const std::lock_guard lock(mutex_);
    mask_.detach(comm);
  }
  // libnccl may be unloaded once its last communicator is gone.
  const auto forget_logger = [this](void*) {
    const std::lock_guard lock(mutex_);
    if (!mask_.attached()) set_logger(nullptr);
  };
  const std::unique_ptr<void, decltype(forget_logger)> at_return(this, forget_logger);
  // A program that aborts a communicator is often about to kill itself.
  const OutputPtr dump = worker_.ask<OutputPtr>(kAnswerTime, [comm](Collector& collector, const auto& reply) {
    collector.close_communicator(comm, reply);
  });
  if (dump) dump->wait_until_whole();
}

OutputPtr Runtime::start_trace(const TraceRequest& request) {
  OutputPtr output = worker_.ask<OutputPtr>(kAnswerTime, [request](Collector& collector, const auto& reply) {
    reply(collector.start_trace(request));
  });
  const int error = output->wait_until_open();
  if (error == 0) {
    cupti::Session::wait_until_settled(kAnswerTime);
    return output;
  }
  worker_.ask<bool>(kAnswerTime, [output](Collector& collector, const auto& reply) {
    collector.forget_trace(output);
    reply(true);
  });
  throw_error(error, "cannot start the trace");
}

std::string Runtime::stop_trace(Nanos timeout) {
  const OutputPtr output = worker_.ask<OutputPtr>(
      timeout + kAnswerTime,
      [timeout](Collector& collector, const auto& reply) { collector.stop_trace(timeout, reply); });
  if (!output) throw_error(EALREADY, "no trace is running");
  return path_when_whole(*output);
}

// One at a time, as each holds a copy of the history.
std::string Runtime::dump(const std::string& path) {
  using Turn = std::pair<OutputPtr, bool>;
  while (true) {
    const auto [output, ours] =
        worker_.ask<Turn>(kAnswerTime, [path](Collector& collector, const auto& reply) {
          const OutputPtr earlier = collector.dump_being_written();
          reply(earlier ? Turn{earlier, false} : Turn{collector.dump(path, DumpReason::kRequest), true});
        });
    if (ours) return path_when_whole(*output);
    if (output->wait_until_whole() == ETIMEDOUT) throw_error(ETIMEDOUT, "an earlier dump has stalled");
  }
}

void Runtime::hear_from_peer(const control::Request& request) {
  worker_.ask<bool>(kAnswerTime, [request](Collector& collector, const auto& reply) {
    if (text_of(request.host) == text_of(collector.process().host))
      request.verb == control::Verb::kPeerHangs ? collector.on_hang_of_peer(request.comms)
                                                : collector.on_calls_of_peer(request.calls);
    reply(true);
  });
}

void Runtime::hear_from_python(const PythonReport& report) noexcept try {
  if (Runtime* runtime = running())
    runtime->worker_.ask<bool>(kAnswerTime, [report](Collector& collector, const auto& reply) {
      collector.hear_from_python(report);
      reply(true);
    });
} catch (const std::exception&) {
  // The collector will get to it, or has said why it cannot.
}

ringside_counters Runtime::counters() {
  return worker_.ask<ringside_counters>(kAnswerTime, [](Collector& collector, const auto& reply) {
    ringside_counters counters{};
    collector.read_counters(counters);
    reply(counters);
  });
}

void Runtime::on_exit(int status, void* /*argument*/) noexcept try {
  Runtime* runtime = running();
  if (!runtime) return;
  std::unique_lock lock(runtime->mutex_);
  runtime->exiting_ = true;
  const bool in_use = runtime->mask_.attached();
  lock.unlock();
  set_logger(nullptr);  // libnccl's own statics may be gone by now
  if (in_use) std::this_thread::sleep_for(kExitGrace);
  const auto outputs = runtime->worker_.ask<std::vector<OutputPtr>>(
      kAnswerTime, [runtime, status](Collector& collector, const auto& reply) {
        runtime->worker_.retire();
        reply(collector.finish(status));
      });
  for (const OutputPtr& output : outputs)
    if (output && output->wait_until_whole() == ETIMEDOUT)
      warn("the disk has stalled, so a trace is left as a .partial file");
  runtime->control_.close();
} catch (const std::exception&) {
  // The collector has stopped, and has said so.
}

}  // namespace ringside
