// The layout is that of https://www.sqlite.org/fileformat.html.
#include "history/sqlite_pages.h"

#include <array>
#include <set>

#include "common/base/folder.h"

namespace ringside::history {
namespace {

constexpr std::size_t kPageBytes = Database::kPageBytes;
constexpr std::uint64_t kIndexInterior = 2, kIndexLeaf = 10, kTableLeaf = 13;
constexpr std::uint64_t kLargestRow = 16 << 20;

struct Unreadable {};

class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, std::size_t from = 0) : rest_(bytes) { take(from); }

  bool is_empty() const { return rest_.empty(); }
  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) throw Unreadable();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  std::uint64_t big_endian(std::size_t count) {
    std::uint64_t value = 0;
    for (const unsigned char byte : take(count)) value = value << 8 | byte;
    return value;
  }
  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int count = 0; count < 8; ++count) {
      const std::uint64_t byte = big_endian(1);
      value = value << 7 | (byte & 0x7f);
      if (byte < 0x80) return value;
    }
    return value << 8 | big_endian(1);
  }

 private:
  std::string_view rest_;
};

Database::Value take_value(std::uint64_t serial_type, ByteReader& body) {
  constexpr std::array<unsigned, 8> kWidths{0, 1, 2, 3, 4, 6, 8, 8};
  if (serial_type >= 12) return body.take((serial_type - 12) / 2);
  if (serial_type >= kWidths.size() || serial_type == 0) return std::int64_t{serial_type == 9};
  const unsigned unused_bits = 64 - 8 * kWidths[serial_type];
  return static_cast<std::int64_t>(body.big_endian(kWidths[serial_type]) << unused_bits) >> unused_bits;
}

std::vector<Database::Value> values_in(std::string_view record) {
  const std::uint64_t header_bytes = ByteReader(record).varint();
  ByteReader body(record), header(body.take(header_bytes));
  header.varint();
  std::vector<Database::Value> values;
  while (!header.is_empty()) values.push_back(take_value(header.varint(), body));
  if (!body.is_empty()) throw Unreadable();
  return values;
}

class PageFile {
 public:
  explicit PageFile(const std::string& path) : file_(Descriptor::open(path, O_RDONLY)) {}

  std::uint64_t page_count() const { return file_.valid() ? status_of(file_).st_size / kPageBytes : 0; }

  std::string page(std::uint64_t number) const {
    std::string bytes(kPageBytes, '\0');
    if (number == 0 || pread(file_.get(), bytes.data(), kPageBytes,
                             static_cast<off_t>((number - 1) * kPageBytes)) != kPageBytes)
      throw Unreadable();
    return bytes;
  }

  // They still hold rows that were deleted.
  std::set<std::uint64_t> free_pages() const {
    constexpr std::size_t kFirstTrunkAt = 32;
    std::set<std::uint64_t> free;
    try {
      const std::string first = page(1);
      if (!first.starts_with("SQLite format 3")) return free;
      for (std::uint64_t next = ByteReader(first, kFirstTrunkAt).big_endian(4); free.insert(next).second;) {
        const std::string trunk = page(next);
        ByteReader numbers(trunk);
        next = numbers.big_endian(4);
        ByteReader leaves(numbers.take(4 * numbers.big_endian(4)));
        while (!leaves.is_empty()) free.insert(leaves.big_endian(4));
      }
    } catch (const Unreadable&) {
      // That is also how the list ends.
    }
    return free;
  }

  // What does not fit in the cell of a table follows in a chain of pages.
  std::string record_of_table(ByteReader& cell, std::uint64_t size) const {
    constexpr std::uint64_t kMostInCell = kPageBytes - 35, kLeastInCell = (kPageBytes - 12) * 32 / 255 - 23;
    if (size <= kMostInCell) return std::string(cell.take(size));
    if (size > kLargestRow) throw Unreadable();
    const std::uint64_t filling_pages = kLeastInCell + (size - kLeastInCell) % (kPageBytes - 4);
    std::string record(cell.take(filling_pages <= kMostInCell ? filling_pages : kLeastInCell));
    for (std::uint64_t next = cell.big_endian(4); record.size() < size;) {
      const std::string overflow = page(next);
      next = ByteReader(overflow).big_endian(4);
      record.append(overflow, 4, size - record.size());
    }
    return record;
  }

 private:
  Descriptor file_;
};

using VisitRow = std::function<void(const StoredRow&)>;

void read_cell(const PageFile& file, std::string_view page, std::size_t offset, const VisitRow& visit) try {
  const std::uint64_t type = ByteReader(page).big_endian(1);
  ByteReader cell(page, offset + (type == kIndexInterior ? 4 : 0));
  const std::uint64_t size = cell.varint();
  if (type != kTableLeaf) return visit({std::nullopt, values_in(cell.take(size))});
  const auto rowid = static_cast<std::int64_t>(cell.varint());
  const std::string record = file.record_of_table(cell, size);
  visit({rowid, values_in(record)});
} catch (const Unreadable&) {
  // The page's other cells may be whole.
}

void read_page(const PageFile& file, std::uint64_t number, const VisitRow& visit) try {
  const std::string page = file.page(number);
  const std::uint64_t type = ByteReader(page).big_endian(1), cells = ByteReader(page, 3).big_endian(2);
  if (type != kTableLeaf && type != kIndexLeaf && type != kIndexInterior) return;
  ByteReader offsets(ByteReader(page, type == kIndexInterior ? 12 : 8).take(2 * cells));
  while (!offsets.is_empty()) read_cell(file, page, offsets.big_endian(2), visit);
} catch (const Unreadable&) {
  // The next page may be whole.
}

}  // namespace

void for_each_stored_row(const std::string& path, const VisitRow& visit) {
  const PageFile file(path);
  const std::set<std::uint64_t> free = file.free_pages();
  // The first page has only the header and the schema.
  for (std::uint64_t number = 2, count = file.page_count(); number <= count; ++number)
    if (!free.contains(number)) read_page(file, number, visit);
}

}  // namespace ringside::history
