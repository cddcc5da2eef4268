#include "plugin/capture/current.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/descriptor.h"

namespace ringside {

constinit detail::Current detail::current{};

namespace {

// Holds each thread's state. A key, as registering a thread_local's destructor takes the loader's lock.
pthread_key_t thread_key;

void on_thread_exit(void* state) {
  Capture* capture = current_capture();
  if (!capture) return;
  // The next thread may get the same thread pointer. Release: whoever takes the shortcut writes last.
  detail::Shortcut& shortcut = detail::shortcut_of(detail::this_thread());
  if (shortcut.thread.get() == detail::this_thread())
    shortcut.thread.ordered().store(0, std::memory_order_release);
  capture->detach_thread(*static_cast<ThreadState*>(state));
}

ThreadState* attach(Capture& capture) {
  const bool full = capture.free_threads.in_use() >= static_cast<std::int32_t>(kMaxThreads);
  ThreadState* state = full ? nullptr : capture.attach_thread(static_cast<pid_t>(syscall(SYS_gettid)));
  if (state && pthread_setspecific(thread_key, state) == 0) return state;
  if (state) capture.detach_thread(*state);
  capture.losses.no_slot.add(1);
  capture.losses.last_structural.set(read_ticks());
  return nullptr;
}

}  // namespace

// A thread whose shortcut is another's comes here every time, which is slower but as right.
ThreadState* detail::find_current_thread(Capture& capture) noexcept {
  auto* state = static_cast<ThreadState*>(pthread_getspecific(thread_key));
  if (!state) state = attach(capture);
  Shortcut& shortcut = shortcut_of(this_thread());
  std::uintptr_t nobody = 0;
  if (state && kCycleCounterIsSteady && shortcut.thread.get() == nobody &&
      shortcut.thread.ordered().compare_exchange_strong(nobody, this_thread(), std::memory_order_acquire))
    shortcut.state.set(state);
  return state;
}

void prepare_threads() {
  if (const int error = pthread_key_create(&thread_key, on_thread_exit))
    throw_error(error, "cannot create a thread key");
}

void install_capture(Capture& capture) noexcept {
  detail::current.capture.store(&capture, std::memory_order_release);
}

// The child has one thread, so no order matters.
void forget_capture() {
  if (!detail::current.capture.exchange(nullptr, std::memory_order_relaxed)) return;
  pthread_key_delete(thread_key);
  detail::current.shortcuts = {};
}

}  // namespace ringside
