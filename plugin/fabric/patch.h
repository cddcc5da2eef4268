// The hook leaves the provider's objects in the program's hands, and only swaps their tables of functions.
// So every call that it does not know, of any libfabric release, works as before.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

namespace ringside::fabric {

template <typename Table>
class Patch {
 public:
  // Puts a copy of the provider's table in `place`, with wrap(copy) applied. `least` is as much of it as
  // libfabric calls with no look at its size, which some providers leave unset.
  template <typename Wrap>
  void apply(Table*& place, std::size_t least, Wrap wrap) {
    if (!place || place == &ours_ || place->size > sizeof ours_ + sizeof room_for_newer_) return;
    theirs_ = place;
    std::memcpy(static_cast<void*>(this), theirs_, std::max(theirs_->size, least));
    wrap(ours_);
    place = &ours_;
  }
  void undo(Table*& place) const {
    if (place == &ours_) place = theirs_;
  }

  const Table& theirs() const { return *theirs_; }
  bool is_at(const Table* place) const { return place == &ours_; }

 private:
  Table ours_{};  // first, so that its owner can be found from it
  std::array<void*, 32> room_for_newer_{};
  Table* theirs_ = nullptr;
};

// An entry that the provider lacks stays empty.
template <typename Result, typename... Arguments>
void replace(Result (*&entry)(Arguments...), std::type_identity_t<Result (*)(Arguments...)> wrapper) {
  if (entry) entry = wrapper;
}

}  // namespace ringside::fabric
