#include "plugin/trace/output.h"

#include "common/trace/format.h"
#include "plugin/base/log.h"
#include "plugin/base/thread.h"
#include "plugin/trace/chrome_writer.h"
#include "plugin/trace/disk_room.h"
#include "plugin/trace/file_names.h"
#include "plugin/trace/write_behind.h"

namespace ringside {
namespace {

constexpr std::size_t kBatchWeight = 2048;
constexpr std::size_t kQueueWeight = 48 * kBatchWeight;  // 12 MiB
constexpr auto kStalledAfter = std::chrono::seconds(3);

// What a file must keep free for one more event and its final metadata.
constexpr std::uint64_t kClosingBytes = 16 << 10, kCommunicatorBytes = 256;
// A trace is told to end this far from its limit, which leaves room for the operations still open.
constexpr std::uint64_t kWindDownBytes = 64 << 20;

}  // namespace

template <typename Change>
void Output::update(Change change) {
  const std::lock_guard lock(mutex_);
  change();
  changed_.notify_all();
}

std::shared_ptr<Output> Output::start_trace(OutputRequest request) {
  auto output = std::make_shared<Output>();
  start_background_thread("ringside-write", [output, request = std::move(request)] {
    output->run([&] { return output->write_trace(request); });
  });
  return output;
}

std::shared_ptr<Output> Output::start_dump(DumpFiles& files, DumpRequest request, std::shared_ptr<Dump> dump,
                                           std::shared_ptr<Output> before) {
  auto output = std::make_shared<Output>();
  const auto note_progress = [output] { output->update([&] { ++output->progress_; }); };
  start_background_thread("ringside-write", [=, &files] {
    output->run([&] {
      while (before && !before->status().over) before->wait_until_whole();
      return files.write(request, *dump, note_progress);
    });
  });
  return output;
}

void Output::run(const std::function<std::string()>& write_file) noexcept {
  int error = 0;
  try {
    const std::string path = write_file();
    update([&] { path_ = path; });
    inform("wrote " + path);
  } catch (const std::system_error& failure) {
    error = failure.code().value();
    warn(failure.what());
  } catch (const std::exception& failure) {
    error = ENOMEM;
    warn(failure.what());
  }
  update([&] {
    error_ = error;
    status_.over = true;
    status_.dropped += status_.queued;
    queue_.clear();
    spares_.clear();
  });
}

std::string Output::write_trace(const OutputRequest& request) {
  AtomicFile file(path_of_capture(request.path, "trace", request.info, request.settings.compresses),
                  AtomicFile::IfTaken::kNumberIt, trace_format::kPartialSuffix);
  TraceFile text(file);
  ChromeWriter writer(text, request.info);
  WriteBehind write_behind(file);
  TraceRoom room(file.descriptor(), writers_in_job(request.settings, request.info.process));
  update([&] { open_ = true; });

  std::uint64_t limit = request.max_bytes ? request.max_bytes - kClosingBytes : kForever;
  const std::uint64_t soft_limit = limit - std::min(limit / 4, kWindDownBytes);
  std::uint64_t dropped = 0;
  std::vector<Communicator> communicators;
  const auto is_nearly_full = [&] { return room.is_low() || writer.size() >= std::min(limit, soft_limit); };
  const auto add = [&](const auto& item, bool essential) {
    if (room.is_due(writer.size())) [[unlikely]] {
      writer.flush();
      room.look(writer.size(), writer.size() - text.size());
    }
    if (essential ? !room.is_used_up() && writer.size() < limit : !is_nearly_full())
      writer.add(item);
    else
      ++dropped;
  };
  while (std::optional<OutputBatch> batch = next_batch()) {
    for (const Communicator& comm : batch->communicators) {
      limit -= std::min(limit, kCommunicatorBytes + comm.name.size());
      if (writer.size() >= limit) break;
      writer.add(comm);
      std::erase_if(communicators, [&](const Communicator& known) { return known.id == comm.id; });
      communicators.push_back(comm);
    }
    for (const Event& event : batch->events) add(event, is_essential(event.kind));
    for (const Annotation& annotation : batch->annotations)
      add(annotation, annotation.type != Annotation::kOtherKernel);
    if (writer.size() < limit) writer.note_dropped(batch->dropped_so_far + dropped);
    writer.flush();
    write_behind.follow(file.size());
    update([&] {
      ++progress_;
      status_.queued -= batch->weight();
      status_.dropped = dropped;
      status_.nearly_full = is_nearly_full();
      if (spares_.size() < 8 && batch->events.size() == kBatchWeight) spares_.push_back(std::move(*batch));
    });
  }

  CaptureSummary& summary = *summary_;  // set for good by now
  summary.output_losses += dropped;
  // The summary's are up to date, but a communicator that closed long ago is no longer among them.
  for (Communicator& comm : communicators)
    if (const auto newer = std::ranges::find(summary.communicators, comm.id, &Communicator::id);
        newer != summary.communicators.end())
      comm = *newer;
  std::erase_if(communicators, [](const Communicator& comm) { return comm.id == 0; });
  summary.communicators = std::move(communicators);
  if (room.is_low()) {
    if (summary.reason == "size_limit") summary.reason = "low_disk";
    warn("the trace was cut short, to leave the job room on the disk of " + file.path());
  }
  writer.finish(summary);
  text.finish();
  file.commit();
  return file.path();
}

std::optional<OutputBatch> Output::next_batch() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !queue_.empty() || summary_; });
  if (queue_.empty()) return std::nullopt;
  OutputBatch batch = std::move(queue_.front());
  queue_.pop_front();
  return batch;
}

int Output::wait_for(const bool& condition) {
  std::unique_lock lock(mutex_);
  while (!condition && !status_.over) {
    const auto moved = [&, before = progress_] { return condition || status_.over || progress_ != before; };
    if (!changed_.wait_for(lock, kStalledAfter, moved)) return ETIMEDOUT;
  }
  return error_;
}

int Output::wait_until_open() { return wait_for(open_); }
int Output::wait_until_whole() { return wait_for(status_.over); }

std::string Output::path() const {
  const std::lock_guard lock(mutex_);
  return path_;
}

Output::Status Output::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

std::size_t Output::hand_over(OutputBatch& batch) {
  std::size_t queued = 0;
  update([&] {
    if (status_.over) {
      status_.dropped += batch.weight();
    } else {
      queued = status_.queued += batch.weight();
      queue_.push_back(std::exchange(batch, {}));
    }
    if (spares_.empty()) return;
    batch = std::move(spares_.back());
    spares_.pop_back();
  });
  batch.communicators.clear();
  batch.events.clear();
  batch.annotations.clear();
  return queued;
}

void Output::close(CaptureSummary summary) {
  update([&] { summary_ = std::move(summary); });
}

bool OutputFeed::has_room(bool essential) {
  if (batch_.weight() >= kBatchWeight) [[unlikely]]
    flush(losses_);
  const std::size_t limit = essential ? kQueueWeight : kQueueWeight * 3 / 4;
  if (queued_ < limit || !limited_) [[likely]]
    return true;
  if (dropped_ % 256 == 0 && (queued_ = output_->status().queued) < limit) return true;
  ++dropped_;
  return false;
}

void OutputFeed::introduce(const Communicator& comm) {
  const Identity identity{comm.id, comm.hash};
  if (recent_comm_ == identity) [[likely]]
    return;
  recent_comm_ = identity;
  if (introduced_.insert(identity).second) batch_.communicators.push_back(comm);
}

void OutputFeed::on_event(const Event& event, const Communicator& comm) {
  if (!has_room(is_essential(event.kind))) return;
  // Fabric slices have tracks of their own, so most need no communicator.
  if (comm.id != 0 || event.kind != Kind::kFabric) introduce(comm);
  batch_.events.emplace_back(event).comm = comm.id;  // 0 if its own is no longer known
}

void OutputFeed::on_annotation(const Annotation& annotation) {
  if (has_room(annotation.type != Annotation::kOtherKernel)) batch_.annotations.push_back(annotation);
}

void OutputFeed::flush(std::uint64_t losses) {
  losses_ = losses;
  if (batch_.weight() == 0 && batch_.communicators.empty()) {
    queued_ = output_->status().queued;
    return;
  }
  batch_.dropped_so_far = losses + dropped_;
  // The queue is bounded by what batches hold, so a nearly empty one must not keep a full one's memory.
  if (batch_.events.size() < batch_.events.capacity() / 2) batch_.events.shrink_to_fit();
  queued_ = output_->hand_over(batch_);
}

void OutputFeed::close(CaptureSummary summary) {
  for (const Communicator& comm : summary.communicators)
    if (!comm.closed) introduce(comm);
  flush(summary.capture_losses);
  summary.output_losses = dropped_;
  output_->close(std::move(summary));
}

}  // namespace ringside
