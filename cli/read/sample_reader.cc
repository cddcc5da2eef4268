#include "cli/read/sample_reader.h"

#include "cli/read/sampled_members.h"
#include "cli/read/slice.h"
#include "common/base/settings.h"

namespace ringside::cli {
namespace {

template <typename Enum>
std::optional<Enum> code_named(std::string_view name, std::uint8_t count, std::string_view (*text)(Enum)) {
  for (std::uint8_t code = 0; code < count; ++code)
    if (text(Enum{code}) == name) return Enum{code};
  return std::nullopt;
}

class SampleLine {
 public:
  explicit SampleLine(Object object) : object_(object) {}

  std::string_view text(std::string_view key) const {
    Element value;
    return object_[key].get(value) ? std::string_view() : string_of(value);
  }
  std::int64_t number(std::string_view key, std::int64_t otherwise = 0) const {
    Element value;
    return object_[key].get(value) ? otherwise : integer_of(value, otherwise);
  }
  Nanos span(std::string_view key) const { return std::clamp<Nanos>(number(key), 0, kLongestDuration); }
  std::uint64_t comm() const {
    Element value;
    return object_["comm"].get(value) ? 0 : comm_hash_of(value);
  }
  Flags flags() const {
    Flags all = text("direction") == "send" ? flag::kSend : 0;
    for (const auto [key, value] : object_)
      if (bool set = false; !value.get(set) && set)
        for (const FlagName& known : kFlagNames) all |= key == known.name ? known.flag : 0;
    return all;
  }

  // Empty if it lacks what every sample has.
  std::optional<ringside_sample> sample() const {
    const auto kind = code_named<Kind>(text("kind"), kOperationKinds, category_of);
    const auto source = code_named<Source>(text("duration_source"), RINGSIDE_SOURCE_FABRIC + 1, text_of);
    const std::int64_t weight = number("weight"), start = number("start_unix_ns");
    if (!kind || !source || weight <= 0 || weight > kLargestWeight || start <= 0) return std::nullopt;
    const auto byte = [](auto value) { return static_cast<std::uint8_t>(value); };
    const auto whole = [](std::int64_t value) {
      return static_cast<std::uint64_t>(std::max<std::int64_t>(value, 0));
    };
    return ringside_sample{.start_unix_ns = time_after(start, 0),
                           .duration_ns = whole(span("duration_ns")),
                           .bytes = whole(number("bytes")),
                           .comm = comm(),
                           .seq = whole(number("seq")),
                           .wait_gpu_ns = whole(span("wait_gpu_ns")),
                           .wait_credit_ns = whole(span("wait_credit_ns")),
                           .wait_wire_ns = whole(span("wait_wire_ns")),
                           .wait_flush_ns = whole(span("wait_flush_ns")),
                           .data_ready_unix_ns = time_after(number("data_ready_unix_ns"), 0),
                           .weight = static_cast<std::uint32_t>(weight),
                           .replay = static_cast<std::uint32_t>(number("replay")),
                           .rank = checked_rank(number("rank", -1)),
                           .ranks = std::max(checked_rank(number("ranks")), 0),
                           .peer = checked_rank(number("peer", number("root", -1))),
                           .step = static_cast<std::uint32_t>(number("step")),
                           .channel = static_cast<std::int16_t>(number("channel", -1)),
                           .flags = flags(),
                           .kind = byte(*kind),
                           .duration_source = byte(*source),
                           .function = byte(name_of(text("function"))),
                           .datatype = byte(name_of(text("datatype"))),
                           .nic = byte(name_of(text("nic")))};
  }

 private:
  Object object_;
};

}  // namespace

bool SampleSet::add(Object object, const std::string& path) {
  const SampleLine line(object);
  const std::optional<ringside_sample> sample = line.sample();
  if (!sample) return false;
  const Nanos started = time_after(line.number("process_start_unix_ns"), 0);
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] =
      processes_.try_emplace({static_cast<double>(started), std::string(line.text("host")),
                              line.number("pid"), std::string(line.text("job"))});
  auto& [capture, samples] = place->second;
  if (is_new) {
    capture.type = Capture::kSamples;
    capture.path = path;
    std::tie(std::ignore, capture.host, capture.pid, capture.job) = place->first;
    capture.process_start = started;
    capture.rank = checked_rank(line.number("process_rank", -1));
    capture.world_size = std::max(checked_rank(line.number("world_size")), 0);
  }
  const Kind kind{sample->kind};
  const bool is_of_nccl = (is_task(kind) || kind == Kind::kProxyOp || kind == Kind::kProxyStep) &&
                          sample->comm != 0 && sample->rank >= 0;
  if ((is_of_nccl || kind == Kind::kFabric) && !(sample->flags & flag::kUnfinished))
    samples.push_back(*sample);
  return true;
}

std::vector<Capture> SampleSet::captures() && {
  std::vector<Capture> all;
  for (auto& [identity, process] : processes_) {
    if (process.samples.empty()) continue;
    fill_from_samples(process.capture, std::move(process.samples));
    all.push_back(std::move(process.capture));
  }
  return all;
}

}  // namespace ringside::cli
