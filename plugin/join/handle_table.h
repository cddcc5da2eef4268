// What is open, by its handle and in the order in which it was added. An entry stays where it is until it is
// erased, and its memory is then used again. The standard map costs more than an operation's steps.
#pragma once

#include <algorithm>
#include <cstring>
#include <list>
#include <vector>

#include "common/base/hash.h"
#include "plugin/base/prefetch.h"
#include "plugin/capture/handle.h"

namespace ringside {

template <typename T>
class HandleTable {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using Entry = std::pair<Handle, T>;
  using Iterator = typename std::list<Entry>::iterator;

  T* find(Handle handle) const {
    const Bucket& bucket = buckets_[place_of(handle)];
    return bucket.handle != 0 ? &bucket.entry->second : nullptr;
  }

  // With whether it is new. The handle is not 0.
  std::pair<T&, bool> try_emplace(Handle handle) {
    if (entries_.size() * 2 >= buckets_.size()) [[unlikely]]
      grow();
    Bucket& bucket = buckets_[place_of(handle)];
    if (bucket.handle != 0) return {bucket.entry->second, false};
    if (spares_.empty()) [[unlikely]]
      spares_.emplace_back();
    bucket = {handle, spares_.begin()};
    entries_.splice(entries_.end(), spares_, bucket.entry);
    if (!spares_.empty())
      for (std::size_t line = 0; line < sizeof(Entry); line += 64)
        prefetch_to_write(reinterpret_cast<const char*>(&spares_.front()) + line);
    bucket.entry->first = handle;
    // In pieces, as compilers copy a large object with an instruction that is slow to start.
    constexpr std::size_t kPiece = 64;
#pragma GCC unroll 8
    for (std::size_t at = 0; at < sizeof(T); at += kPiece)
      std::memcpy(reinterpret_cast<char*>(&bucket.entry->second) + at,
                  reinterpret_cast<const char*>(&kBlank) + at, std::min(kPiece, sizeof(T) - at));
    return {bucket.entry->second, true};
  }

  // It must be there. Closes the gap, so that a search can stop at the first empty bucket.
  void erase(Handle handle) {
    std::size_t hole = place_of(handle);
    spares_.splice(spares_.begin(), entries_, buckets_[hole].entry);
    for (std::size_t next = after(hole); buckets_[next].handle != 0; next = after(next)) {
      if (((next - home_of(buckets_[next].handle)) & mask_) < ((next - hole) & mask_)) continue;
      buckets_[hole] = buckets_[next];
      hole = next;
    }
    buckets_[hole].handle = 0;
  }

  // `which` may not erase.
  template <typename Which>
  void erase_if(Which which) {
    for (auto next = entries_.begin(); next != entries_.end();)
      if (auto& [handle, value] = *next++; which(value)) erase(handle);
  }

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  struct Bucket {
    Handle handle = 0;
    Iterator entry{};
  };
  static constexpr unsigned kFirstBits = 10;
  static inline const T kBlank{};

  std::size_t home_of(Handle handle) const { return handle * kGoldenRatio >> shift_; }
  std::size_t after(std::size_t place) const { return (place + 1) & mask_; }
  // Its bucket, or the empty one that it would take.
  std::size_t place_of(Handle handle) const {
    std::size_t place = home_of(handle);
    while (buckets_[place].handle != handle && buckets_[place].handle != 0) place = after(place);
    return place;
  }

  [[gnu::noinline]] void grow() {
    buckets_.assign(buckets_.size() * 2, {});
    mask_ = buckets_.size() - 1;
    --shift_;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry)
      buckets_[place_of(entry->first)] = {entry->first, entry};
  }

  std::list<Entry> entries_, spares_;
  std::vector<Bucket> buckets_{std::size_t{1} << kFirstBits};
  std::size_t mask_ = buckets_.size() - 1;
  unsigned shift_ = 64 - kFirstBits;
};

}  // namespace ringside
