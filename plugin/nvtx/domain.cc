#include "plugin/nvtx/domain.h"

#include <cstdio>

#include "common/trace/format.h"
#include "plugin/base/interned_names.h"

namespace ringside::nvtx {
namespace {

constexpr std::uint32_t kTaskCategory = 1;
// ARGB. The pairs are for receiving and for sending.
constexpr std::uint32_t kCollColour = 0xff2563eb, kP2pColour = 0xff7c3aed, kWaitColour = 0xff78716c;
constexpr std::array<std::uint32_t, 2> kOpColours{0xff059669, 0xffd97706},
    kStepColours{0xff6ee7b7, 0xfffcd34d};

}  // namespace

nvtxEventAttributes_t Domain::attributes(Message& message, std::string_view first, const char* second,
                                         std::uint32_t category, std::uint32_t colour,
                                         std::optional<std::uint64_t> bytes) {
  nvtxStringHandle_t registered = message.handle.load(std::memory_order_acquire);
  if (!registered) {
    std::array<char, 64> text{};
    std::snprintf(text.data(), text.size(), "%.*s%s", static_cast<int>(first.size()), first.data(), second);
    registered = nvtxDomainRegisterStringA(handle_, text.data());
    message.handle.store(registered, std::memory_order_release);
  }
  return {.version = NVTX_VERSION,
          .size = sizeof(nvtxEventAttributes_t),
          .category = category,
          .colorType = NVTX_COLOR_ARGB,
          .color = colour,
          .payloadType = bytes ? NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 : NVTX_PAYLOAD_UNKNOWN,
          .payload = {.ullValue = bytes.value_or(0)},
          .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
          .message = {.registered = registered}};
}

// The flag is set last, or another thread could use the category before the tool has its name.
void Domain::name_category(std::uint32_t category, const char* name) {
  nvtxDomainNameCategoryA(handle_, category, name);
  category_named_[category].store(true, std::memory_order_release);
}

std::uint32_t Domain::category_of(Row row, std::optional<std::uint32_t> lane) {
  const std::uint32_t category =
      kFirstRow + (row.channel * 2 + !row.sends) * kRowsPerConnection + (lane ? *lane + 1 : 0);
  if (category_named_[category].load(std::memory_order_acquire)) return category;
  std::array<char, 64> name{};
  const int length =
      std::snprintf(name.data(), name.size(), "channel %u %s", row.channel, row.sends ? "send" : "recv");
  if (lane) std::snprintf(&name[length], name.size() - length, " steps %u", *lane);
  name_category(category, name.data());
  return category;
}

nvtxRangeId_t Domain::begin_task(Name function, std::uint64_t bytes) {
  if (!category_named_[kTaskCategory].load(std::memory_order_acquire))
    name_category(kTaskCategory, "collectives");
  const bool is_p2p = function == Name::kSend || function == Name::kRecv;
  const nvtxEventAttributes_t event =
      attributes(tasks_[static_cast<unsigned>(function)], text_of(function), " enqueue", kTaskCategory,
                 is_p2p ? kP2pColour : kCollColour, bytes);
  return nvtxDomainRangeStartEx(handle_, &event);
}

nvtxRangeId_t Domain::begin_op(Row row, Name function, std::optional<std::uint64_t> bytes) {
  const nvtxEventAttributes_t event = attributes(
      ops_[row.sends][static_cast<unsigned>(function)], function == Name::kNone ? "proxy" : text_of(function),
      row.sends ? " send" : " recv", category_of(row, std::nullopt), kOpColours[row.sends], bytes);
  return nvtxDomainRangeStartEx(handle_, &event);
}

nvtxRangeId_t Domain::begin_step(Row row, std::uint32_t lane) {
  const nvtxEventAttributes_t event =
      attributes(steps_[row.sends], row.sends ? "send" : "recv", " step", category_of(row, lane),
                 kStepColours[row.sends], std::nullopt);
  return nvtxDomainRangeStartEx(handle_, &event);
}

void Domain::mark_wait(Row row, std::uint32_t lane, Wait wait, std::optional<std::uint64_t> bytes) {
  const nvtxEventAttributes_t event =
      attributes(waits_[wait], "waits for ", trace_format::kWaitNames[wait].data(), category_of(row, lane),
                 kWaitColour, bytes);
  nvtxDomainMarkEx(handle_, &event);
}

}  // namespace ringside::nvtx
