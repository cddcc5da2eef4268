#include "capture/capture.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>
#include <type_traits>

namespace ringside {

static_assert(std::is_trivial_v<Capture>, "a constructor would touch every page");

namespace {

// The pool lends first what it got back last, so these are all that a healthy job uses. As one huge page
// that is already there, they cost a callback neither a page fault nor a TLB miss.
void warm_up(PagePool& pool) {
  constexpr std::uintptr_t kHugePage = 2 << 20;
  const std::uint32_t skipped =
      -reinterpret_cast<std::uintptr_t>(&pool.pages) % kHugePage / sizeof pool.pages[0];
  const std::uint32_t count = kHugePage / sizeof pool.pages[0];
  madvise(&pool.pages[skipped], kHugePage, MADV_HUGEPAGE);
  for (std::uint32_t page = 0; page < skipped + count; ++page) pool.free.take();
  for (std::uint32_t page = 0; page < skipped; ++page) pool.free.give(page);
  for (std::uint32_t page = skipped + count; page-- > skipped;) {
    pool.pages[page][0].ticks = 1;
    pool.free.give(page);
  }
}

}  // namespace

ThreadState* Capture::attach_thread(std::int32_t thread_id) {
  const std::uint32_t index = free_threads.take();
  if (index == kNoIndex) return nullptr;
  ThreadState& thread = threads[index];
  thread.index = index;
  thread.thread_id = thread_id;
  thread.range_depth = thread.leave_out_depth = 0;
  return &thread;
}

void Capture::detach_thread(ThreadState& thread) {
  while (thread.spare_slot_count > 0) free_slots.give(thread.spare_slots[--thread.spare_slot_count]);
  thread.open_api_group.set(0);
  free_threads.give(thread.index);
}

void CaptureUnmapper::operator()(Capture* capture) const { munmap(capture, sizeof(Capture)); }

CapturePtr make_capture(std::uint64_t random) {
  void* memory = mmap(nullptr, sizeof(Capture), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  // Elsewhere a huge page would be zeroed inside a callback. And a fork would make callbacks copy pages.
  madvise(memory, sizeof(Capture), MADV_NOHUGEPAGE);
  madvise(memory, sizeof(Capture), MADV_WIPEONFORK);
  CapturePtr capture(new (memory) Capture);
  warm_up(capture->pool);
  capture->tag = handle::tag_from(random);
  capture->pid = getpid();
  return capture;
}

}  // namespace ringside
