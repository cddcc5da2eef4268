#include "analysis/read/pickle.h"

#include <fmt/core.h>

#include <bit>
#include <unordered_map>
#include <variant>

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostPickledValues = 1 << 22, kDeepestPickle = 16;
// A pickle can refer to one value many times. With every copy, it may come to about this many bytes.
constexpr std::size_t kMostUnpickledBytes = 256 << 20;

class Unpickler {
 public:
  Unpickler(std::string_view bytes, std::string_view key_left_out)
      : rest_(bytes), key_left_out_(key_left_out) {}

  nlohmann::json read() {
    for (char opcode = 0; (opcode = take(1).front()) != '.';) run(opcode);
    return json_of(top(), 0);
  }

 private:
  using Id = std::uint32_t;
  struct Items {
    bool is_dict;  // then keys and values take turns
    std::vector<Id> ids{};
  };
  using Value = std::variant<std::nullptr_t, bool, std::int64_t, double, std::string_view, Items>;

  [[noreturn]] static void throw_damaged() { throw std::runtime_error("its pickle is damaged or cut short"); }
  [[noreturn]] static void throw_too_large() {
    throw std::runtime_error("its pickle is too large, or nests too deeply");
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) throw_damaged();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  // Of a longer one, only the low 64 bits.
  std::uint64_t take_unsigned(std::size_t bytes) {
    std::uint64_t number = 0;
    const std::string_view digits = take(bytes).substr(0, 8);
    for (std::size_t at = 0; at < digits.size(); ++at)
      number |= std::uint64_t{static_cast<std::uint8_t>(digits[at])} << 8 * at;
    return number;
  }
  std::int64_t take_signed(std::size_t bytes) {
    const std::size_t unused = bytes == 0 || bytes >= 8 ? 0 : 64 - 8 * bytes;
    return static_cast<std::int64_t>(take_unsigned(bytes) << unused) >> unused;
  }

  void push(Value value) {
    if (values_.size() == kMostPickledValues) throw_too_large();
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
  }
  Id top() const {
    if (stack_.empty()) throw_damaged();
    return stack_.back();
  }
  std::vector<Id> pop(std::size_t count) {
    if (count > stack_.size()) throw_damaged();
    std::vector<Id> ids(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return ids;
  }
  std::vector<Id> pop_to_mark() {
    if (marks_.empty()) throw_damaged();
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }
  void add_to_top(const std::vector<Id>& ids, bool is_dict) {
    auto* items = std::get_if<Items>(&values_[top()]);
    if (!items || items->is_dict != is_dict || (is_dict && ids.size() % 2 != 0)) throw_damaged();
    items->ids.insert(items->ids.end(), ids.begin(), ids.end());
  }
  void recall(std::uint64_t place) {
    const auto found = memo_.find(place);
    if (found == memo_.end()) throw_damaged();
    stack_.push_back(found->second);
  }
  void remember(std::uint64_t place) {
    if (memo_.size() == kMostPickledValues) throw_too_large();
    memo_[place] = top();
  }

  // The names are those of Python's pickletools.
  void run(char opcode) {
    // clang-format off
    switch (opcode) {
      case kPickleStart: take(1); return;                                // PROTO
      case '\x95': take(8); return;                                      // FRAME
      case '(': return marks_.push_back(stack_.size());                  // MARK
      case 'N': return push(nullptr);                                    // NONE
      case '\x88': case '\x89': return push(opcode == '\x88');           // NEWTRUE, NEWFALSE
      case 'K': return push(std::int64_t(take_unsigned(1)));             // BININT1
      case 'M': return push(std::int64_t(take_unsigned(2)));             // BININT2
      case 'J': return push(take_signed(4));                             // BININT
      case '\x8a': return push(take_signed(take_unsigned(1)));           // LONG1
      case 'G': return push(std::bit_cast<double>(__builtin_bswap64(take_unsigned(8))));  // BINFLOAT
      case '\x8c': return push(take(take_unsigned(1)));                  // SHORT_BINUNICODE
      case 'X': return push(take(take_unsigned(4)));                     // BINUNICODE
      case ']': case ')': case '}': return push(Items{opcode == '}'});   // EMPTY_LIST, EMPTY_TUPLE, EMPTY_DICT
      case 't': return push(Items{false, pop_to_mark()});                // TUPLE
      case '\x85': case '\x86': case '\x87': return push(Items{false, pop(opcode - '\x84')});  // TUPLE1 to 3
      case 'a': return add_to_top(pop(1), false);                        // APPEND
      case 'e': return add_to_top(pop_to_mark(), false);                 // APPENDS
      case 's': return add_to_top(pop(2), true);                         // SETITEM
      case 'u': return add_to_top(pop_to_mark(), true);                  // SETITEMS
      case 'q': return remember(take_unsigned(1));                       // BINPUT
      case 'r': return remember(take_unsigned(4));                       // LONG_BINPUT
      case '\x94': return remember(memo_.size());                        // MEMOIZE
      case 'h': return recall(take_unsigned(1));                         // BINGET
      case 'j': return recall(take_unsigned(4));                         // LONG_BINGET
      default:
        throw std::runtime_error(fmt::format("its pickle holds more than plain data (opcode {:#04x}), and is not run", std::uint8_t(opcode)));
    }
    // clang-format on
  }

  void spend(std::size_t bytes) {
    constexpr std::size_t kOfEachValue = 32;
    if ((unpickled_bytes_ += kOfEachValue + bytes) > kMostUnpickledBytes) throw_too_large();
  }

  nlohmann::json json_of(const Items& items, std::size_t depth) {
    nlohmann::json json = items.is_dict ? nlohmann::json::object() : nlohmann::json::array();
    for (std::size_t at = 0; at < items.ids.size(); ++at) {
      if (!items.is_dict) {
        json.push_back(json_of(items.ids[at], depth));
        continue;
      }
      const auto* key = std::get_if<std::string_view>(&values_[items.ids[at++]]);
      spend(key ? key->size() : 0);
      if (key && *key != key_left_out_) json[std::string(*key)] = json_of(items.ids[at], depth);
    }
    return json;
  }

  nlohmann::json json_of(Id id, std::size_t depth) {
    if (depth == kDeepestPickle) throw_too_large();
    const auto* text = std::get_if<std::string_view>(&values_[id]);
    spend(text ? text->size() : 0);
    return std::visit(
        [&]<typename Type>(const Type& value) -> nlohmann::json {
          if constexpr (std::is_same_v<Type, Items>) {
            return json_of(value, depth + 1);
          } else {
            return value;
          }
        },
        values_[id]);
  }

  std::string_view rest_, key_left_out_;
  std::vector<Value> values_;
  std::vector<Id> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Id> memo_;
  std::size_t unpickled_bytes_ = 0;
};

}  // namespace

nlohmann::json read_pickle(std::string_view bytes, std::string_view key_left_out) {
  return Unpickler(bytes, key_left_out).read();
}

}  // namespace ringside::analysis
