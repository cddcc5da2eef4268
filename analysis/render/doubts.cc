#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

// Each goes on from "Can't tell ".

std::string untold(const doubt::NoCommunicator& doubt) {
  return fmt::format("anything of ranks, because NCCL reported no communicator to {} of the processes.",
                     doubt.processes);
}

std::string untold(const doubt::MissingFiles& doubt) {
  return fmt::format("about {}, because no file was given for {}.", list_of("rank", doubt.ranks),
                     doubt.ranks.size() == 1 ? "it" : "them");
}

std::string untold(const doubt::SilentHosts& doubt) {
  return fmt::format("about {}, because no answer came from there.", list_of_hosts(doubt.hosts));
}

std::string untold(const doubt::Unrecorded& doubt) {
  const Period longest = std::ranges::max(doubt.periods, {}, &Period::length);
  return fmt::format(
      "about {} of the run, because this verdict has no records of {} from that time. {} from {} to {}.",
      span_text(time_within(doubt.periods, kAlways)), list_of("rank", doubt.ranks),
      doubt.periods.size() == 1 ? "It is" : fmt::format("The longest of {} gaps is", doubt.periods.size()),
      moment_text(longest.start), moment_text(longest.end));
}

std::string untold(const doubt::RecordEndsEarly& doubt) {
  return fmt::format("about {} after {}, because the history ends there while the job was running.",
                     list_of("rank", doubt.ranks), moment_text(doubt.end));
}

std::string untold(const doubt::UnknownEnd& doubt) {
  return fmt::format(
      "why the job ended, because nothing on record sets one rank apart among {}, which ended first. "
      "`ringside run` and the agent record each rank's signal.",
      list_of("rank", doubt.ranks));
}

std::string untold(const doubt::StillStarting& doubt) {
  return fmt::format(
      "more yet, because the job is still starting: {} {} {}.", list_of("rank", doubt.ranks),
      doubt.ranks.size() == 1 ? "is" : "are",
      doubt.are_busy ? "busy, and getting on" : "not connecting yet, and no rank is seen to wait");
}

std::string untold(const doubt::CutShort& doubt) {
  return fmt::format(
      "what was open on {}, because a trace that is cut short does not show it. Add the dumps or maps.",
      list_of("rank", doubt.ranks));
}

std::string untold(const doubt::DroppedEvents& doubt) {
  return fmt::format("about every operation, because {} dropped {}.", list_of("rank", doubt.ranks),
                     count_of(doubt.events, "event"));
}

std::string untold(const doubt::TooFewLinks& /*doubt*/) {
  return "whether a link is slow, because too few network steps have both ends traced and a like link to "
         "compare with.";
}

std::string untold(const doubt::TooFewWholeSteps& /*doubt*/) {
  return "whether a pipeline stage has more work than the others, because too few whole steps are seen. "
         "Trace ten or more.";
}

std::string untold(const doubt::TooMuchNoise& doubt) {
  return fmt::format(
      "whether a rank is late, because so few steps or samples would hide one that costs {} of the run. Look "
      "at a "
      "longer time.",
      percent_text(std::min(doubt.least_cost, 1.0)));
}

std::string untold(const doubt::ReplayDiffers& doubt) {
  return fmt::format(
      "what mending would gain with the usual accuracy, because the replay of the job as it ran is {} {} "
      "than the real run.",
      percent_text(std::abs(doubt.share)), doubt.share > 0 ? "longer" : "shorter");
}

std::string untold(const doubt::RankOrItsLink& doubt) {
  return fmt::format(
      "whether {} is late or the link to it from {} is slow, because that link could account for its "
      "lateness.",
      rank_text(doubt.receiver), rank_text(doubt.sender));
}

std::string untold(const doubt::TooFewArrivals& doubt) {
  return fmt::format(
      "whether any of {} is late, because too few of their arrivals can be compared. Trace or sample more "
      "steps on all ranks at once{}.",
      list_of("rank", doubt.ranks),
      doubt.had_gpu_timing ? "" : "; NVLink work, broadcasts and lone receives also need GPU timing");
}

std::string untold(const doubt::UnseenOnNvlink& /*doubt*/) {
  return "whether a rank is late or a GPU stuck since GPU timing went off, because nothing else shows waits "
         "on NVLink.";
}

std::string untold(const doubt::Standstill& doubt) {
  return fmt::format(
      "whether the job hangs, because no GPU is seen to have begun what {} called. Nothing has moved for {}. "
      "They may "
      "be computing, or waiting in a Broadcast.",
      list_of("rank", doubt.ranks), span_text(doubt.quiet_ns));
}

std::string untold(const doubt::SmallLateness& doubt) {
  return fmt::format("whether {} is slow, because its lateness costs only {} of the run.",
                     rank_text(doubt.rank), percent_text(doubt.cost_share));
}

std::string untold(const doubt::MayBeChance& doubt) {
  return fmt::format(
      "whether {} {} slow, because so few steps or samples can differ that much by chance. Look at a longer "
      "time.",
      list_of("rank", doubt.ranks), doubt.ranks.size() == 1 ? "is" : "are");
}

std::string untold(const doubt::SingleDelay& doubt) {
  return fmt::format("whether {} is slow, because its delay of {} did not recur. Trace for longer.",
                     rank_text(doubt.rank), span_text(doubt.late_ns));
}

std::string untold(const doubt::UnexplainedDelays& doubt) {
  const LostTime worst = std::ranges::max(doubt.delays, {}, &LostTime::lost_ns);
  return fmt::format(
      "who cost the job {} from {} to {}{}, because no host stands out in the digests, and this verdict has "
      "no "
      "summaries that show it. In a large or long job, --from and --to can show more.",
      span_text(worst.lost_ns), date_and_time_text(worst.period.start), date_and_time_text(worst.period.end),
      doubt.delays.size() > 1
          ? fmt::format(", or less at {}", count_of(doubt.delays.size() - 1, "other time"))
          : "");
}

std::string untold(const doubt::Slowdown& doubt) {
  const std::string in_nccl =
      doubt.in_nccl_ns > 0 ? fmt::format(", and its time in NCCL from {} to {}",
                                         span_text(doubt.in_nccl_before_ns), span_text(doubt.in_nccl_ns))
                           : "";
  return fmt::format(
      "why all ranks slowed down together from {}{}, because no rank or link stands out. A step went from {} "
      "to {}{}. Look at what "
      "they share: the network, the storage, or the job's own work.",
      moment_text(doubt.period.start), doubt.lasts ? " on" : " to " + moment_text(doubt.period.end),
      span_text(doubt.step_before_ns), span_text(doubt.step_ns), in_nccl);
}

}  // namespace

std::string doubt_text(const Doubt& doubt) {
  return "Can't tell " + std::visit([](const auto& own) { return untold(own); }, doubt);
}

}  // namespace ringside::analysis
