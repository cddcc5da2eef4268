#include "schedule.h"

#include <algorithm>
#include <bit>

#include "attach.h"
#include "fatal.h"

namespace cpugpu {
namespace {

enum Direction { outgoing, incoming };
enum ConnectionSet { forCollectives, forP2p };

std::byte* connection(const Channel& channel, int peer, Direction direction, ConnectionSet set) {
  std::byte* connections = field<std::byte**>(channel.state, fixed::channelPeers)[peer];
  return connections + (direction * fixed::connsPerDirection + set) * fixed::connSize;
}

// One channel's part of a ring collective. All sizes are in bytes.
class Ring {
 public:
  Ring(const Channel& channel, std::byte* work, size_t elementBytes)
      : size_(field<int>(channel.comm, fixed::commRanks)),
        index_(field<int>(channel.state, layout().ringIndex)),
        ranks_(field<int*>(channel.state, fixed::ringRanks)),
        root_(field<int>(work, fixed::collRoot)),
        input_(field<std::byte*>(work, layout().collSendBuffer)),
        output_(field<std::byte*>(work, layout().collRecvBuffer)) {
    // The first channel, the middle ones and the last each have their own element count,
    // followed by three 21-bit chunk sizes.
    const uint64_t* split = &field<uint64_t>(work, layout().collSplit);
    int first = field<uint8_t>(work, fixed::collFirstChannel);
    int last = field<uint8_t>(work, fixed::collLastChannel);
    int kind = channel.id == first ? 0 : channel.id == last ? 2 : 1;
    auto startOf = [&](int id) { return (split[0] + (id - first - 1) * split[1]) * elementBytes; };
    begin_ = kind == 0 ? 0 : startOf(channel.id);
    end_ = begin_ + split[kind] * elementBytes;
    total_ = startOf(last) + split[2] * elementBytes;
    chunk_ = (split[3] >> (21 * kind) & 0x1fffff) * fixed::collGrainBytes;
  }

  // A piece makes one lap collecting the sum, and most of a second handing it out.
  void allReduce(Lane& lane) const {
    for (size_t round = begin_; round < end_; round += size_ * chunk_) {
      size_t piece = std::min(chunk_, roundUp(divideUp(end_ - round, size_), 16));
      for (int hop = 0; hop <= 2 * (size_ - 1); hop++) {
        size_t at = std::min(end_, round + (index_ + 2 * size_ - 1 - hop) % size_ * piece);
        lane.addChunk({.receives = hop > 0,
                       .sends = hop < 2 * (size_ - 1),
                       .input = hop < size_ ? input_ + at : nullptr,
                       .output = hop >= size_ - 1 ? output_ + at : nullptr,
                       .bytes = std::min(piece, end_ - at)});
      }
    }
  }

  void allGather(Lane& lane) const {
    for (size_t at = begin_; at < end_; at += chunk_)
      for (int hop = 0; hop < size_; hop++)
        lane.addChunk({.receives = hop > 0,
                       .sends = hop < size_ - 1,
                       .input = hop == 0 ? input_ + at : nullptr,
                       .output = output_ + rankBehind(hop) * total_ + at,
                       .bytes = chunkAt(at)});
  }

  void reduceScatter(Lane& lane) const {
    for (size_t at = begin_; at < end_; at += chunk_)
      for (int hop = 0; hop < size_; hop++)
        lane.addChunk({.receives = hop > 0,
                       .sends = hop < size_ - 1,
                       .input = input_ + rankBehind(hop + 1) * total_ + at,
                       .output = hop == size_ - 1 ? output_ + at : nullptr,
                       .bytes = chunkAt(at)});
  }

  void broadcast(Lane& lane) const {
    bool isRoot = rankBehind(0) == root_;
    for (size_t at = begin_; at < end_; at += chunk_)
      lane.addChunk({.receives = !isRoot,
                     .sends = rankBehind(size_ - 1) != root_,
                     .input = isRoot ? input_ + at : nullptr,
                     .output = output_ + at,
                     .bytes = chunkAt(at)});
  }

  void reduce(Lane& lane) const {
    bool isRoot = rankBehind(0) == root_;
    for (size_t at = begin_; at < end_; at += chunk_)
      lane.addChunk({.receives = rankBehind(1) != root_,
                     .sends = !isRoot,
                     .input = input_ + at,
                     .output = isRoot ? output_ + at : nullptr,
                     .bytes = chunkAt(at)});
  }

 private:
  int rankBehind(int places) const { return ranks_[(size_ - places) % size_]; }
  size_t chunkAt(size_t at) const { return std::min(chunk_, end_ - at); }

  int size_, index_;
  const int* ranks_;  // in ring order, starting with this rank
  int root_;
  const std::byte* input_;
  std::byte* output_;
  size_t begin_, end_, total_, chunk_;
};

struct Collective {
  std::string_view function;
  void (Ring::*schedule)(Lane&) const;
  size_t elementBytes;
  unsigned slicesPerChunk, stepsPerSlice;
};

constexpr Collective collectives[] = {
    {"AllReduce_Sum_f32_RING_SIMPLE", &Ring::allReduce, sizeof(float), 2, 2},
    {"AllGather_RING_SIMPLE", &Ring::allGather, 1, 2, 2},
    {"AllReduce_Sum_u32_RING_SIMPLE", &Ring::allReduce, sizeof(float), 2,
     2},  // for mismatches: it adds floats
    {"ReduceScatter_Sum_f32_RING_SIMPLE", &Ring::reduceScatter, sizeof(float), 2, 2},
    {"Broadcast_RING_SIMPLE", &Ring::broadcast, 1, 1, 1},
    {"Reduce_Sum_f32_RING_SIMPLE", &Ring::reduce, sizeof(float), 1, 1},
};

// Which part of a send or receive this channel carries; it may be past the last part.
unsigned p2pPart(const P2pItem& work, int channel) {
  unsigned distance = (channel - work.firstChannel) & (work.channelCount - 1);
  if (!layout().p2pPartsBitReversed) return distance;
  unsigned reversed = 0;
  for (int bit = 0; bit < std::countr_zero(work.channelCount); bit++)
    reversed = reversed << 1 | (distance >> bit & 1);
  return reversed;
}

// An 8-bit float: five bits of exponent, three of mantissa.
size_t unpackChunkBytes(uint8_t packed) {
  return packed < 8 ? packed : size_t(8 + packed % 8) << (packed / 8 - 1);
}

}  // namespace

Lane scheduleCollective(const Channel& channel, std::string_view function, std::byte* work) {
  auto found = std::ranges::find(collectives, function, &Collective::function);
  if (found == std::end(collectives))
    fatal("no stand-in for the device function '" + std::string(function) + "'");
  size_t stepBytes = field<int>(channel.comm, fixed::commSimpleBufferBytes) / fixed::fifoSteps;
  Lane lane(connection(channel, field<int>(channel.state, fixed::ringPrev), incoming, forCollectives),
            connection(channel, field<int>(channel.state, fixed::ringNext), outgoing, forCollectives),
            {found->slicesPerChunk, found->stepsPerSlice, stepBytes, found->elementBytes});
  (Ring(channel, work, found->elementBytes).*found->schedule)(lane);
  return lane;
}

void scheduleP2p(const Channel& channel, const P2pItem& work, std::vector<Lane>& lanes) {
  Slicing whole{1, 1, size_t(field<int>(channel.comm, fixed::commP2pStepBytes)), 1};
  bool toSelf = work.peer[outgoing] == field<int>(channel.comm, fixed::commRank);
  unsigned part = p2pPart(work, channel.id);

  for (Direction direction : {outgoing, incoming}) {
    if (part >= work.parts[direction]) continue;
    size_t total = work.bytes[direction];
    size_t share = roundUp(divideUp(total, work.parts[direction]), 4096);
    size_t at = std::min(total, part * share), end = std::min(total, at + share);

    if (toSelf) {
      lanes.emplace_back(nullptr, nullptr, whole)
          .addChunk(
              {.input = work.buffer[outgoing] + at, .output = work.buffer[incoming] + at, .bytes = end - at});
      return;
    }
    if (work.usesLL >> direction & 1) fatal("no stand-in for send/recv over the LL protocol");
    if (work.registered) fatal("no stand-in for send/recv from registered buffers");

    bool sends = direction == outgoing;
    std::byte* link = connection(channel, work.peer[direction], direction, forP2p);
    Lane& lane = lanes.emplace_back(sends ? nullptr : link, sends ? link : nullptr, whole);
    do {  // an empty part is still one message
      std::byte* data = work.buffer[direction] + at;
      size_t bytes = std::min(unpackChunkBytes(work.packedChunkBytes[direction]), end - at);
      lane.addChunk({!sends, sends, sends ? data : nullptr, sends ? nullptr : data, bytes});
      at += bytes;
    } while (at < end);
  }
}

}  // namespace cpugpu
