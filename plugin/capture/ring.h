// A queue of records with one writer and one reader. Its pages go round: pool, writer, reader, pool.
// So a thread costs a page while it is quiet, and a busy one can use all 16 MiB.
#pragma once

#include <algorithm>

#include "plugin/base/prefetch.h"
#include "plugin/capture/index_pool.h"
#include "plugin/capture/record.h"

namespace ringside {

constexpr std::uint32_t kRecordsPerPage = 64;
// Pages for records that wait to be read. Each ring also keeps one for good, which does not count.
constexpr std::int32_t kPages = 4096;
constexpr std::int32_t kAllPages = kPages + kMaxThreads * kStages;
constexpr std::uint32_t kPrefetchAhead = 8;

struct PagePool {
  std::array<std::uint32_t, kAllPages> next_page;  // published by the first record of that next page
  Relaxed<std::int32_t> rings_begun;
  IndexPool<kAllPages> free;
  alignas(4096) std::array<std::array<Record, kRecordsPerPage>, kAllPages> pages;
};

// How full the pool may be for a record to get a page. Steps give way first and ends last, so that
// what was begun can be finished.
constexpr std::int32_t page_limit(RecordType type) {
  if (type == RecordType::kStep || type == RecordType::kDetailStart || type == RecordType::kFabricPost ||
      type == RecordType::kFabricTie)
    return kPages * 12 / 16;
  return stage_of(type) == kEndStage ? kPages : kPages * 14 / 16;
}

// All zeroes is the empty state.
class Ring {
 public:
  bool page_has_room() const { return written_.get() % kRecordsPerPage != 0; }
  bool make_room(PagePool& pool, std::int32_t limit) { return page_has_room() || turn_page(pool, limit); }

  // Once there is room. Fill the record, then commit.
  Record& reserve(PagePool& pool) const {
    const std::uint32_t place = written_.get() % kRecordsPerPage;
    auto& page = pool.pages[page_];
    prefetch_to_write(
        &page[std::min(place + kPrefetchAhead, kRecordsPerPage - 1)]);  // the collector had it last
    return page[place];
  }

  // Release: pairs with the acquire in written().
  void commit() { written_.ordered().store(written_.get() + 1, std::memory_order_release); }

  std::uint64_t written() const { return written_.ordered().load(std::memory_order_acquire); }
  std::uint32_t first_page() const { return first_page_; }

 private:
  [[gnu::noinline]] bool turn_page(PagePool& pool, std::int32_t limit) {
    const bool first = written_.get() == 0;
    const bool allowed = first || pool.free.in_use() - pool.rings_begun.get() < limit;
    const std::uint32_t page = allowed ? pool.free.take() : kNoIndex;
    if (page == kNoIndex) return false;
    if (first) pool.rings_begun.add(1);
    (first ? first_page_ : pool.next_page[page_]) = page;
    page_ = page;
    for (std::uint32_t place = 0; place < kPrefetchAhead; ++place)
      prefetch_to_write(&pool.pages[page][place]);
    return true;
  }

  Relaxed<std::uint64_t> written_;
  std::uint32_t page_;
  std::uint32_t first_page_;
};

class RingReader {
 public:
  // Makes what has been written so far readable. Returns whether that is more than before.
  bool refresh(const Ring& ring) {
    const std::uint64_t before = available_;
    available_ = ring.written();
    if (page_ == kNoIndex && available_ > 0) page_ = ring.first_page();
    return available_ != before;
  }

  bool empty() const { return read_ == available_; }

  const Record& front(PagePool& pool) {
    if (read_ == page_end_) {
      const std::uint32_t used = page_;
      page_ = pool.next_page[used];
      page_end_ += kRecordsPerPage;
      pool.free.give(used);
      following_ = available_ > page_end_ ? pool.pages[pool.next_page[page_]].data() : nullptr;
    }
    if (following_) __builtin_prefetch(following_ + read_ % kRecordsPerPage);
    return pool.pages[page_][read_ % kRecordsPerPage];
  }
  void pop() { ++read_; }

 private:
  std::uint64_t read_ = 0, available_ = 0, page_end_ = kRecordsPerPage;
  std::uint32_t page_ = kNoIndex;
  const Record* following_ = nullptr;  // the page after this one, fetched while this one is read
};

}  // namespace ringside
