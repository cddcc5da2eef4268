#include "analysis/merge/layout.h"

#include "analysis/text/phrases.h"
#include "common/base/text.h"
#include "common/trace/format.h"

namespace ringside::analysis {
namespace {

// The captures of one process, or one PyTorch trace that belongs to none.
struct TracedProcess {
  std::size_t job;
  const Process* process;
  std::string host;
  std::vector<int> ranks;
  Nanos offset;
  std::vector<const CaptureHeader*> captures;
};

bool is_wanted(const CommMember& member, const Selection& selection) {
  const auto names = [&](const std::string& typed) {
    const std::string text = lower_case(trimmed(typed)), hash = hex(member.comm);
    return !text.empty() && (text == lower_case(member.name) || text == hash || text == hash.substr(2));
  };
  return selection.has_rank(member.owner->number) &&
         (selection.comms.empty() || std::ranges::any_of(selection.comms, names));
}

void add_sources(const Job& job, std::size_t index, const Clocks& clocks,
                 std::vector<TracedProcess>& sources) {
  const std::size_t first = sources.size();
  for (const Process& process : job.processes) {
    TracedProcess& source = sources.emplace_back(
        TracedProcess{index, &process, process.identity().host, {}, clocks.of(process).offset});
    // Traces first, as one has more than a dump of the same time.
    for (const CaptureType type : {CaptureType::kTrace, CaptureType::kDump})
      for (const CaptureHeader& capture : process.captures)
        if (capture.type == type) source.captures.push_back(&capture);
  }
  for (const Rank& rank : job.ranks) sources[first + rank.process->index].ranks.push_back(rank.number);
}

// PyTorch's trace follows the clock of the process that wrote it, known by its pid or else by its rank.
void attach_kineto(const CaptureHeader& trace, std::vector<TracedProcess>& sources, Layout& layout) {
  const auto fit = [&](const TracedProcess& source) {
    if (!source.process) return std::tuple(false, false, Nanos{0});
    const CaptureHeader& identity = source.process->identity();
    const bool same_rank =
        trace.rank >= 0 && (identity.rank == trace.rank || std::ranges::count(source.ranks, trace.rank));
    const bool same_pid = identity.pid == trace.pid && (trace.rank < 0 || same_rank || identity.rank < 0) &&
                          (trace.host.empty() || trace.host == source.host);
    return std::tuple(same_pid, same_rank,
                      -std::abs(source.process->traced.front().start - trace.first_event));
  };
  const auto best = std::ranges::max_element(sources, {}, fit);
  if (best != sources.end() && (std::get<0>(fit(*best)) || std::get<1>(fit(*best)))) {
    best->captures.push_back(&trace);
    return;
  }
  layout.untied_paths.push_back(trace.path);
  sources.push_back(
      {sources.empty() ? 0 : sources.back().job, nullptr, trace.host, {trace.rank}, 0, {&trace}});
}

void order_by_host_and_rank(std::vector<TracedProcess>& sources) {
  std::map<std::pair<std::size_t, std::string>, int> first_rank;
  for (TracedProcess& source : sources) {
    std::ranges::sort(source.ranks);
    int& first = first_rank.try_emplace({source.job, source.host}, source.ranks[0]).first->second;
    first = std::min(first, source.ranks[0]);
  }
  std::ranges::stable_sort(sources, {}, [&](const TracedProcess& source) {
    return std::tuple(source.job, first_rank[{source.job, source.host}], std::string_view(source.host),
                      source.ranks[0]);
  });
}

std::string title_of(const TracedProcess& source, std::size_t jobs) {
  std::vector<std::string> parts;
  if (jobs > 1) parts.push_back(fmt::format("job {}", source.job + 1));
  if (!source.host.empty()) parts.push_back(source.host);
  parts.push_back(source.ranks[0] >= 0 ? list_of("rank", source.ranks) : "no rank");
  return joined(parts, ", ");
}

std::set<std::int64_t> pids_to_hide(const CaptureHeader& capture, const Job* job, const Selection& selection,
                                    bool& any_shown) {
  std::set<std::int64_t> hidden;
  if (!selection.comms.empty()) hidden.insert(trace_format::kFirstCommPid);  // work for other processes
  for (const auto& [pid, place] : capture.members_by_pid) {
    if (is_wanted(*job->comm(place.first)->member(place.second), selection)) {
      any_shown = true;
    } else {
      hidden.insert(pid);
    }
  }
  return hidden;
}

// Captures that follow one another share tracks. One that overlaps gets its own, as its slices would not
// nest.
std::vector<Placement> place(const TracedProcess& source, const std::deque<Job>& jobs,
                             const Selection& selection, Nanos base, unsigned& next_pid) {
  unsigned pids = trace_format::kFirstCommPid + 1;
  for (const CaptureHeader* capture : source.captures)
    if (!capture->members_by_pid.empty()) pids = std::max(pids, capture->members_by_pid.rbegin()->first + 1);
  const unsigned shared_pid = std::exchange(next_pid, next_pid + pids);
  std::vector<Placement> group;
  bool any_shown = selection.comms.empty();
  for (const CaptureHeader* capture : source.captures) {
    Placement placement{capture, source.job, time_after(capture->base, 0) - source.offset - base, shared_pid,
                        title_of(source, jobs.size())};
    if (capture->type == CaptureType::kKineto) {
      placement.title += ", PyTorch";
      placement.first_pid = std::exchange(next_pid, next_pid + kKinetoPids + 1);
    } else {
      placement.hidden_pids = pids_to_hide(*capture, &jobs[source.job], selection, any_shown);
      placement.overlaps = std::ranges::any_of(group, [&](const Placement& earlier) {
        return earlier.capture->first_event <= capture->last_event &&
               capture->first_event <= earlier.capture->last_event;
      });
    }
    if (placement.overlaps) {
      placement.title += capture->type == CaptureType::kDump ? ", only in a dump" : ", only in a later trace";
      placement.first_pid = std::exchange(next_pid, next_pid + pids);
    }
    group.push_back(std::move(placement));
  }
  return any_shown ? group : std::vector<Placement>();
}

}  // namespace

Layout lay_out(const std::deque<Job>& jobs, const std::vector<CaptureHeader>& kineto_traces,
               const Selection& selection) {
  Layout layout;
  std::vector<TracedProcess> sources;
  for (const Job& job : jobs) {
    const Clocks clocks = estimate_clocks(job);
    add_sources(job, layout.clocks_by_job.size(), clocks, sources);
    layout.clocks_by_job.push_back(clocks.estimates);
  }
  for (const CaptureHeader& trace : kineto_traces) attach_kineto(trace, sources, layout);
  order_by_host_and_rank(sources);
  for (const TracedProcess& source : sources)
    for (const CaptureHeader* capture : source.captures)
      if (capture->events > 0) layout.base = std::min(layout.base, capture->first_event - source.offset);
  if (layout.base == kForever) throw std::runtime_error("these files hold no events to merge");

  unsigned next_pid = 0;
  for (const TracedProcess& source : sources) {
    if (std::ranges::none_of(source.ranks, [&](int rank) { return selection.has_rank(rank); })) continue;
    if (auto group = place(source, jobs, selection, layout.base, next_pid); !group.empty())
      layout.groups.push_back(std::move(group));
  }
  if (layout.groups.empty())
    throw std::runtime_error(
        "no file has such a rank or communicator; --comm takes a name or a hash, as in a trace's track "
        "titles");
  return layout;
}

}  // namespace ringside::analysis
