// The libfabric calls that move data.
#pragma once

#include <array>
#include <cstdint>

namespace ringside {

// clang-format off
enum class FabricCall : std::uint8_t {
  kRecv, kRecvV, kRecvMsg,
  kTRecv, kTRecvV, kTRecvMsg,
  kRead, kReadV, kReadMsg,
  kSend, kSendV, kSendMsg, kSendData, kInject, kInjectData,
  kTSend, kTSendV, kTSendMsg, kTSendData, kTInject, kTInjectData,
  kWrite, kWriteV, kWriteMsg, kWriteData, kInjectWrite, kInjectWriteData,
};
constexpr auto kFabricCallNames = std::to_array<const char*>({
  "fi_recv", "fi_recvv", "fi_recvmsg",
  "fi_trecv", "fi_trecvv", "fi_trecvmsg",
  "fi_read", "fi_readv", "fi_readmsg",
  "fi_send", "fi_sendv", "fi_sendmsg", "fi_senddata", "fi_inject", "fi_injectdata",
  "fi_tsend", "fi_tsendv", "fi_tsendmsg", "fi_tsenddata", "fi_tinject", "fi_tinjectdata",
  "fi_write", "fi_writev", "fi_writemsg", "fi_writedata", "fi_inject_write", "fi_inject_writedata",
});
// clang-format on
static_assert(kFabricCallNames.size() == static_cast<unsigned>(FabricCall::kInjectWriteData) + 1);

// aws-ofi-nccl puts this before a small message that it sends unasked.
constexpr std::uint16_t kEagerHeaderBytes = 8;

// A read is neither: it is posted as a send is, and its data comes in.
constexpr bool is_receive(FabricCall call) { return call < FabricCall::kRead; }
constexpr bool is_outbound(FabricCall call) { return call >= FabricCall::kSend; }
constexpr bool is_tagged_send(FabricCall call) {
  return call >= FabricCall::kTSend && call < FabricCall::kWrite;
}
constexpr bool is_tagged_receive(FabricCall call) { return call >= FabricCall::kTRecv && is_receive(call); }

}  // namespace ringside
