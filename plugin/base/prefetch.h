#pragma once

namespace ringside {

inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)  // the builtin prefetches only to read, unless the build is for one processor
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace ringside
