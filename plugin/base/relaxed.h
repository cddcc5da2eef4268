#pragma once

#include <atomic>

namespace ringside {

// A value that several threads may touch, where no other memory depends on what they see. It compiles
// to plain moves and, unlike std::atomic, needs no constructor: zeroed pages can stay untouched.
template <typename T>
class Relaxed {
 public:
  T get() const { return std::atomic_ref(value_).load(std::memory_order_relaxed); }
  void set(T value) { std::atomic_ref(value_).store(value, std::memory_order_relaxed); }
  T add(T amount) { return std::atomic_ref(value_).fetch_add(amount, std::memory_order_relaxed); }
  // For the few uses that do need an order.
  std::atomic_ref<T> ordered() const { return std::atomic_ref(value_); }

 private:
  mutable T value_;
};

}  // namespace ringside
