#include "plugin/trace/json_trace.h"

#include "common/trace/chrome_writer.h"
#include "common/trace/packed_trace.h"
#include "plugin/base/log.h"
#include "plugin/trace/trace_file.h"
#include "plugin/trace/write_behind.h"

namespace ringside {
namespace {

// What a file must keep free for one more event and its final metadata.
constexpr std::uint64_t kClosingBytes = 16 << 10, kCommunicatorBytes = 256;
constexpr std::uint64_t kWindDownBytes = 64 << 20, kBytesBetweenProgress = 512 << 10;

std::uint64_t bytes_for_events(const OutputRequest& request) {
  return request.max_bytes ? request.max_bytes - kClosingBytes : kForever;
}

PackedReader reader_of(const AtomicFile& packed) try {
  return PackedReader([&packed, offset = off_t{kPackedMagic.size()}](char* buffer, std::size_t size) mutable {
    const ssize_t bytes = TEMP_FAILURE_RETRY(pread(packed.descriptor().get(), buffer, size, offset));
    if (bytes < 0) throw_error(errno, "cannot read back " + packed.path());
    offset += bytes;
    return static_cast<std::size_t>(bytes);
  });
} catch (const std::runtime_error&) {
  throw_error(EIO, "cannot read back " + packed.path());
}

// Gives a writer what it has room for. Steps and details give way first.
class LimitedWriter {
 public:
  LimitedWriter(ChromeWriter& writer, const OutputRequest& request, TraceRoom& room)
      : writer_(writer),
        room_(room),
        limit_(bytes_for_events(request)),
        wind_down_(request.bytes_before_wind_down()) {}

  PackedReader::Visitor visitor() {
    return {[this](const Communicator& comm) { add(comm); },
            [this](const Event& event) { add(event, is_essential(event.kind)); },
            [this](const Annotation& one) { add(one, one.type != Annotation::kOtherKernel); },
            [this](DroppedSoFar before) {
              if (writer_.size() < limit_) writer_.note_dropped(before.events + dropped_);
            }};
  }

  std::uint64_t dropped() const { return dropped_; }
  // Those that are in the file. `latest` are up to date, but lack any that closed long ago.
  std::vector<Communicator> communicators(const std::vector<Communicator>& latest) const {
    std::vector<Communicator> all;
    for (const Communicator& comm : communicators_) {
      const auto newer = std::ranges::find(latest, comm.id, &Communicator::id);
      if (comm.id != 0) all.push_back(newer == latest.end() ? comm : *newer);
    }
    return all;
  }

 private:
  void add(const Communicator& comm) {
    limit_ -= std::min(limit_, kCommunicatorBytes + comm.name.size());
    if (writer_.size() >= limit_) return;
    writer_.add(comm);
    std::erase_if(communicators_, [&](const Communicator& known) { return known.id == comm.id; });
    communicators_.push_back(comm);
  }

  template <typename Item>
  void add(const Item& item, bool essential) {
    const std::uint64_t size = writer_.size();
    if (room_.is_due(size)) [[unlikely]] {
      writer_.flush();
      room_.look(size, writer_.bytes_held_back());
    }
    if (size < limit_ && (essential ? !room_.is_used_up() : !room_.is_low() && size < wind_down_)) {
      writer_.add(item);
    } else {
      ++dropped_;
    }
  }

  ChromeWriter& writer_;
  TraceRoom& room_;
  std::uint64_t limit_, wind_down_, dropped_ = 0;
  std::vector<Communicator> communicators_;
};

}  // namespace

std::uint64_t OutputRequest::bytes_before_wind_down() const {
  const std::uint64_t limit = bytes_for_events(*this);
  return limit - std::min(limit / 4, kWindDownBytes);
}

std::string write_json_trace(const AtomicFile& packed, const OutputRequest& request, TraceRoom& room,
                             CaptureSummary summary, const std::function<void(std::uint64_t)>& on_progress) {
  AtomicFile file(packed.path(), AtomicFile::IfTaken::kNumberIt);
  try {
    PackedReader reader = reader_of(packed);
    TraceFile text(file);
    WriteBehind write_behind(file);
    ChromeWriter writer([&](std::string_view part) { text.write(part); }, request.info, reader.names());
    LimitedWriter limited(writer, request, room);
    const PackedReader::Visitor visitor = limited.visitor();
    for (std::uint64_t told_at = 0; reader.read_frame(visitor);) {
      if (file.size() - told_at < kBytesBetweenProgress) continue;
      told_at = file.size();
      write_behind.follow(told_at);
      on_progress(limited.dropped());
    }
    if (reader.sound_bytes() != packed.size()) throw_error(EIO, "cannot read back " + packed.path());
    on_progress(limited.dropped());
    summary.output_losses += limited.dropped();
    summary.communicators = limited.communicators(summary.communicators);
    if (room.was_short()) {
      if (summary.reason == "size_limit") summary.reason = "low_disk";
      warn("the trace was cut short, to leave the job room on the disk of " + file.path());
    }
    writer.finish(summary);
    text.finish();
    file.commit();
    write_behind.catch_up();
  } catch (const std::exception&) {
    file.discard();
    throw;
  }
  return file.path();
}

}  // namespace ringside
