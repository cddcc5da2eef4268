#include "cli/read/slice.h"

#include <algorithm>
#include <charconv>

namespace ringside::cli {
namespace {

// Old PyTorch traces count from 1970, with no base.
constexpr auto kLongestSpan = static_cast<double>(kForever) / 2;

template <typename Enum>
Enum enum_of(Element value, Enum last, Enum otherwise) {
  for (std::uint8_t code = 0; code <= static_cast<std::uint8_t>(last); ++code)
    if (text_of(Enum{code}) == string_of(value)) return Enum{code};
  return otherwise;
}

std::uint64_t unsigned_of(Element value) { return std::max<std::int64_t>(integer_of(value), 0); }

Nanos span_of(Element microseconds) {
  double value = 0;
  if (microseconds.get(value)) return 0;
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): llround is a call, and only negative times differ
  return static_cast<Nanos>(std::clamp(value * kMicrosecond + 0.5, -kLongestSpan, kLongestSpan));
}

Nanos duration_of(Element microseconds) {
  return std::clamp<Nanos>(span_of(microseconds), 0, kLongestDuration);
}

}  // namespace

std::int64_t integer_of(Element value, std::int64_t otherwise) {
  if (std::int64_t whole = 0; !value.get(whole)) return whole;
  if (double real = 0; !value.get(real) && std::abs(real) < 9e18) return static_cast<std::int64_t>(real);
  return otherwise;
}

std::string_view string_of(Element value) {
  std::string_view text;
  return value.get(text) ? std::string_view() : text;
}

std::uint64_t comm_hash_of(Element text) {
  std::string_view digits = string_of(text);
  if (digits.starts_with("0x")) digits.remove_prefix(2);
  std::uint64_t hash = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), hash, 16);
  return hash;
}

// clang-format off
Slice::Slice(Object event) {
  for (const auto [key, value] : event) {
    if (key == "ph") phase = string_of(value).empty() ? '\0' : string_of(value).front();
    else if (key == "ts") start = span_of(value), has_time = value.is_number();
    else if (key == "cat") category = string_of(value);
    else if (key == "pid") pid = integer_of(value, -1);
    else if (key == "tid") tid = integer_of(value, -1);
    else if (key == "dur") duration = duration_of(value);
    else if (key == "name") name = string_of(value);
    else if (Object object; key == "args" && !value.get(object)) args = object;
  }
}

SliceArgs::SliceArgs(const Slice& slice) {
  if (!slice.args) return;
  for (const auto [key, value] : *slice.args) {
    if (key == "bytes") bytes = unsigned_of(value);
    else if (key == "step" || key == "training_step") step = unsigned_of(value);
    else if (key == "peer" || key == "root") peer = rank_of(value);
    else if (key == "channel") channel = rank_of(value);
    else if (key == "seq") seq = unsigned_of(value);
    else if (key == "task") task = unsigned_of(value);
    else if (key == "comm") comm = comm_hash_of(value);
    else if (key == "rank") rank = rank_of(value);
    else if (key == "replay") replay = unsigned_of(value);
    else if (key == "function") function = name_of(string_of(value));
    else if (key == "datatype") datatype = name_of(string_of(value));
    else if (key == "queued_us") queued = duration_of(value);
    else if (key == "data_ready_us") data_ready = duration_of(value);
    else if (key == "duration_source") source = enum_of(value, Source::kCupti, Source::kEnqueueOnly);
    else if (key == "waiting_for") waiting_for = enum_of(value, kQueueWait, kUnknownWait);
    else if (key == "direction") flags |= string_of(value) == "send" ? flag::kSend : 0;
    else if (key == "nic") nic = string_of(value);
    else if (key == "link_mbps") link_mbps = unsigned_of(value);
    else if (key == "device") device = rank_of(value);
    else if (key == "nccl") is_nccl = true;
    else if (key == "sends" || key == "receives") group_size += unsigned_of(value);
    else if (bool set = false; !value.get(set) && set)
      for (const FlagName& known : kFlagNames) flags |= key == known.name ? known.flag : 0;
  }
}
// clang-format on

}  // namespace ringside::cli
