#include "analysis/read/flight_captures.h"

#include <algorithm>

#include "common/base/hash.h"
#include "common/base/kernel_file.h"
#include "common/base/text.h"
#include "common/model/limits.h"

namespace ringside::analysis {
namespace {

using Entry = FlightDump::Entry;

Name function_named(const std::string& name, NameTable& names) {
  constexpr std::array<std::pair<std::string_view, Name>, 10> kParts{{{"reducescatter", Name::kReduceScatter},
                                                                      {"allreduce", Name::kAllReduce},
                                                                      {"allgather", Name::kAllGather},
                                                                      {"alltoall", Name::kAllToAll},
                                                                      {"broadcast", Name::kBroadcast},
                                                                      {"reduce", Name::kReduce},
                                                                      {"gather", Name::kGather},
                                                                      {"scatter", Name::kScatter},
                                                                      {"send", Name::kSend},
                                                                      {"recv", Name::kRecv}}};
  std::string plain = lower_case(name);
  std::erase(plain, '_');
  for (const auto& [part, function] : kParts)
    if (plain.find(part) != std::string::npos) return function;
  return names.add(name);
}

Name datatype_named(const std::string& name) {
  constexpr std::array<std::pair<std::string_view, Name>, 9> kTypes{{{"Float", Name::kFloat32},
                                                                     {"BFloat16", Name::kBfloat16},
                                                                     {"Half", Name::kFloat16},
                                                                     {"Double", Name::kFloat64},
                                                                     {"Long", Name::kInt64},
                                                                     {"Int", Name::kInt32},
                                                                     {"Char", Name::kInt8},
                                                                     {"Byte", Name::kUint8},
                                                                     {"Bool", Name::kUint8}}};
  const auto found = std::ranges::find(kTypes, name, &std::pair<std::string_view, Name>::first);
  return found == kTypes.end() ? Name::kNone : found->second;
}

// The members of a coalesced group never complete. The entry that follows them does.
std::vector<std::vector<Entry>> kernels_in(const FlightDump& dump) {
  std::vector<std::vector<Entry>> kernels;
  for (const Entry& entry : dump.entries) {
    const Entry* last = kernels.empty() ? nullptr : &kernels.back().back();
    const bool follows_in_group = last && last->group == entry.group;
    if (entry.name == "coalesced") {
      if (follows_in_group && !last->is_completed)
        for (Entry& member : kernels.back()) member.is_completed = entry.is_completed;
    } else if (follows_in_group && last->is_p2p == entry.is_p2p && last->seq == entry.seq) {
      kernels.back().push_back(entry);
    } else {
      kernels.push_back({entry});
    }
  }
  return kernels;
}

class DumpedJob {
 public:
  DumpedJob(std::vector<const FlightDump*> dumps, std::size_t number)
      : dumps_(std::move(dumps)), number_(number) {
    for (const FlightDump* dump : dumps_) {
      size_ = std::max(size_, dump->rank + 1);
      for (const auto& [name, group] : dump->groups) {
        groups_.try_emplace({name, group.ranks}, group.description);
        if (!group.ranks.empty()) size_ = std::max(size_, std::ranges::max(group.ranks) + 1);
      }
      note_times(*dump);
    }
    for (const auto& group : groups_)
      for (std::size_t place = 0; place < group.first.second.size(); ++place)
        places_.emplace(group.first.second[place], std::pair(&group, place));
  }

  void add_to(std::vector<Capture>& captures) const {
    for (const FlightDump* dump : dumps_) captures.push_back(capture_of(*dump));
  }

 private:
  using Groups = std::map<std::pair<std::string, std::vector<int>>, std::string>;

  // A dump does not say when it was made. That was at a timeout, unless its file is older.
  void note_times(const FlightDump& dump) {
    const auto kernels = kernels_in(dump);
    if (kernels.empty()) return;
    first_call_ = std::min(first_call_, kernels.front().front().called);
    last_call_ = std::max(last_call_, kernels.back().back().called);
    const auto open =
        std::ranges::find_if(kernels, [](const auto& kernel) { return !kernel.back().is_completed; });
    if (open == kernels.end()) return;
    const Nanos timeout = time_after(open->back().called, open->back().timeout);
    const bool is_older = dump.modified >= kernels.back().back().called && dump.modified < timeout;
    has_timed_out_ |= !is_older;
    dumped_ = std::max(dumped_, is_older ? dump.modified : timeout);
  }

  MemberRecords& add_member(const Groups::value_type& group, int rank, Capture& capture) const {
    const auto& [name, ranks] = group.first;
    const int size = ranks.empty() ? size_ : static_cast<int>(ranks.size());
    return capture.members.emplace_back(MemberRecords{
        .comm = hash_words(std::hash<std::string>()(name), ranks.empty() ? 0 : ranks.front(), size, number_),
        .name = group.second.empty() ? name : group.second,
        .rank = rank,
        .ranks = size,
        .nodes = size,
        .viewer_pid = name == "0" ? 0U : 1U});
  }

  Capture capture_of(const FlightDump& dump) const {
    Capture capture;
    capture.type = CaptureType::kFlightRecorder;
    capture.path = dump.path;
    capture.reason = has_timed_out_ ? "hang" : "request";
    capture.pid = capture.rank = dump.rank;
    capture.world_size = size_;
    capture.events = dump.entries.size();
    capture.last_event = last_call_;
    capture.process_start = capture.started = capture.first_event = std::min(first_call_, last_call_);
    capture.stopped = std::max(dumped_, last_call_);
    // A rank's own dump lacks the groups that it has not used.
    std::map<std::string, std::size_t> by_name;
    for (auto [place, end] = places_.equal_range(dump.rank); place != end; ++place)
      if (const auto& [group, rank] = place->second;
          by_name.try_emplace(group->first.first, by_name.size()).second)
        add_member(*group, static_cast<int>(rank), capture);
    for (const auto& group : groups_)
      if (group.first.second.empty() && by_name.try_emplace(group.first.first, by_name.size()).second)
        add_member(group, dump.rank, capture);
    add_ops(dump, by_name, capture);
    return capture;
  }

  // The dump may have lost a pair's first sends and receives, so both ends count from the first that is open.
  // It does not say which kernels have begun. The oldest that is open is taken to have.
  static void add_ops(const FlightDump& dump, const std::map<std::string, std::size_t>& members,
                      Capture& capture) {
    std::map<std::tuple<std::string, Name, int>, std::uint64_t> open_p2p;
    bool is_oldest_open = true;
    Nanos call = 0;
    for (const std::vector<Entry>& kernel : kernels_in(dump)) {
      const auto place = members.find(kernel.front().group);
      if (place == members.end()) continue;
      MemberRecords& member = capture.members[place->second];
      const bool is_open = !kernel.back().is_completed,
                 has_begun = is_open && std::exchange(is_oldest_open, false);
      for (const Entry& entry : std::span(kernel).first(kernel.front().is_p2p ? kernel.size() : 1)) {
        Shape shape{.flags = is_open ? flag::kUnfinished : Flags(0),
                    .function = function_named(entry.name, capture.names),
                    .arrival_known = has_begun};
        std::uint64_t seq = entry.seq;
        if (shape.is_p2p()) {
          const std::string peer = entry.name.substr(entry.name.find_last_not_of("0123456789") + 1);
          shape.peer =
              static_cast<int>(std::min<std::uint64_t>(leading_number(peer).value_or(0), member.ranks - 1));
          seq = is_open ? ++open_p2p[{entry.group, shape.function, shape.peer}] : 0;
        } else if (involves_all(shape.function) && entry.name.find("barrier") == std::string::npos) {
          shape.datatype = datatype_named(entry.datatype);
          shape.bytes = entry.elements * element_bytes(shape.datatype);
        }
        call = std::max(call + 1, entry.called);
        const auto waited = static_cast<float>(is_open ? std::max<Nanos>(capture.stopped - call, 0) : 0);
        member.ops.push_back({capture.shapes.keep(shape), op_number(seq, 0), 0, call, call, waited, waited});
      }
    }
  }

  std::vector<const FlightDump*> dumps_;
  std::size_t number_;
  int size_ = 0;
  Groups groups_;                                                                 // with their descriptions
  std::multimap<int, std::pair<const Groups::value_type*, std::size_t>> places_;  // of each rank in them
  Nanos first_call_ = kForever, last_call_ = 0, dumped_ = 0;
  bool has_timed_out_ = false;
};

}  // namespace

// Each host may have a folder of its own. A rank that comes again begins another job.
std::vector<Capture> captures_of(const std::vector<FlightDump>& dumps) {
  std::map<std::string_view, std::vector<std::map<int, const FlightDump*>>> jobs;
  for (const FlightDump& dump : dumps) {
    auto& own = jobs[dump.series];
    if (own.empty() || own.back().contains(dump.rank)) own.emplace_back();
    own.back()[dump.rank] = &dump;
  }
  std::vector<Capture> captures;
  for (const auto& [series, own] : jobs) {
    for (const auto& by_rank : own) {
      std::vector<const FlightDump*> job;
      job.reserve(by_rank.size());
      for (const auto& [rank, dump] : by_rank) job.push_back(dump);
      DumpedJob(std::move(job), captures.size()).add_to(captures);
    }
  }
  return captures;
}

}  // namespace ringside::analysis
