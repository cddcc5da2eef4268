#include "plugin/capture/capture.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <type_traits>

namespace ringside {

static_assert(std::is_trivial_v<Capture>, "a constructor would touch every page");

namespace {

constexpr std::size_t kHugePage = 2 << 20, kPage = 4096;
// As many of the pool's pages as a healthy job uses.
constexpr std::size_t kWarmBytes = kHugePage;

char* map_aligned_to_huge_page(std::size_t bytes) {
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(mapped) % kHugePage;
  char* memory = static_cast<char*>(mapped) + before;
  munmap(mapped, before);
  munmap(memory + bytes, kHugePage - before);
  return memory;
}

}  // namespace

ThreadState* Capture::attach_thread(std::int32_t thread_id) {
  const std::uint32_t index = free_threads.take();
  if (index == kNoIndex) return nullptr;
  ThreadState& thread = threads[index];
  thread.index = index;
  thread.thread_id.set(thread_id);
  thread.range_depth = thread.leave_out_depth = 0;
  return &thread;
}

void Capture::detach_thread(ThreadState& thread) {
  while (thread.spare_slot_count > 0) free_slots.give(thread.spare_slots[--thread.spare_slot_count]);
  thread.open_api_group.set(0);
  thread.posting_step = 0;
  thread.serves_nccl = false;
  free_threads.give(thread.index);
}

bool Capture::has_open_p2p_group() const {
  return std::ranges::any_of(threads, [](const ThreadState& thread) {
    const Handle group = thread.open_api_group.get();
    return group != 0 && group == thread.last_p2p_group.get();
  });
}

void CaptureUnmapper::operator()(Capture* capture) const { munmap(capture, sizeof(Capture)); }

CapturePtr make_capture(std::uint64_t random) {
  char* memory = map_aligned_to_huge_page(sizeof(Capture));
  // Huge pages that are already there cost a callback neither a page fault nor a TLB miss. Elsewhere
  // one would be zeroed inside a callback.
  madvise(memory, kWarmBytes, MADV_HUGEPAGE);
  madvise(memory + kWarmBytes, sizeof(Capture) - kWarmBytes, MADV_NOHUGEPAGE);
  for (std::size_t at = 0; at < kWarmBytes; at += kPage) static_cast<volatile char*>(memory)[at] = 0;
  // Or every fork of a data loader would make callbacks copy pages.
  madvise(memory, sizeof(Capture), MADV_WIPEONFORK);
  CapturePtr capture(new (memory) Capture);
  capture->tag = handle::tag_from(random);
  capture->pid = getpid();
  return capture;
}

}  // namespace ringside
