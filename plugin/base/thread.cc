#include "plugin/base/thread.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

namespace ringside {
namespace {

std::atomic<Nanos> cpu_of_ended_threads;

// Of the threads that run, each in a place of its own. 0 is the clock of no thread. One that finds no place
// counts when it ends.
std::array<std::atomic<clockid_t>, 64> cpu_clocks;

// 0 if its thread has ended.
Nanos cpu_time_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

void run_and_count(const std::function<void()>& body) {
  clockid_t own = 0;
  pthread_getcpuclockid(pthread_self(), &own);
  auto* place = std::ranges::find_if(cpu_clocks, [own](std::atomic<clockid_t>& clock) {
    clockid_t free = 0;
    return clock.compare_exchange_strong(free, own);
  });
  body();
  if (place != cpu_clocks.end()) *place = 0;
  cpu_of_ended_threads += cpu_time_on(CLOCK_THREAD_CPUTIME_ID);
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
    run_and_count(body);
  }).detach();
}

// The ended first, so that none counts twice.
Nanos background_cpu_time() {
  Nanos total = cpu_of_ended_threads;
  for (const clockid_t clock : cpu_clocks) total += clock != 0 ? cpu_time_on(clock) : 0;
  return total;
}

void forget_background_threads() {
  cpu_of_ended_threads = 0;
  for (std::atomic<clockid_t>& clock : cpu_clocks) clock = 0;
}

}  // namespace ringside
