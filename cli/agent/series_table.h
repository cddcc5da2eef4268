// Rows of series, each of which is paid for from a budget that a process, its user and the agent share.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <unordered_map>

#include "common/base/clock.h"
#include "common/base/hash.h"

namespace ringside::cli {

class SeriesBudget {
 public:
  // Asked when the budget is used up. It has some series given back, or returns false.
  using MakeRoom = std::function<bool()>;

  SeriesBudget(std::size_t limit, SeriesBudget* parent, MakeRoom make_room = {})
      : limit_(limit), parent_(parent), make_room_(std::move(make_room)) {}
  SeriesBudget(const SeriesBudget&) = delete;
  SeriesBudget& operator=(const SeriesBudget&) = delete;
  ~SeriesBudget() { give_back(used_); }

  bool take(std::size_t count) {
    while (used_ + count > limit_)
      if (!make_room_ || !make_room_()) return false;
    if (parent_ && !parent_->take(count)) return false;
    used_ += count;
    return true;
  }
  void give_back(std::size_t count) {
    used_ -= count;
    if (parent_) parent_->give_back(count);
  }
  std::size_t used() const { return used_; }

 private:
  std::size_t limit_, used_ = 0;
  SeriesBudget* parent_;
  MakeRoom make_room_;
};

// Row::kSeries is the most that a row shows.
template <typename Row>
class SeriesTable {
 public:
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  explicit SeriesTable(SeriesBudget& budget) : budget_(budget) {}

  // Makes the row with make() if it is new. Null if there is no room for that.
  template <typename Make>
  Row* find(Key key, Nanos now, Make make) {
    Entry*& recent = recent_[Hash()(key) % recent_.size()];
    if (!recent || recent->first != key) [[unlikely]] {
      auto found = rows_.find(key);
      if (found == rows_.end()) {
        if (!budget_.take(Row::kSeries)) return nullptr;
        found = rows_.emplace(key, Used{make()}).first;
      }
      recent = &*found;
    }
    recent->second.time = now;
    return &recent->second.row;
  }

  bool contains(Key key) const { return rows_.contains(key); }

  void forget_unused_since(Nanos time) {
    const std::size_t forgotten =
        std::erase_if(rows_, [time](const auto& entry) { return entry.second.time < time; });
    budget_.give_back(Row::kSeries * forgotten);
    if (forgotten > 0) recent_ = {};
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& [key, used] : rows_) visit(used.row);
  }

 private:
  struct Used {
    Row row;
    Nanos time = 0;
  };
  struct Hash {
    std::size_t operator()(const Key& key) const { return mix(key.first + key.second * kGoldenRatio); }
  };

  using Entry = std::pair<const Key, Used>;

  SeriesBudget& budget_;
  std::unordered_map<Key, Used, Hash> rows_;
  std::array<Entry*, 128> recent_{};  // spares most samples a walk through a bucket
};

// The weighted mean of the last half minute to minute that had any values.
class RecentMean {
 public:
  void add(double value, double weight, Nanos now) {
    if (now - began_ >= kWindow) {
      earlier_ = now - began_ < 2 * kWindow ? latest_ : Sum{};
      latest_ = {};
      began_ = now;
    }
    latest_ = {latest_.values + value * weight, latest_.weights + weight};
    added_ = now;
  }
  void merge(const RecentMean& other) {
    latest_ = {latest_.values + other.values(), latest_.weights + other.weights()};
    added_ = std::max(added_, other.added_);
  }

  bool has_values_since(Nanos time) const { return weights() > 0 && added_ >= time; }
  double mean() const { return values() / weights(); }

 private:
  static constexpr Nanos kWindow = 30 * kSecond;
  struct Sum {
    double values = 0, weights = 0;
  };
  double values() const { return earlier_.values + latest_.values; }
  double weights() const { return earlier_.weights + latest_.weights; }

  Sum earlier_, latest_;
  Nanos began_ = 0, added_ = 0;
};

}  // namespace ringside::cli
