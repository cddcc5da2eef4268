// Which rank failed first, and how the job ended. docs/crashes.md has the model.
#include <algorithm>
#include <csignal>

#include "analysis/detect/detectors.h"
#include "analysis/detect/rank_ends.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

using RankEnds = std::vector<const RankEnd*>;

Crash::How how_of(const RankEnd& end) {
  using enum Crash::How;
  const ProcessEnd& record = end.record();
  if (end.kind == RankEnd::Kind::kLost) return kHostLost;
  if (record.status.is_out_of_memory) return kOutOfMemory;
  if (record.exception && (record.exception->is_uncaught || record.status.code)) return kException;
  return record.status.signal != 0 ? kSignal : record.status.code ? kExit : kUnknown;
}

bool have_failed_alike(const RankEnd& one, const RankEnd& other) {
  const auto terms_of = [](const RankEnd& end) {
    const PythonException exception = end.record().exception.value_or(PythonException());
    return how_of(end) == Crash::How::kException
               ? std::tuple(exception.type, exception.frames.empty() ? "" : exception.frames.front(), 0, 0)
               : std::tuple(std::string(), std::string(), end.record().status.signal,
                            end.record().status.code.value_or(0));
  };
  return one.kind == other.kind && terms_of(one) == terms_of(other);
}

std::set<std::string_view> hosts_of(const RankEnds& ends) {
  std::set<std::string_view> hosts;
  for (const RankEnd* end : ends) hosts.insert(end->host());
  return hosts;
}

// By a signal from outside, or in a way that is not known.
bool was_ended_by_others(const RankEnd& end) {
  const ExitStatus& status = end.record().status;
  return !end.rank->process->is_alive() &&
         (!status.is_known() || status.signal == SIGKILL || status.signal == SIGTERM ||
          end.kind == RankEnd::Kind::kStopped || end.kind == RankEnd::Kind::kKilled);
}

bool has_waited(const RankEnd& end) { return wait_at_end_of(*end.rank->process) >= threshold::kLongStop; }

class CrashSearch {
 public:
  using enum RankEnd::Kind;

  CrashSearch(const Job& job, Verdict& verdict)
      : job_(job), verdict_(verdict), ends_(ends_of_ranks(job)), firsts_(first_failures(ends_)) {
    for (const RankEnd& end : ends_) by_host_[end.host()].push_back(&end);
  }

  void judge() {
    // Of those that cannot be put in order, the earlier kinds can cause the later ones.
    using Rule = RankEnds (CrashSearch::*)() const;
    RankEnds culprits;
    for (const Rule rule :
         {&CrashSearch::failed_by_themselves, &CrashSearch::killed_alone, &CrashSearch::stopped_alone,
          &CrashSearch::lost, &CrashSearch::first_with_nccl_errors})
      if (culprits.empty()) culprits = (this->*rule)();
    culprits.empty() ? drop_waits_for_stopped_ranks() : add_crash(culprits);
    verdict_.ending = ending(!culprits.empty());
    if (verdict_.ending == JobEnding::kUnknown ||
        (verdict_.ending == JobEnding::kFailed && verdict_.findings.empty()))
      doubt_the_end();
  }

 private:
  RankEnds firsts_of(RankEnd::Kind kind) const {
    return filtered(firsts_, [kind](const RankEnd* end) { return end->kind == kind; });
  }
  bool has(RankEnd::Kind kind) const { return std::ranges::count(ends_, kind, &RankEnd::kind) > 0; }

  // A fault of the program strikes many ranks, and which of them was first is chance.
  RankEnds failed_by_themselves() const {
    const RankEnds firsts = firsts_of(kFailed);
    if (firsts.empty()) return {};
    const RankEnd& first = *firsts.front();
    const bool tells_its_place = how_of(first) == Crash::How::kException;
    RankEnds alike{&first};
    for (const RankEnd& end : ends_)
      if (&end != &first && have_failed_alike(first, end) && (tells_its_place || !first.was_before(end)))
        alike.push_back(&end);
    return alike;
  }

  // A job that is cancelled ends on each host in a moment, and on all within a few seconds. A launcher that
  // has asked in vain kills its ranks one by one.
  static bool went_on_without(const RankEnd& killed, const RankEnd& other) {
    if (other.kind == kUnseen || other.kind == kLost || &other == &killed) return false;
    const bool is_known = killed.record().status.is_known();
    if (!is_known && !wait_at_end_of(*other.rank->process) && other.kind != kNetworkError) return false;
    // Handlers of SIGTERM end all ranks alike, though not at once.
    const std::optional<int> code = killed.record().status.code;
    if (code && code == other.record().status.code) return false;
    const Nanos later = other.last_alive - killed.latest;
    if (other.host() == killed.host() &&
        (code ? other.kind != kFinished && other.kind != kAlive : !killed.record().handled_sigterm))
      return later >= 0;
    const Nanos error = other.host() == killed.host() ? 0 : killed.clock_error + other.clock_error;
    return later >=
           error + (was_ended_by_others(other) || other.kind == kFinished ? threshold::kClockDoubt : 0);
  }

  RankEnds killed_alone() const {
    const RankEnds killed = firsts_of(kKilled);
    // With no signal on record, one that had long waited has most likely timed out.
    if (std::ranges::any_of(
            killed, [](const RankEnd* end) { return !end->record().status.is_known() && has_waited(*end); }))
      return {};
    const bool were_others_stopped = has(kStopped);
    RankEnds alone;
    for (const RankEnd* end : killed) {
      // A cancellation would have sent it SIGTERM too, and that first.
      const bool was_singled_out =
          were_others_stopped && end->record().status.signal == SIGKILL && !end->record().handled_sigterm;
      if (was_singled_out || std::ranges::any_of(by_host_.at(end->host()), [end](const RankEnd* sibling) {
            return went_on_without(*end, *sibling);
          }))
        alone.push_back(end);
    }
    if (!alone.empty() && (hosts_of(alone).size() == 1 || is_outlived(alone))) return alone;
    return !killed.empty() && firsts_of(kStopped).empty() && is_outlived(killed) ? killed : RankEnds();
  }

  // By a rank on another host.
  bool is_outlived(const RankEnds& killed) const {
    const std::set<std::string_view> hosts = hosts_of(killed);
    return std::ranges::any_of(ends_, [&](const RankEnd& other) {
      return !hosts.contains(other.host()) && went_on_without(*killed.back(), other);
    });
  }

  // As when one pod is evicted. Every other host then has to find out by itself.
  RankEnds stopped_alone() const {
    const RankEnds stopped = firsts_of(kStopped);
    if (stopped.empty() || hosts_of(stopped).size() > 1 || by_host_.size() < 2 ||
        stopped.front()->record().status.signal != SIGTERM)
      return {};
    const auto has_found_out = [&](const RankEnd* end) {
      return (end->kind == kGaveUp || end->kind == kNetworkError) && !end->rank->process->is_alive() &&
             !was_ended_by_others(*end) && end->last_alive - stopped.back()->latest >= threshold::kLongStop;
    };
    const bool were_others_left = std::ranges::all_of(by_host_, [&](const auto& host) {
      return host.first == stopped.front()->host() || std::ranges::any_of(host.second, has_found_out);
    });
    return were_others_left ? stopped : RankEnds();
  }

  RankEnds lost() const {
    return firsts_of(kStopped).empty() && (has(kGaveUp) || has(kNetworkError)) ? firsts_of(kLost)
                                                                               : RankEnds();
  }

  // A mismatch, or a rank that is absent and had no error.
  bool has_another_cause() const {
    const auto is_absent = [this](const RankEnd& end) {
      return end.kind != kNetworkError && std::ranges::any_of(verdict_.findings, [&](const Finding& finding) {
               const auto* hang = finding.as<Hang>();
               return hang && finding.rank.number == end.rank->number &&
                      (hang->cause == Hang::Cause::kNeverCalled || hang->cause == Hang::Cause::kLeft);
             });
    };
    return std::ranges::any_of(verdict_.findings, &Finding::as<Mismatch>) ||
           std::ranges::any_of(ends_, is_absent);
  }

  // NCCL also has an error when a peer closes its connections, so no peer may have gone or be unseen.
  RankEnds first_with_nccl_errors() const {
    const auto may_be_the_cause = [](const RankEnd& end) {
      return end.kind == kUnseen || end.kind == kFinished ||
             (end.kind != kNetworkError && has_closed_all(*end.rank->process));
    };
    const auto has_gone = [](const RankEnd& end) { return !end.rank->process->is_alive(); };
    const RankEnds erring = firsts_of(kNetworkError);
    if (erring.empty() || erring.size() < firsts_.size() || !job_.missing_ranks().empty() ||
        std::ranges::any_of(ends_, may_be_the_cause) || std::ranges::none_of(ends_, has_gone) ||
        has_another_cause())
      return {};
    // The two ends of a link each time out by themselves, before any rank has aborted or gone.
    Nanos until = erring.front()->latest + threshold::kClockDoubt;
    for (const RankEnd& end : ends_) {
      if (has_gone(end)) until = std::min(until, end.last_alive);
      // An abort is on record only after it has closed the connections.
      if (const Nanos aborted = end.record().aborted)
        until = std::min(until, aborted - end.clock_offset - threshold::kSilentAfter);
    }
    RankEnds together = erring;
    for (const RankEnd& end : ends_)
      if (end.kind == kNetworkError && end.latest < until && std::ranges::count(erring, &end) == 0)
        together.push_back(&end);
    return hosts_of(together).size() <= 2 ? together : RankEnds();
  }

  void add_crash(const RankEnds& culprits) {
    const RankEnd& first = *culprits.front();
    Crash crash{how_of(first), first.record()};
    crash.hosts = hosts_of(culprits).size();
    if (first.kind == kNetworkError && crash.hosts == 2)
      crash.peer = named(*(*std::ranges::find_if(culprits, [&](const RankEnd* end) {
                            return end->host() != first.host();
                          }))->rank);
    Finding finding;
    if (culprits.size() == 1 || crash.peer) finding.rank = named(*first.rank);
    if (crash.hosts == 1 && culprits.size() < ends_.size()) finding.rank.host = first.host();
    if (!job_.comms.empty()) finding.comm = named(job_.world ? *job_.world : job_.comms.front());
    std::set<const Process*> guilty;
    for (const RankEnd* end : culprits) guilty.insert(end->rank->process);
    finding.suspects = job_.numbers_of_ranks([&](const Rank& rank) { return guilty.contains(rank.process); });
    crash.victims = job_.numbers_of_ranks([&](const Rank& rank) {
      return !guilty.contains(rank.process) && ends_[rank.process->index].is_failure();
    });
    const Nanos last = std::ranges::max(ends_, {}, &RankEnd::last_alive).last_alive;
    finding.period = {first.earliest + first.clock_offset, std::max(last, first.latest) + first.clock_offset};
    finding.cost_ns = static_cast<double>(finding.period.length());
    finding.details = std::move(crash);
    drop_what_followed(finding, first);
    verdict_.findings.insert(std::ranges::find_if_not(verdict_.findings, &Finding::as<Mismatch>),
                             std::move(finding));
  }

  // A hang stays if the crashed rank was waiting in it too, or while others still wait for that rank.
  void drop_what_followed(const Finding& crash, const RankEnd& first) {
    const bool had_waited = first.kind != kNetworkError && has_waited(first);
    const bool do_others_wait = has(kAlive);
    std::erase_if(verdict_.findings, [&](const Finding& other) {
      if (!other.as<Hang>()) return false;
      const bool is_of_crash = std::ranges::includes(crash.suspects, other.suspects);
      return is_of_crash ? !do_others_wait || first.rank->process->is_alive() : !had_waited;
    });
    std::erase_if(verdict_.doubts, [](const Doubt& doubt) {
      return std::holds_alternative<doubt::Standstill>(doubt) ||
             std::holds_alternative<doubt::StillStarting>(doubt);
    });
  }

  // Ranks that are blocked in NCCL cannot act on an interrupt, and go on waiting for one that has.
  void drop_waits_for_stopped_ranks() {
    std::set<int> stopped_at_work;
    for (const RankEnd* end : firsts_of(kStopped))
      if (end->earliest + end->clock_offset - last_progress_of(*end->rank->process) < threshold::kLongStop)
        stopped_at_work.insert(end->rank->number);
    std::erase_if(verdict_.findings, [&](const Finding& finding) {
      const auto* hang = finding.as<Hang>();
      return hang && hang->cause <= Hang::Cause::kDiedWaiting &&
             stopped_at_work.contains(finding.rank.number);
    });
  }

  JobEnding ending(bool has_crashed) const {
    if (std::ranges::any_of(job_.processes, &Process::is_alive)) return JobEnding::kRunning;
    if (has_crashed) return JobEnding::kFailed;
    const auto is_cancelled = [](const RankEnd* end) {
      return end->kind == kStopped || (end->kind == kKilled && end->record().status.is_known());
    };
    // A launcher also ends the ranks after one that is not seen has failed.
    if (std::ranges::any_of(firsts_, is_cancelled))
      return job_.missing_ranks().empty() ? JobEnding::kCancelled : JobEnding::kUnknown;
    if (!firsts_of(kGaveUp).empty() || !firsts_of(kNetworkError).empty()) return JobEnding::kFailed;
    return firsts_.empty() && !has(kUnseen) ? JobEnding::kFinished : JobEnding::kUnknown;
  }

  void doubt_the_end() {
    doubt::UnknownEnd doubt;
    for (const RankEnd* end : firsts_)
      if (end->kind != kLost) doubt.ranks.push_back(end->rank->number);
    std::ranges::sort(doubt.ranks);
    if (!doubt.ranks.empty()) verdict_.add(std::move(doubt));
  }

  const Job& job_;
  Verdict& verdict_;
  const std::vector<RankEnd> ends_;  // by process
  const RankEnds firsts_;
  std::map<std::string_view, RankEnds> by_host_;
};

}  // namespace

void find_crash(const Job& job, Verdict& verdict) {
  if (!job.is_sampled()) CrashSearch(job, verdict).judge();
}

}  // namespace ringside::analysis
