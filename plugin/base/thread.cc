#include "plugin/base/thread.h"

#include <pthread.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

namespace ringside {
namespace {

std::atomic<Nanos> cpu_of_ended_threads;

Nanos cpu_of_this_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// A thread inherits its creator's mask, so blocking here leaves no moment in which it takes a signal.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

 private:
  sigset_t saved_{};
};

void step_aside() {
  const sched_param no_priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);

  // A creator pinned to one core is busy on it. A wider set, such as a NUMA node, is worth keeping.
  std::array<cpu_set_t, 8> cores{};
  if (sched_getaffinity(0, sizeof cores, cores.data()) != 0 || CPU_COUNT_S(sizeof cores, cores.data()) > 1)
    return;
  std::memset(cores.data(), 0xff, sizeof cores);  // the kernel narrows this to the job's cpuset
  sched_setaffinity(0, sizeof cores, cores.data());
}

}  // namespace

void start_background_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  std::thread([name, body = std::move(body)] {
    step_aside();
    pthread_setname_np(pthread_self(), name);
    body();
    cpu_of_ended_threads += cpu_of_this_thread();
  }).detach();
}

Nanos background_cpu_time() { return cpu_of_ended_threads + cpu_of_this_thread(); }
void forget_background_threads() { cpu_of_ended_threads = 0; }

}  // namespace ringside
