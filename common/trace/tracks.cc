#include "common/trace/tracks.h"

#include <algorithm>

namespace ringside {
namespace {

constexpr TrackId kFirstHostTrack = 1, kFirstChannelTrack = 20, kTracksPerChannel = 10;
constexpr std::ptrdiff_t kGapsKept = 128;

}  // namespace

void Lanes::Lane::add_gap(Nanos until) {
  if (std::ssize(gaps) >= 2 * kGapsKept) gaps.erase(gaps.begin(), gaps.end() - kGapsKept);
  gaps.push_back({free_from, until});
}

bool Lanes::Lane::fill_gap(Nanos start, Nanos end) {
  const auto gap = std::ranges::lower_bound(gaps, end, {}, &Gap::to);
  if (gap == gaps.end() || gap->from > start) return false;
  const Gap before{gap->from, start};
  gap->from = end;
  if (std::ssize(gaps) < 4 * kGapsKept) gaps.insert(gap, before);
  return true;
}

TrackId track_of(const Event& event) {
  const TrackId channel = kFirstChannelTrack + kTracksPerChannel * static_cast<std::uint8_t>(event.channel);
  const TrackId direction = channel + (event.has(flag::kSend) ? 2 : 5);
  const bool has_op = event.channel >= 0;
  using enum Kind;
  switch (event.kind) {
    case kGroupApi: return kFirstHostTrack;
    case kCallApi: return kFirstHostTrack + 1;
    case kLaunch: return kFirstHostTrack + 2;
    case kPlan: return kFirstHostTrack + 3;
    case kColl: return kFirstHostTrack + 4;
    case kP2pGroup: return kFirstHostTrack + 5;
    case kP2p: return kFirstHostTrack + 6;
    case kCopySync:
    case kCopyBatch: return kFirstHostTrack + 7;
    case kProxyCtrl: return kFirstHostTrack + 8;
    case kKernel: return channel;
    case kKernelPhase: return channel + 1;
    case kProxyOp: return direction;
    case kProxyStep: return direction + 1;
    default: return has_op ? direction + 2 : kFirstHostTrack + 9;
  }
}

std::string track_name(const Event& event) {
  const std::string channel = "channel " + std::to_string(event.channel);
  std::string direction = channel + (event.has(flag::kSend) ? " send" : " recv");
  using enum Kind;
  switch (event.kind) {
    case kGroupApi: return "API groups";
    case kCallApi: return "API calls";
    case kLaunch: return "kernel launches";
    case kPlan: return "plans";
    case kColl: return "collectives";
    case kP2pGroup: return "send/recv groups";
    case kP2p: return "sends and receives";
    case kCopySync:
    case kCopyBatch: return "copy engine";
    case kProxyCtrl: return "proxy thread";
    case kKernel: return channel + " kernel";
    case kKernelPhase: return channel + " phases";
    case kProxyOp: return direction;
    case kProxyStep: return direction + " steps";
    default: return event.channel >= 0 ? direction + " net" : "net";
  }
}

}  // namespace ringside
