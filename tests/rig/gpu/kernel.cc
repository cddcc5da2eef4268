#include "kernel.h"

#include <sched.h>
#include <time.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>

#include "attach.h"
#include "fatal.h"
#include "schedule.h"

namespace cpugpu {
namespace {

// Stands in for the GPU's global timer, which also counts nanoseconds from about 1970.
uint64_t gpuTimer() {
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1'000'000'000ull + now.tv_nsec;
}

// What one thread block does: the chain of work batches of one channel.
class Block {
 public:
  Block(std::byte* parameters, int channel, size_t firstBatch)
      : parameters_(parameters),
        launch_(field<LaunchHeader>(parameters, 0)),
        channel_{channel, launch_.comm,
                 field<std::byte*>(launch_.comm, layout().channels) + channel * fixed::channelSize},
        nextHeader_(&field<BatchHeader>(parameters, sizeof(LaunchHeader)) + firstBatch) {
    beginBatch();
  }

  bool done() const { return done_; }

  // Does whatever needs no waiting. Says whether anything happened.
  bool advance() {
    if (done_) return false;
    bool moved = false;
    for (Lane& lane : lanes_) {
      moved |= lane.advance();
      if (!lane.done() && !isP2p_) break;  // collectives take turns; sends and receives overlap
    }
    if (!std::ranges::all_of(lanes_, &Lane::done)) return moved;
    endBatch();
    if (nextHeader_) beginBatch();
    return true;
  }

  // An aborted kernel reports the batch that it was in as completed, and skips the rest.
  void abort() {
    if (!done_) endBatch();
  }

 private:
  void beginBatch() {
    lanes_.clear();
    profiled_.clear();
    for (bool more = true; more;) {
      const BatchHeader& header = *nextHeader_;
      load(header);
      more = header.nextIsSameBatch;
      nextHeader_ = header.toNext ? nextHeader_ + header.toNext : nullptr;
    }
    tellProfiler(layout().workStarted);
  }

  void endBatch() {
    tellProfiler(layout().workCompleted);
    workCounter() += profiled_.size();
    done_ = !nextHeader_;
  }

  void load(const BatchHeader& header) {
    constexpr unsigned p2pWork = 0, collectiveWork = 1;
    std::string_view function = deviceFunctionName(header.function & ((1u << layout().functionIdBits) - 1));
    if (header.workType != p2pWork && header.workType != collectiveWork)
      fatal("no stand-in for the kind of work that '" + std::string(function) + "' takes");
    isP2p_ = header.workType == p2pWork;

    size_t itemBytes = isP2p_ ? sizeof(P2pItem) : layout().collSize;
    for (uint64_t items = header.presentItems; items; items &= items - 1) {
      auto item = copyWork(header.firstOffset + std::countr_zero(items) * itemBytes, itemBytes);
      if (isP2p_) {
        const P2pItem& work = field<P2pItem>(item.data(), 0);
        scheduleP2p(channel_, work, lanes_);
        profiled_.push_back(work.profiled);
      } else {
        lanes_.push_back(scheduleCollective(channel_, function, item.data()));
        profiled_.push_back(field<uint8_t>(item.data(), fixed::collFlags) & fixed::collProfiled);
      }
    }
    if (layout().workConsumed && launch_.storage == LaunchHeader::inFifo)
      std::atomic_ref(field<uint32_t*>(launch_.comm, layout().workConsumed)[channel_.id]) =
          header.firstOffset + std::bit_width(header.presentItems) * itemBytes;
  }

  // A descriptor in the work FIFO may wrap around its end.
  std::vector<std::byte> copyWork(size_t offset, size_t bytes) const {
    std::vector<std::byte> copy(bytes);
    for (size_t i = 0; i < bytes; i++)
      copy[i] = launch_.storage == LaunchHeader::inParameters
                    ? parameters_[offset + i]
                    : launch_.storageBase[(offset + i) & launch_.storageMask];
    return copy;
  }

  // Writes the counters that NCCL polls to make KernelCh events. As on a GPU, all the work of
  // a batch starts together and ends together.
  void tellProfiler(size_t counters) {
    uint64_t* words = field<uint64_t*>(launch_.comm, counters);
    for (size_t i = 0; i < profiled_.size(); i++) {
      if (!profiled_[i]) continue;
      if (layout().profilerTimestamps) {
        uint64_t number = workCounter() + i + 1;
        uint64_t* slot = words + 2 * (channel_.id * fixed::profilerSlots + number % fixed::profilerSlots);
        slot[1] = gpuTimer();
        std::atomic_ref(slot[0]).store(number);
      } else {
        std::atomic_ref(words[channel_.id]).store(workCounter() + profiled_.size());
      }
    }
  }

  uint64_t& workCounter() { return field<uint64_t>(channel_.state, layout().workCounter); }

  std::byte* parameters_;
  const LaunchHeader& launch_;
  Channel channel_;
  const BatchHeader* nextHeader_;
  std::vector<Lane> lanes_;
  std::vector<bool> profiled_;  // one for each work item of the current batch
  bool isP2p_ = false, done_ = false;
};

// A GPU waits for free. This one shares its cores with the proxy threads it is waiting for.
void giveWay(unsigned idlePasses) {
  if (idlePasses < 200)
    sched_yield();
  else
    usleep(20);
}

}  // namespace

std::shared_mutex& memoryMutex() {
  static auto* mutex = new std::shared_mutex;  // stream threads may outlive exit()
  return *mutex;
}

void runKernel(std::vector<std::byte>& parameters) {
  const LaunchHeader& launch = field<LaunchHeader>(parameters.data(), 0);
  std::atomic_ref aborted(*field<uint32_t*>(launch.comm, layout().abortFlag));

  std::vector<Block> blocks;
  for (uint64_t channels = launch.channelMask; channels; channels &= channels - 1)
    blocks.emplace_back(parameters.data(), std::countr_zero(channels), blocks.size());

  for (unsigned idlePasses = 0; !std::ranges::all_of(blocks, &Block::done);) {
    std::shared_lock lock(memoryMutex());
    if (aborted) {
      for (Block& block : blocks) block.abort();
      return;
    }
    bool moved = false;
    for (Block& block : blocks) moved |= block.advance();
    lock.unlock();
    if (moved)
      idlePasses = 0;
    else
      giveWay(idlePasses++);
  }
}

}  // namespace cpugpu
