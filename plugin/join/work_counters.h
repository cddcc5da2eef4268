// Gives NCCL's GPU stamps back to their own tasks, once its two work counters have parted.
//
// On each channel the GPU numbers every work item, and stamps it in a ring of 64 slots. The host numbers only
// those that it profiles, and reports for each what is in the slot of its own number. So after an item that
// only the GPU counts, every task comes with the stamps of another. See docs/durations.md.
#pragma once

#include <array>
#include <deque>
#include <unordered_map>
#include <vector>

#include "common/model/event.h"
#include "plugin/capture/handle.h"
#include "plugin/join/gpu_clock.h"

namespace ringside {

class WorkCounters {
 public:
  // What became of one channel of a task.
  struct Outcome {
    Handle task;
    int channel;
    std::uint64_t start_stamp = 0, end_stamp = 0;  // 0 if they will never be reported
    Nanos offset = 0;
  };

  explicit WorkCounters(Nanos began) : began_(began) {}

  // These three come in the order of the launches.
  void add_send_to_self(const Event& send);
  void add_unprofiled_broadcast(Nanos call);
  void add_task(const Event& task, bool shares_launch, const Communicator& comm);

  // What NCCL reported under that task's name.
  void on_start(Handle task, int channel);
  void on_stop(Handle task, int channel, const KernelSighting& sighting);

  // Adds what has become known.
  void match(GpuClock& clock, std::vector<Outcome>& outcomes);

  // A report waits only for the item of its own number. So these are the task that runs while one has begun
  // and not ended, and those that the GPU has yet to begin while one has not. 0 stands for none.
  std::array<Handle, 2> running_while_open(Handle reporter, int channel) const;
  std::array<Handle, 2> next_to_run() const;

  Nanos began() const { return began_; }
  bool is_lost() const { return is_lost_; }
  // NCCL goes on polling for each, and some never come.
  std::size_t overdue_reports() const { return overdue_reports_; }

 private:
  using Channels = std::uint64_t;  // a bit for each

  // One work item on each of its channels. A send and a receive of one round share theirs.
  struct Work {
    enum Kind : std::uint8_t { kProfiled, kUncountedByHost, kUnprofiled } kind = kProfiled;
    Nanos call = 0;
    std::array<Handle, 2> tasks{};
    std::array<int, 2> announced{};  // how many channels
    std::array<Channels, 2> channels{};
    int lone_send_to = -1;

    bool is_placed() const;
  };
  struct Item {
    Nanos call;
    std::array<Handle, 2> tasks;
    bool is_stamped, is_matched = false;
  };
  struct Numbers {
    std::uint64_t by_host, by_gpu;
  };
  struct Channel {
    std::deque<Item> items;
    std::uint64_t first = 0;  // the GPU's number for the first of them
    std::uint64_t host_count = 0;
    std::uint64_t settled = 0,
                  next = 0;  // the first that may still be matched, and the first after all that are
    std::unordered_map<Handle, Numbers> unreported;
    bool host_runs_far_ahead = false;

    std::uint64_t gpu_count() const { return first + items.size(); }
    const Item& operator[](std::uint64_t number) const { return items[number - first]; }
  };
  struct Report {
    Handle task;
    int channel;
    KernelSighting sighting;
  };

  void place(const Work& work, std::vector<Outcome>& outcomes);
  // False if it is too early to tell.
  bool match(const Report& report, GpuClock& clock, std::vector<Outcome>& outcomes);
  std::optional<std::uint64_t> item_of(Channel& channel, Numbers reporter, Nanos started);
  // Takes the GPU to have passed the items before `next` on that channel, and forgets the old ones.
  void move_on(int number, std::uint64_t next, std::vector<Outcome>& outcomes);

  Nanos began_;
  std::deque<Work> unplaced_;
  std::unordered_map<Handle, Work*> unplaced_by_task_;
  std::size_t placeable_behind_first_ = 0;
  std::vector<Channel> channels_;
  Channels counted_ = ~Channels{0};  // those on which the GPU's count is known
  std::vector<Report> reports_;
  std::ptrdiff_t early_reports_ = 0;
  std::size_t overdue_reports_ = 0;
  bool is_lost_ = false;
};

}  // namespace ringside
