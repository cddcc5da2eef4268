#include "plugin/base/interned_names.h"

#include <link.h>

#include <cstring>
#include <span>

#include "common/base/text.h"

namespace ringside {
namespace {

constexpr auto kKnownNames = static_cast<unsigned>(Name::kFirstLearned);

struct Learned {
  std::atomic<bool> ready;  // released after the text is written
  char text[sizeof(ringside_name)];
};
constexpr std::size_t kMaxLength = sizeof(Learned::text) - 1;

std::array<Learned, kMaxNames - kKnownNames> learned;
std::atomic<unsigned> learned_count;
std::atomic<std::uintptr_t> constants_begin, constants_end;

const char* c_string(unsigned id) {
  if (id < kKnownNames) return known_text(static_cast<Name>(id)).data();
  if (id >= kMaxNames) return "";
  const Learned& entry = learned[id - kKnownNames];
  return entry.ready.load(std::memory_order_acquire) ? entry.text : "";
}

bool matches(unsigned id, const char* text) { return std::strncmp(c_string(id), text, kMaxLength) == 0; }

// Two threads that race on a new name may each add it, which wastes an entry and harms nothing.
unsigned find_or_add(const char* text) {
  for (unsigned id = 0; id < kMaxNames; ++id)
    if (matches(id, text)) return id;
  unsigned index = learned_count.load(std::memory_order_relaxed);
  do {
    if (index == learned.size()) return static_cast<unsigned>(Name::kOther);
  } while (!learned_count.compare_exchange_weak(index, index + 1, std::memory_order_relaxed));
  copy_text(learned[index].text, {text, strnlen(text, kMaxLength)});
  learned[index].ready.store(true, std::memory_order_release);
  return kKnownNames + index;
}

}  // namespace

std::array<std::atomic<std::uint64_t>, 509> detail::names_by_address;

Name detail::intern_by_text(const char* text) {
  if (!text) return Name::kNone;
  const auto address = reinterpret_cast<std::uintptr_t>(text);
  std::atomic<std::uint64_t>& entry = entry_for(address);
  const std::uint64_t before = entry.load(std::memory_order_relaxed);
  const unsigned id = matches(before % kMaxNames, text) ? before % kMaxNames : find_or_add(text);
  const bool constant = address >= constants_begin && address < constants_end;
  // Release: whoever takes the id from here can read its text.
  if (const std::uint64_t after = address << 8 | (constant ? kConstant : 0) | id; after != before)
    entry.store(after, std::memory_order_release);
  return static_cast<Name>(id);
}

void trust_constants_beside(const void* variable) {
  constants_end = 0;
  for (auto& entry : detail::names_by_address) entry = 0;
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* wanted) {
    const auto address = reinterpret_cast<std::uintptr_t>(wanted);
    // Loaded segments are in order of address, and the read-only ones come first.
    std::uintptr_t begin = 0, end = 0;
    bool writable_seen = false, holds = false;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD) continue;
      const std::uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      holds |= address - start < segment.p_memsz;
      writable_seen |= (segment.p_flags & PF_W) != 0;
      if (begin == 0) begin = start;
      if (!writable_seen) end = start + segment.p_memsz;
    }
    if (holds) constants_begin = begin, constants_end = end;
    return static_cast<int>(holds);
  };
  dl_iterate_phdr(visit, const_cast<void*>(variable));
}

std::vector<std::string> learned_names() {
  std::vector<std::string> names(learned_count.load(std::memory_order_relaxed));
  for (unsigned index = 0; index < names.size(); ++index) names[index] = c_string(kKnownNames + index);
  return names;
}

std::string_view text_of(Name name) { return c_string(static_cast<unsigned>(name)); }

}  // namespace ringside
