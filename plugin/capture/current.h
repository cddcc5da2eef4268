// The process's capture, and the calling thread's part of it.
#pragma once

#include <pthread.h>

#include <atomic>

#include "common/base/hash.h"
#include "plugin/capture/capture.h"

namespace ringside {

namespace detail {

// Finds a thread's state by its thread pointer. In a library that is loaded late, a thread_local costs a
// call into the dynamic loader each time, and the static kind can make the load fail.
// A thread has one only where the cycle counter is steady.
struct Shortcut {
  Relaxed<std::uintptr_t> thread;
  Relaxed<ThreadState*> state;  // only that thread writes or reads it
};
constexpr unsigned kShortcutBits = 8;

struct alignas(64) Current {
  std::atomic<Capture*> capture;
  std::array<Shortcut, 1 << kShortcutBits> shortcuts;
};
[[gnu::visibility("hidden")]] extern constinit Current current;

inline std::uintptr_t this_thread() {
#if defined(__x86_64__)
  std::uintptr_t pointer;
  asm("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
#else
  return pthread_self();
#endif
}

inline Shortcut& shortcut_of(std::uintptr_t thread) {
  return current.shortcuts[thread * kGoldenRatio >> (64 - kShortcutBits)];
}

ThreadState* find_current_thread(Capture& capture) noexcept;

}  // namespace detail

// Null until Ringside has started. Acquire: pairs with install_capture.
inline Capture* current_capture() { return detail::current.capture.load(std::memory_order_acquire); }

// Null, and counted as a loss, if there are too many threads.
inline ThreadState* current_thread(Capture& capture) {
  const std::uintptr_t thread = detail::this_thread();
  const detail::Shortcut& shortcut = detail::shortcut_of(thread);
  if (shortcut.thread.get() != thread) [[unlikely]]
    return detail::find_current_thread(capture);
  return shortcut.state.get();
}

// The calling thread, if it can write a record to that stage with no call at all. Otherwise null.
inline ThreadState* quick_thread(Stage stage) {
  const std::uintptr_t thread = detail::this_thread();
  const detail::Shortcut& shortcut = detail::shortcut_of(thread);
  if (shortcut.thread.get() != thread) [[unlikely]]
    return nullptr;
  ThreadState* state = shortcut.state.get();
  return state->rings[stage].page_has_room() ? state : nullptr;
}

// Before install_capture. Throws std::system_error.
void prepare_threads();
// The capture must live as long as the process.
void install_capture(Capture& capture) noexcept;
// For the child of a fork, which has no collector.
void forget_capture();

}  // namespace ringside
