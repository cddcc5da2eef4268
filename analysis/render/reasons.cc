#include <span>

#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kFramesShown = 3;

struct ReasonWording {  // NOLINT(bugprone-exception-escape): nlohmann's destructor may allocate
  std::string text;
  Json fields;
};

std::string whole_text(double value) { return fmt::format("{:.0f}", value); }

// Such as ", and its peers' 3 ms".
std::string usual_text(const Reason& reason, const std::string& value) {
  if (reason.against == Against::kTimeBefore) return fmt::format(", and {} before", value);
  if (reason.against == Against::kBaseline) return fmt::format(", and {} in the baseline", value);
  return fmt::format(", and {} {}", reason.kind == ProbeKind::kNic ? "the other hosts'" : "its peers'",
                     value);
}

std::string time_or_none(double nanoseconds) { return nanoseconds > 0 ? span_text(nanoseconds) : "none"; }

std::string process_text(const std::string& name) { return name.empty() ? "another user's process" : name; }

std::string time_taken_text(const Reason& reason, const Difference& difference) {
  const auto& [measure, name, own, usual, rivals, are_sure] = difference;
  const std::string what = measure == Measure::kGc ? "garbage collection" : fmt::format("`{}` range", name);
  if (reason.rank < 0)
    return fmt::format("the late rank's {} takes {} in that step{}", what, span_text(own.each),
                       usual_text(reason, time_or_none(usual.each)));
  constexpr double kAsOftenWithin = 0.25;
  if (std::abs(own.per_second - usual.per_second) <= kAsOftenWithin * own.per_second)
    return fmt::format("rank {}'s {} takes {}{}", reason.rank, what, span_text(own.each),
                       usual_text(reason, time_or_none(usual.each)));
  return fmt::format("rank {}'s {} takes {} at a time and {} of its time{}", reason.rank, what,
                     span_text(own.each), percent_text(own.value),
                     usual_text(reason, percent_text(usual.value)));
}

std::string core_wait_text(const Reason& reason, const Difference& wait) {
  const auto figures = [](const Figure& figure) {
    return fmt::format("{} of the time, {} at a turn", percent_text(figure.value), span_text(figure.each));
  };
  std::string text = fmt::format("rank {}'s {} thread waits for a core {}{}", reason.rank, wait.name,
                                 figures(wait.own), usual_text(reason, figures(wait.usual)));
  std::vector<std::string> rivals;
  rivals.reserve(wait.rivals.size());
  for (const auto& [name, share] : wait.rivals)
    rivals.push_back(fmt::format("{} for {}", process_text(name), percent_text(share)));
  if (rivals.empty()) return text;
  return fmt::format("{}; {} {}", text, wait.rivals_are_sure ? "the core went to" : "busy on the same cores:",
                     joined(rivals, ", "));
}

std::string difference_text(const Reason& reason, const Difference& difference) {
  const std::string& name = difference.name;
  const auto both = [&](const auto& text) {
    return text(difference.own.value) + usual_text(reason, text(difference.usual.value));
  };
  const auto in_unit = [](std::string_view unit, double size) {
    return [=](double value) { return fmt::format("{:g} {}", value / size, unit); };
  };
  const auto of_the_time = [](double share) { return percent_text(share) + " of the time"; };
  const int rank = reason.rank;
  switch (difference.measure) {
    case Measure::kCoreWait: return core_wait_text(reason, difference);
    case Measure::kCpuThrottled:
      return fmt::format("rank {}'s cgroup is stopped by its CPU limit {}", rank, both(of_the_time));
    case Measure::kCores:
      return fmt::format("rank {}'s affinity allows {}", rank,
                         both([](double cores) { return count_of(std::llround(cores), "core"); }));
    case Measure::kNicFaults:
    case Measure::kNicErrors:
      return fmt::format("on host {}, {} rose by {}", reason.host, name, both(whole_text));
    case Measure::kFullCounter:
      return fmt::format("on host {}, {} has stopped at its maximum, and needs a reset to count again",
                         reason.host, name);
    case Measure::kNicRate:
      return fmt::format("on host {}, {} runs at {}", reason.host, name, both(in_unit("Gb/s", 1000)));
    case Measure::kPcieRate:
      return fmt::format("on host {}, the PCIe link of {} runs at {}", reason.host, name,
                         both(in_unit("GT/s in all lanes", 1000)));
    case Measure::kRetransmits:
      return fmt::format("rank {}'s TCP retransmits to {} number {}", rank, name, both(whole_text));
    case Measure::kGpuFaults:
    case Measure::kGpuErrors:
      return fmt::format("on rank {}'s GPU, {} rose by {}", rank, name, both(whole_text));
    case Measure::kGpuClock: return fmt::format("rank {}'s GPU runs at {}", rank, both(in_unit("MHz", 1)));
    case Measure::kGpuThrottled:
      return fmt::format("rank {}'s GPU is throttled by {} {}", rank, name, both(of_the_time));
    case Measure::kGpuShared:
      return fmt::format("rank {}'s GPU is shared with {} {}", rank, process_text(name), both(of_the_time));
    default: return time_taken_text(reason, difference);
  }
}

ReasonWording reason_wording(const Reason& reason, const Difference& difference) {
  Json fields = {
      {"name", difference.name}, {"value", difference.own.value}, {"usual", difference.usual.value}};
  if (difference.own.each > 0)
    fields.update({{"each_ns", std::llround(difference.own.each)},
                   {"usual_each_ns", std::llround(difference.usual.each)}});
  for (const auto& [name, share] : difference.rivals)
    fields["processes"].push_back({{"name", name}, {"share", share}});
  return {difference_text(reason, difference), std::move(fields)};
}

ReasonWording reason_wording(const Reason& reason, const OtherSetting& setting) {
  const std::string owner = reason.rank < 0 ? "the job" : fmt::format("rank {}", reason.rank);
  return {fmt::format("{}'s {} is {}{}", owner, setting.name, setting_text(setting.own),
                      usual_text(reason, setting_text(setting.usual))),
          {{"name", setting.name}, {"value", setting.own}, {"usual", setting.usual}}};
}

std::string frames_text(const std::vector<std::string>& frames, std::size_t most) {
  return joined(
      {frames.begin(), frames.begin() + std::min(std::ssize(frames), static_cast<std::ptrdiff_t>(most))},
      ", from ");
}

std::string thread_state_text(const OtherStack::Threads& threads) {
  if (threads.state == "R") return "runs";
  if (threads.state == "T" || threads.state == "t") return "is stopped";
  return fmt::format("{}{}{}", threads.state == "D" ? "is blocked" : "sleeps",
                     threads.kernel_wait.empty() ? "" : " in the kernel's ", threads.kernel_wait);
}

std::string group_text(const OtherStack::Group& group, std::size_t frames) {
  const std::string ranks = list_of("rank", group.ranks);
  if (group.frames.empty())
    return fmt::format("the main thread of {} {}", ranks, thread_state_text(group.threads.front()));
  const std::string in_autograd =
      group.autograd_frames.empty()
          ? ""
          : ", with autograd's thread in " + frames_text(group.autograd_frames, frames);
  return fmt::format("{} {} in {}{}", ranks, group.ranks.size() > 1 ? "are" : "is",
                     frames_text(group.frames, frames), in_autograd);
}

Json group_json(const OtherStack::Group& group) {
  Json threads = Json::array();
  for (const auto& [name, state, wait, count] : group.threads)
    threads.push_back({{"name", name}, {"state", state}, {"kernel_wait", wait}, {"count", count}});
  return {{"ranks", group.ranks},
          {"frames", group.frames},
          {"frames_with_gil", group.frames_with_gil},
          {"autograd_frames", group.autograd_frames},
          {"threads", std::move(threads)},
          {"file", group.awaited_file},
          {"written_file", group.written_file}};
}

ReasonWording reason_wording(const Reason& /*reason*/, const OtherStack& stack) {
  const OtherStack::Group& own = stack.own;
  ReasonWording wording{group_text(own, kFramesShown), group_json(own)};
  if (!own.frames.empty() && !own.threads.empty())
    wording.text += "; its main thread " + thread_state_text(own.threads.front());
  for (const OtherStack::Threads& threads : std::span(own.threads).subspan(own.threads.empty() ? 0 : 1))
    if (threads.state == "D")
      wording.text += fmt::format("; its thread {} {}", threads.name, thread_state_text(threads));
  if (!own.awaited_file.empty()) wording.text += ", on " + own.awaited_file;
  if (!own.written_file.empty())
    wording.text += fmt::format("; it writes {} a second to {}",
                                bytes_text(std::llround(own.written_per_second)), own.written_file);
  if (!own.frames_with_gil.empty())
    wording.text += "; another thread holds the GIL, in " + frames_text(own.frames_with_gil, 1);
  wording.fields["peers"] = Json::array();
  for (const OtherStack::Group& peers : stack.peers) {
    wording.text += (&peers == &stack.peers.front() ? "; while " : ", and ") + group_text(peers, 1);
    wording.fields["peers"].push_back(group_json(peers));
  }
  return wording;
}

ReasonWording reason_wording(const Reason& reason, const PythonException& exception) {
  return {fmt::format(
              "rank {} {} {}{}{}{}", reason.rank, exception.is_uncaught ? "raised" : "was handling",
              exception.type, exception.message.empty() ? "" : fmt::format(" (\"{}\")", exception.message),
              exception.frames.empty() ? "" : ", in ", frames_text(exception.frames, 2 * kFramesShown)),
          exception_json(exception)};
}

ReasonWording reason_wording(const Reason& reason, const Exit& exit) {
  const ExitStatus& status = exit.status;
  std::vector<std::string> parts;
  if (!exit.nccl_error.empty()) parts.push_back(fmt::format("had the NCCL error \"{}\"", exit.nccl_error));
  if (status.is_known()) parts.push_back(exit_text(status));
  return {fmt::format("rank {} {}", reason.rank, joined(parts, ", and ")), exit_json(exit)};
}

ReasonWording reason_wording(const Reason& /*reason*/, const Transport& transport) {
  return {transport_text(transport), transport_json(transport)};
}

ReasonWording reason_wording(const Reason& reason) {
  ReasonWording wording =
      std::visit([&](const auto& details) { return reason_wording(reason, details); }, reason.details);
  if (reason.explains)
    wording.text += fmt::format(". That explains {} of the lateness", percent_text(*reason.explains));
  return wording;
}

}  // namespace

std::string setting_text(const std::string& value) { return value.empty() ? "not set" : value; }

std::vector<std::string> probe_names(ProbeSet probes) {
  std::vector<std::string> names;
  for (std::size_t kind = 0; kind < kProbeNames.size(); ++kind)
    if (probes.has(static_cast<ProbeKind>(kind))) names.emplace_back(kProbeNames[kind]);
  return names;
}

Json because_json(const Finding& finding) {
  constexpr std::array<std::string_view, 4> kAgainst{"peers", "before", "baseline", "rating"};
  Json all = Json::array();
  for (const Reason& reason : finding.because) {
    const ReasonWording wording = reason_wording(reason);
    Json json = {{"kind", text_of(reason.kind)},
                 {"text", wording.text},
                 {"rank", reason.rank >= 0 ? Json(reason.rank) : Json()},
                 {"against", kAgainst[static_cast<std::size_t>(reason.against)]},
                 {"explains", reason.explains ? Json(*reason.explains) : Json()}};
    json.update(wording.fields);
    all.push_back(std::move(json));
  }
  return all;
}

std::vector<std::string> because_lines(const Finding& finding) {
  std::vector<std::string> lines;
  for (const Reason& reason : finding.because)
    lines.push_back(fmt::format("{} {}.", lines.empty() ? "Because" : "Also,", reason_wording(reason).text));
  return lines;
}

std::string no_reason_text(const Finding& finding) {
  const std::vector<std::string> checked = probe_names(finding.checked),
                                 unrecorded = probe_names(finding.unrecorded);
  std::string text = "No reason shows.";
  if (!checked.empty()) text += fmt::format(" Checked, with no difference: {}.", joined(checked, ", "));
  if (!unrecorded.empty()) text += fmt::format(" Not recorded: {}.", joined(unrecorded, ", "));
  return text;
}

}  // namespace ringside::analysis
