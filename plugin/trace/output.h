// Carries one capture from the collector to its file. A thread of its own formats and writes, so a slow
// disk costs only this capture its events, and never delays the collector.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "plugin/trace/dump_files.h"

namespace ringside {

struct OutputRequest {
  const Settings& settings;
  std::string path;  // a file or a folder
  std::uint64_t max_bytes = 0;
  CaptureInfo info;
};

struct OutputBatch {
  std::vector<Communicator> communicators;
  std::vector<Event> events;
  std::vector<Annotation> annotations;
  std::uint64_t dropped_so_far = 0;

  std::size_t weight() const { return events.size() + 3 * annotations.size(); }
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
  int wait_until_whole();
  std::string path() const;

  // For the collector. None of these waits.
  // Takes the batch and leaves an empty one. Returns how much is now queued, as a weight.
  std::size_t hand_over(OutputBatch& batch);
  void close(CaptureSummary summary);
  struct Status {
    bool over = false;  // the file is whole, or has failed
    bool nearly_full = false;
    std::size_t queued = 0;
    std::uint64_t dropped = 0;  // for want of room in the file
  };
  Status status() const;

 private:
  // `write_file` returns the path.
  void run(const std::function<std::string()>& write_file) noexcept;
  std::string write_trace(const OutputRequest& request);
  std::optional<OutputBatch> next_batch();
  int wait_for(const bool& condition);
  template <typename Change>
  void update(Change change);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<OutputBatch> queue_;
  std::vector<OutputBatch> spares_;
  std::optional<CaptureSummary> summary_;
  Status status_;
  bool open_ = false;
  int error_ = 0;
  std::string path_;
  std::uint64_t progress_ = 0;
};

// The collector's end: gathers events into batches, and drops them when the queue is full.
class OutputFeed final : public EventSink {
 public:
  explicit OutputFeed(std::shared_ptr<Output> output) : output_(std::move(output)) {}

  void on_event(const Event& event, const Communicator& comm) override;
  void on_annotation(const Annotation& annotation) override;

  // A communicator with no event still shows which ranks are one job.
  void introduce(const Communicator& comm);

  // Hands over what has gathered. `losses` are those before the collector.
  void flush(std::uint64_t losses);
  // For the last events, which are bounded by what the joiner holds.
  void lift_limit() { limited_ = false; }
  // Adds its own losses, and the communicators that it saw, to the summary.
  void close(CaptureSummary summary);

  const std::shared_ptr<Output>& output() const { return output_; }
  std::uint64_t dropped() const { return dropped_; }

 private:
  bool has_room(bool essential);

  std::shared_ptr<Output> output_;
  OutputBatch batch_;
  std::size_t queued_ = 0;
  bool limited_ = true;
  // With its hash, which up to ABI v3 comes only with its first task.
  using Identity = std::pair<CommId, std::uint64_t>;
  std::set<Identity> introduced_;
  std::optional<Identity> recent_comm_;
  std::uint64_t dropped_ = 0, losses_ = 0;
};

}  // namespace ringside
