#include "plugin/trace/output_feed.h"

#include "common/trace/packed_trace.h"

namespace ringside {
namespace {

constexpr std::size_t kBatchBytes = 128 << 10, kQueueBytes = 6 << 20;

}  // namespace

bool OutputFeed::admits(bool essential) const {
  if (!limited_) return true;
  return essential ? status_.queued_bytes < kQueueBytes
                   : status_.queued_bytes < kQueueBytes * 3 / 4 && !status_.nearly_full;
}

[[gnu::always_inline]] inline bool OutputFeed::has_room(bool essential) {
  if (others_.size() >= kBatchBytes || steps_.is_full()) [[unlikely]]
    flush(losses_);
  if (admits(essential)) [[likely]]
    return true;
  if (dropped_ % 256 == 0) status_ = output_->status();
  if (admits(essential)) return true;
  ++dropped_;
  return false;
}

void OutputFeed::introduce(const Communicator& comm) {
  const Identity identity{comm.id, comm.hash};
  if (recent_comm_ == identity) [[likely]]
    return;
  recent_comm_ = identity;
  if (introduced_.insert(identity).second) pack(comm, batch_.frames);
}

void OutputFeed::on_event(const Event& event, const Communicator& comm) {
  if (!has_room(is_essential(event.kind))) return;
  // Fabric slices have tracks of their own, so most need no communicator.
  if (comm.id != 0 || event.kind != Kind::kFabric) introduce(comm);
  pack(event, others_);
  ++batch_.others;
}

void OutputFeed::on_step(std::uint64_t op_handle, const Event& op, const Step& step,
                         const Communicator& comm) {
  if (!has_room(/*essential=*/false)) return;
  introduce(comm);
  if (!steps_.add(op_handle, op, step)) [[unlikely]]
    pack(step.event(op), others_);
  ++batch_.steps;
}

void OutputFeed::on_annotation(const Annotation& annotation) {
  if (!has_room(annotation.type != Annotation::kOtherKernel)) return;
  pack(annotation, others_);
  ++batch_.others;
}

void OutputFeed::flush(std::uint64_t losses) {
  losses_ = losses;
  if (steps_.chunk().size > 0) pack(*steps_.take(), batch_.frames);
  batch_.frames += others_;
  others_.clear();
  if (!batch_.frames.empty()) {
    batch_.dropped_so_far = losses + dropped_;
    // The queue is bounded by what batches hold, so a nearly empty one must not keep a full one's memory.
    if (batch_.frames.size() < batch_.frames.capacity() / 4) batch_.frames.shrink_to_fit();
    output_->hand_over(batch_);
  }
  status_ = output_->status();
}

void OutputFeed::close(CaptureSummary summary) {
  for (const Communicator& comm : summary.communicators)
    if (!comm.closed) introduce(comm);
  flush(summary.capture_losses);
  summary.output_losses = dropped_;
  output_->close(std::move(summary));
}

}  // namespace ringside
