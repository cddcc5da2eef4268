// Carries one capture from the collector to its file. A thread of its own writes, so a slow
// disk costs only this capture its events, and never delays the collector.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "plugin/trace/dump_files.h"
#include "plugin/trace/json_trace.h"

namespace ringside {

struct OutputBatch {
  std::string frames;  // packed
  std::uint64_t steps = 0, others = 0;
  std::uint64_t dropped_so_far = 0;
};

// The part that the collector, the writing thread and waiting callers share.
class Output {
 public:
  // These start the thread, or throw std::system_error.
  static std::shared_ptr<Output> start_trace(OutputRequest request);
  // It is written once `before` is over, which may be null.
  static std::shared_ptr<Output> start_dump(DumpFiles& files, DumpRequest request, std::shared_ptr<Dump> dump,
                                            std::shared_ptr<Output> before);

  // For callers. Both give 0 or an errno: ETIMEDOUT if the disk has done nothing for a few seconds.
  int wait_until_open();
  int wait_until_whole(const std::function<void()>& on_progress = [] {});
  std::string path() const;

  // For the collector. None of these waits.
  // Takes the batch and leaves an empty one.
  void hand_over(OutputBatch& batch);
  void close(CaptureSummary summary);
  struct Status {
    bool over = false;  // the file is whole, or has failed
    bool nearly_full = false;
    std::size_t queued_bytes = 0;
    std::uint64_t dropped = 0;  // for want of room in the file
  };
  Status status() const;

 private:
  // `write_file` returns the path.
  void run(const std::function<std::string()>& write_file) noexcept;
  std::string write_trace(const OutputRequest& request);
  // Until the trace is closed. Returns how many events found no room.
  std::uint64_t write_batches(AtomicFile& packed, TraceRoom& room, const OutputRequest& request);
  std::optional<OutputBatch> next_batch();
  int wait_for(const bool& condition, const std::function<void()>& on_progress);
  template <typename Change>
  void update(Change change);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<OutputBatch> queue_;
  std::vector<std::string> spares_;
  std::optional<CaptureSummary> summary_;
  Status status_;
  bool open_ = false;
  int error_ = 0;
  std::string path_;
  std::uint64_t progress_ = 0;
};

}  // namespace ringside
