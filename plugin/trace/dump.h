// What a dump holds. The collector gathers it at one moment, and the file's thread cuts it to size.
#pragma once

#include <functional>
#include <map>

#include "common/trace/metadata.h"
#include "common/trace/step_chunk.h"

namespace ringside {

class ChromeWriter;

class Dump final : public EventSink {
 public:
  // In the file's order. What is open comes first and steps last, so that a dump that is cut short still
  // tells. Children come before their tasks, for the arrows between them.
  enum Part { kOpen, kChannels, kTasks, kOpenOnFabric, kDetails, kParts };

  // In bytes, for the whole file. What has ended is kept only within the smaller.
  struct Room {
    std::uint64_t for_open = UINT64_MAX, for_history = UINT64_MAX;
  };

  // What it is given from now on, oldest first, goes into that part.
  Dump& into(Part part) {
    part_ = part;
    return *this;
  }
  void on_event(const Event& event, const Communicator& comm) override;
  void on_annotation(const Annotation& annotation) override;
  // Their communicators must be introduced.
  void add_steps(StepChunks steps) { steps_ = std::move(steps); }
  void introduce(const Communicator& comm) { communicators_.try_emplace(comm.id, comm); }

  // Leaves out the oldest of the history, and then the last of what is queued.
  void cut_to(Room room);
  Nanos earliest() const;
  // Calls `on_progress` now and then.
  void write(ChromeWriter& writer, const std::function<void()>& on_progress) const;

  CaptureSummary summary;

 private:
  struct Entry {
    Event event;
    bool is_needed = false;  // by a hang's verdict
    bool is_kept = true;
  };

  std::vector<Entry*> last_calls();
  // These return the bytes that they have kept.
  std::uint64_t keep_needed(std::uint64_t bytes);
  std::uint64_t keep_latest_of(Part part, std::uint64_t bytes);
  std::uint64_t keep_latest_annotations(std::uint64_t bytes);
  void keep_latest_steps(std::uint64_t bytes);

  Part part_ = kOpen;
  std::array<std::vector<Entry>, kParts> parts_;
  std::vector<Annotation> annotations_;
  StepChunks steps_;
  std::uint64_t steps_left_out_ = 0, annotations_left_out_ = 0;
  std::map<CommId, Communicator> communicators_;
};

}  // namespace ringside
