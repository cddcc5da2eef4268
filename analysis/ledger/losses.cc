#include "analysis/ledger/losses.h"

namespace ringside::analysis {
namespace {

const Difference* difference_in(const Reason& reason) { return std::get_if<Difference>(&reason.details); }

bool is_of_hardware(const Reason& reason) {
  const Difference* difference = difference_in(reason);
  return difference && (reason.kind == ProbeKind::kGpu || reason.kind == ProbeKind::kNic) &&
         difference->measure != Measure::kGpuShared && difference->measure != Measure::kFullCounter;
}

// It would go with the job to any other host.
bool is_of_program(const Reason& reason) {
  const Difference* difference = difference_in(reason);
  return difference &&
         (difference->measure == Measure::kRange || difference->measure == Measure::kGc ||
          difference->measure == Measure::kCpuThrottled || difference->measure == Measure::kCores);
}

bool is_against_part(const Finding& finding) {
  if (const auto* stall = finding.as<Stall>(); stall && stall->recurs_with_steps) return false;
  if (finding.as<SlowLink>() || (!finding.because.empty() && is_of_hardware(finding.because.front())))
    return true;
  if (const auto* crash = finding.as<Crash>())
    return crash->peer || crash->how == Crash::How::kHostLost ||
           std::ranges::any_of(finding.because, is_of_hardware);
  if (const auto* hang = finding.as<Hang>())
    return finding.period.length() >= kLeastHang &&
           (hang->link || hang->cause == Hang::Cause::kGpuStuck || hang->cause == Hang::Cause::kNodeStuck);
  // Fewer stops may be the first of a checkpoint's.
  const bool repeats = finding.as<LateRank>() || (finding.as<Stall>() && finding.as<Stall>()->count() >= 3);
  return repeats && (finding.because.empty() || !is_of_program(finding.because.front()));
}

bool is_of_its_gpu(const Finding& finding) {
  const auto* late = finding.as<LateRank>();
  const auto* hang = finding.as<Hang>();
  return (late && late->part == LateRank::Part::kGpu) || (hang && hang->cause == Hang::Cause::kGpuStuck) ||
         std::ranges::count(finding.because, ProbeKind::kGpu, &Reason::kind) > 0;
}

double time_in_both(Period one, Period other) {
  return static_cast<double>(std::max<Nanos>(overlap_of(one, other), 0));
}

// A cost is of the time that the records have, and goes on in their gaps.
double time_lost_in(Period stretch, const Finding& finding) {
  const double within = time_in_both(stretch, finding.period);
  if (finding.is_fatal()) return within;
  const auto* stall = finding.as<Stall>();
  if (!stall) return within * finding.cost.episode_share;
  if (stall->unlisted > 0)
    return finding.cost_ns * within / std::max(static_cast<double>(finding.period.length()), 1.0);
  double stopped = 0, stopped_within = 0;
  for (const Stall::Stop& stop : stall->stops) {
    stopped += static_cast<double>(stop.period.length());
    stopped_within += time_in_both(stretch, stop.period);
  }
  return finding.cost_ns * stopped_within / std::max(stopped, 1.0);
}

}  // namespace

Blame blame_of(const Finding& finding) {
  const Hardware& hardware = finding.hardware;
  Part part{.host = hardware.node.empty() ? finding.rank.host : hardware.node,
            .gpu = is_of_its_gpu(finding) ? hardware.gpu : std::nullopt,
            .nic = hardware.nic};
  if (const NamedRank* far_end = finding.far_end())
    part.peer_host = hardware.peer_node.empty() ? far_end->host : hardware.peer_node;
  if (const auto* link = finding.as<SlowLink>()) part.shared_switch = link->shared_switch;
  return {std::string(finding.kind()), part, finding.rank.number,
          part.is_named() && is_against_part(finding)};
}

std::optional<Losses> losses_in(Period stretch, const JobReport& job) {
  Period seen = job.coverage.period;
  for (const Finding& finding : job.verdict.findings)
    if (finding.is_fatal())
      seen = seen.length() <= 0
                 ? finding.period
                 : Period{std::min(seen.start, finding.period.start), std::max(seen.end, finding.period.end)};
  const Period period{std::max(stretch.start, seen.start), std::min(stretch.end, seen.end)};
  if (period.length() <= 0) return std::nullopt;
  const std::size_t gpus = job.ranks + job.missing_ranks.size();
  const double to_gpu_seconds = static_cast<double>(gpus) / kSecond;
  Losses found{period, gpus, static_cast<double>(period.length()) * to_gpu_seconds};

  bool is_clean = true;
  double total = 0;
  for (const Finding& finding : job.verdict.findings) {
    const Blame blame = blame_of(finding);
    is_clean &= !blame.is_against_part && !finding.as<SlowNetwork>() && !finding.is_fatal();
    const double lost = time_lost_in(period, finding) * to_gpu_seconds;
    // A crash may take no time.
    if (lost > 0 ||
        (finding.is_fatal() && period.start < finding.period.end && finding.period.end <= period.end))
      found.losses.push_back({blame, lost, std::min(finding.period.end, period.end)});
    total += lost;
  }
  if (total > found.judged)
    for (Losses::Loss& loss : found.losses) loss.lost *= found.judged / total;
  found.judged = std::max(found.judged - time_within(job.coverage.unrecorded, period) * to_gpu_seconds,
                          std::min(total, found.judged));

  for (auto [name, host] : job.hosts) {
    const auto would_show = [&job, &ranks = host.ranks](std::string_view kind) {
      return would_have_shown_on(ranks, kind, job.coverage, job.verdict);
    };
    host.uses_network &= would_show(SlowLink::kKind);
    if (is_clean && would_show(LateRank::kKind)) found.clean_hosts.push_back(std::move(host));
  }
  return found;
}

}  // namespace ringside::analysis
