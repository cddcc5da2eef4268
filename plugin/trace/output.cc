#include "plugin/trace/output.h"

#include "common/trace/format.h"
#include "common/trace/packed_trace.h"
#include "plugin/base/interned_names.h"
#include "plugin/base/log.h"
#include "plugin/base/thread.h"
#include "plugin/trace/file_names.h"
#include "plugin/trace/write_behind.h"

namespace ringside {
namespace {

constexpr auto kStalledAfter = std::chrono::seconds(3);
constexpr std::size_t kMostSpares = 4;
// About what they will take as JSON.
constexpr std::uint64_t kTextOfStep = 600, kTextOfOther = 500;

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
    for (const OutputBatch& batch : queue_) status_.dropped += batch.steps + batch.others;
    queue_.clear();
    spares_.clear();
  });
}

std::string Output::write_trace(const OutputRequest& request) {
  AtomicFile packed(path_of_capture(request.path, "trace", request.info, request.settings.compresses),
                    AtomicFile::IfTaken::kNumberIt, trace_format::kPartialSuffix);
  TraceRoom room(packed.descriptor(), writers_in_job(request.settings, request.info.process));
  const std::uint64_t dropped = write_batches(packed, room, request);
  CaptureSummary& summary = *summary_;  // set for good by now
  summary.output_losses += dropped;
  std::string path = write_json_trace(packed, request, room, summary, [&](std::uint64_t more_dropped) {
    update([&] {
      ++progress_;
      status_.dropped = dropped + more_dropped;
    });
  });
  packed.discard();
  return path;
}

std::uint64_t Output::write_batches(AtomicFile& packed, TraceRoom& room, const OutputRequest& request) {
  std::string preface;
  pack(request.info, preface);
  packed.write(preface);
  WriteBehind write_behind(packed);
  update([&] { open_ = true; });

  const std::uint64_t ranks = ranks_on_host(request.settings);
  std::vector<std::string> names;
  std::uint64_t text_bytes = 0, dropped = 0, dropped_noted = 0;
  while (std::optional<OutputBatch> batch = next_batch()) {
    preface.clear();
    if (std::vector<std::string> now = learned_names(); now != names) pack(names = std::move(now), preface);
    if (const std::uint64_t all = batch->dropped_so_far + dropped; all != dropped_noted)
      pack(DroppedSoFar{dropped_noted = all}, preface);
    if (room.is_used_up()) {
      dropped += batch->steps + batch->others;
    } else {
      packed.write(preface);
      packed.write(batch->frames);
      write_behind.follow(packed.size());
      text_bytes += kTextOfStep * batch->steps + kTextOfOther * batch->others;
      room.look_ahead(ranks * text_bytes);
    }
    update([&] {
      ++progress_;
      status_.queued_bytes -= batch->frames.size();
      status_.dropped = dropped;
      status_.nearly_full = room.was_short() || text_bytes >= request.bytes_before_wind_down();
      if (spares_.size() < kMostSpares) spares_.push_back(std::move(batch->frames));
    });
  }
  return dropped;
}

std::optional<OutputBatch> Output::next_batch() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !queue_.empty() || summary_; });
  if (queue_.empty()) return std::nullopt;
  OutputBatch batch = std::move(queue_.front());
  queue_.pop_front();
  return batch;
}

int Output::wait_for(const bool& condition, const std::function<void()>& on_progress) {
  for (;; on_progress()) {
    std::unique_lock lock(mutex_);
    const auto moved = [&, before = progress_] { return condition || status_.over || progress_ != before; };
    if (!changed_.wait_for(lock, kStalledAfter, moved)) return ETIMEDOUT;
    if (condition || status_.over) return error_;
  }
}

int Output::wait_until_open() {
  return wait_for(open_, [] {});
}
int Output::wait_until_whole(const std::function<void()>& on_progress) {
  return wait_for(status_.over, on_progress);
}

std::string Output::path() const {
  const std::lock_guard lock(mutex_);
  return path_;
}

Output::Status Output::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Output::hand_over(OutputBatch& batch) {
  update([&] {
    if (status_.over) {
      status_.dropped += batch.steps + batch.others;
    } else {
      status_.queued_bytes += batch.frames.size();
      queue_.push_back(std::move(batch));
    }
    batch = {};
    if (spares_.empty()) return;
    batch.frames = std::move(spares_.back());
    batch.frames.clear();
    spares_.pop_back();
  });
}

void Output::close(CaptureSummary summary) {
  update([&] { summary_ = std::move(summary); });
}

}  // namespace ringside
