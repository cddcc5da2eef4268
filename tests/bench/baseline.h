// What the plugins that Ringside is measured against have in common.
#pragma once

#include "abi.h"

inline std::uint64_t ticks() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#else
  std::uint64_t value;
  asm volatile("mrs %0, cntvct_el0" : "=r"(value));
  return value;
#endif
}

struct Record {
  std::uint64_t time, what;
};

// A plugin that passes every callback to `Keep`, which returns the handle.
template <void* (*Keep)(std::uint64_t)>
constexpr Plugin baseline(const char* name) {
  return {
      name,
      [](void** context, std::uint64_t, int* mask, const char*, int, int, int, Logger) {
        *context = mask;
        *mask = kColl | kProxyOp | kProxyStep;
        return 0;
      },
      [](void*, void** handle, Descriptor* event) { return *handle = Keep(event->type), 0; },
      [](void*) { return Keep(0), 0; },
      [](void*, int state, std::uint64_t*) { return Keep(state), 0; },
      [](void*) { return 0; },
  };
}
