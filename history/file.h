// The history's file as its writer keeps it: whole, within its size and its disk, and under its name.
#pragma once

#include <sys/stat.h>

#include <array>
#include <atomic>
#include <optional>
#include <shared_mutex>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "history/database.h"

namespace ringside::history {

// Methods throw std::runtime_error.
class File {
 public:
  File(std::string folder, std::uint64_t size);

  // Opens it if need be.
  Database& database();
  void close() { database_.reset(); }

  // Replaces a file that is damaged, deleted, emptied or too large. Returns what was wrong with it, if that
  // has cost records.
  std::optional<std::string> repair();
  // What its files may take now: its size, or less on a disk that would fill.
  std::uint64_t budget() const;
  void note_full_disk() { has_found_disk_full_ = true; }
  void remove_damaged_copy_from_before(Nanos time) const;

  // These two are for any thread. No file is replaced while one holds the lock.
  void note_damage() { is_damaged_ = true; }
  std::shared_lock<std::shared_mutex> hold_for_reading() const { return std::shared_lock(replacing_); }

 private:
  using Files = std::array<struct stat, 3>;  // the database, its log, and the log's index
  enum class Old { kDelete, kSetAside };

  void take_folder();
  Files files_now() const;
  std::uint64_t own_bytes() const;
  std::uint64_t free_bytes() const;
  std::uint64_t share_of_disk() const;
  void notice_changes_by_others(std::optional<std::string>& loss);
  // `fill` makes a history at the path that it is given, which is then thinned to the budget.
  void replace(const std::function<void(const std::string&)>& fill, std::uint64_t budget, Old old);
  void shrink_to(std::uint64_t budget);

  std::string folder_, path_, damaged_path_;
  std::uint64_t size_;
  Descriptor lock_;
  std::optional<Database> database_;
  std::optional<Files> files_;  // as they were last seen
  bool has_found_disk_full_ = false;
  std::uint64_t largest_ = 0;
  Nanos next_replacement_ = 0;
  std::atomic<bool> is_damaged_ = false;
  mutable std::shared_mutex replacing_;
};

}  // namespace ringside::history
