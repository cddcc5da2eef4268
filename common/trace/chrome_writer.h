// Streams events as Chrome JSON, laid out for Perfetto. See docs/formats.md.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "common/base/text.h"
#include "common/trace/in_flight.h"
#include "common/trace/metadata.h"
#include "common/trace/slice_text.h"
#include "common/trace/tracks.h"

namespace ringside {

// Every method throws what its `write` throws.
class ChromeWriter {
 public:
  // From the end of a slice's name to its start time.
  using Place = Padded<48>;

  using Write = std::function<void(std::string_view)>;

  // `names` may grow meanwhile.
  ChromeWriter(Write write, const CaptureInfo& info, const NameTable& names);

  // Before its first event, and again if it changes.
  void add(const Communicator& comm);
  // One of an unknown communicator goes under communicator 0.
  void add(const Event& event);
  void add(const Annotation& annotation);
  void note_dropped(std::uint64_t events);
  void flush();
  // Also writes what it has held back.
  void end_events();
  void finish(const CaptureSummary& summary);

  // The size of the file if it were finished now, but for its final metadata.
  std::uint64_t size() const { return written_ + used_ + bytes_held_back(); }
  std::uint64_t bytes_held_back() const;

 private:
  struct Process {
    Communicator comm;
    std::string comm_hex;
    std::uint32_t pid = 0;
    std::vector<Lanes> tracks;
  };
  struct Placed {
    std::uint32_t tid;
    Nanos start, end;
  };

  JsonCursor cursor();
  void commit(const JsonCursor& out) { used_ = out.position() - buffer_.data(); }
  Micros timestamp(Nanos time) const { return {std::max<Nanos>(time - base_, 0)}; }

  Process& process_of(CommId comm);
  void name_process(std::uint32_t pid, const std::string& name);
  void name_thread(std::uint32_t pid, std::uint32_t tid, const std::string& name);
  void write_running_metadata(std::string_view json);
  // The tid of a free lane on one of the application's tracks; 0 if there is none.
  template <typename MakeName>
  std::uint32_t place_in_application(std::uint64_t track, Nanos start, Nanos end, MakeName name);
  void name_application();
  void add_fabric(const Event& event);
  void add_kernel(const Annotation& kernel);
  void write_async(std::uint32_t pid, const Process& process, const Event& event);
  JsonCursor write_head(JsonCursor out, const Event& event);
  const Place& place_of(std::uint32_t pid, std::uint32_t tid);
  void write_slice(std::uint32_t pid, std::uint32_t tid, const Process& process, const Event& event);
  std::vector<Placed> claim_arrows(const Event& task);
  void write_arrows(const Process& process, const Event& task, std::uint32_t tid);
  void write_in_flight(bool all);

  Write write_;
  const NameTable& names_;
  CaptureInfo info_;
  Nanos base_;  // monotonic
  std::vector<char> buffer_;
  std::size_t used_ = 0;
  std::uint64_t written_ = 0;

  SliceText text_{names_};
  std::array<Padded<64>, 2> step_heads_{};
  static constexpr unsigned kPlaceBits = 10;
  std::vector<std::pair<std::uint64_t, Place>> places_{1 << kPlaceBits};  // by pid and tid
  InFlight in_flight_;
  std::map<CommId, Process> processes_;
  Process* recent_ = nullptr;
  const Process no_communicator_{.comm_hex = hex(0)};
  bool application_is_named_ = false;
  std::set<std::uint32_t> application_threads_;
  std::map<std::uint64_t, std::pair<std::uint32_t, Lanes>> application_tracks_;  // each with its first tid
  // A task is written after its proxy operations, and only then is its place known.
  std::unordered_map<std::uint64_t, std::vector<Placed>> arrow_targets_;
  std::size_t arrows_held_ = 0;
  std::uint64_t ids_ = 0, dropped_noted_ = 0;
};

}  // namespace ringside
