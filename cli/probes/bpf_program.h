// One of the programs in bpf/, attached for as long as this lives.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

struct bpf_object;
struct bpf_link;

namespace ringside::cli {

class BpfProgram {
 public:
  enum Which { kCores, kRetransmits };

  // Throws Absent, with what would mend it.
  explicit BpfProgram(Which which);

  void put(const char* table, const void* key, const void* value);
  void remove(const char* table, const void* key);

  // Empties the table.
  template <typename Key, typename Value>
  std::vector<std::pair<Key, Value>> take_all(const char* table) {
    constexpr std::size_t kMostEntries = 1 << 14;  // the program may go on adding
    std::vector<std::pair<Key, Value>> entries;
    for (std::pair<Key, Value> entry{};
         entries.size() < kMostEntries && take_first(table, &entry.first, &entry.second);)
      entries.push_back(entry);
    return entries;
  }

 private:
  bool take_first(const char* table, void* key, void* value);

  std::shared_ptr<bpf_object> object_;
  std::shared_ptr<bpf_link> link_;
};

}  // namespace ringside::cli
