// The collector's end of a trace: packs events into batches, and drops them when the queue is full.
#pragma once

#include <set>

#include "common/trace/step_chunk.h"
#include "plugin/trace/output.h"

namespace ringside {

class OutputFeed final : public EventSink {
 public:
  explicit OutputFeed(std::shared_ptr<Output> output) : output_(std::move(output)) {}

  void on_event(const Event& event, const Communicator& comm) override;
  // One that has ended.
  void on_step(std::uint64_t op_handle, const Event& op, const Step& step, const Communicator& comm);
  void on_annotation(const Annotation& annotation) override;

  // A communicator with no event still shows which ranks are one job.
  void introduce(const Communicator& comm);

  // Hands over what has gathered. `losses` are those before the collector.
  void flush(std::uint64_t losses);
  // For the last events, which are bounded by what the joiner holds.
  void lift_limit() { limited_ = false; }
  // Adds its own losses to the summary.
  void close(CaptureSummary summary);

  const std::shared_ptr<Output>& output() const { return output_; }
  std::uint64_t dropped() const { return dropped_; }

 private:
  bool has_room(bool essential);
  bool admits(bool essential) const;

  std::shared_ptr<Output> output_;
  Output::Status status_;  // as last seen
  OutputBatch batch_;      // has the communicators, and gets these two at its end
  StepPacker steps_;
  std::string others_;
  bool limited_ = true;
  // With its hash, which up to ABI v3 comes only with its first task.
  using Identity = std::pair<CommId, std::uint64_t>;
  std::set<Identity> introduced_;
  std::optional<Identity> recent_comm_;
  std::uint64_t dropped_ = 0, losses_ = 0;
};

}  // namespace ringside
