#include <csignal>

#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

struct HowText {
  std::string_view name;
  std::string predicate;
  std::string_view check_next;
};

HowText how_text(const Crash& crash) {
  using enum Crash::How;
  const ProcessEnd& end = crash.end;
  switch (crash.how) {
    case kException:
      return {"exception", "raised " + end.exception.value_or(PythonException()).type,
              "the code at those frames. The errors of the other ranks follow from this one."};
    case kOutOfMemory:
      return {"out_of_memory", exit_text(end.status),
              "the job's memory limit, and what grows on that host, such as data loaders or a checkpoint."};
    case kSignal:
      return {"signal", exit_text(end.status),
              end.status.signal == SIGKILL || end.status.signal == SIGTERM
                  ? "who sent it: the kernel's log, the scheduler's, and any watchdog on that host."
                  : "the end of that rank's log, its core file, and its host's kernel log for an Xid."};
    case kExit: return {"exit", exit_text(end.status), "the end of that rank's log."};
    case kHostLost:
      return {"host_lost", "was lost with its host",
              "whether that host went down or restarted, and its console."};
    case kUnknown: break;
  }
  return {
      "unknown", end.nccl_error.empty() ? "died" : "had an NCCL error",
      "the end of that rank's log, and its host's kernel log. `ringside run` or the agent would record the "
      "signal."};
}

std::string failed_ranks_text(const Finding& finding, const Crash& crash) {
  if (finding.rank.has_file) return rank_text(finding.rank);
  if (finding.suspects.size() == 1)
    return fmt::format("rank {} on host {}", finding.rank.number, finding.rank.host);
  // With no record of how they ended, a launcher may have ended all but one.
  const std::string ranks = fmt::format("{} {}", crash.how == Crash::How::kUnknown ? "one of" : "each of",
                                        list_of("rank", finding.suspects));
  return finding.rank.host.empty() ? ranks : fmt::format("{} on host {}", ranks, finding.rank.host);
}

std::string signal_text(int signal) {
  constexpr std::array<std::pair<int, std::string_view>, 14> kNames{{{SIGHUP, "SIGHUP"},
                                                                     {SIGINT, "SIGINT"},
                                                                     {SIGQUIT, "SIGQUIT"},
                                                                     {SIGILL, "SIGILL"},
                                                                     {SIGTRAP, "SIGTRAP"},
                                                                     {SIGABRT, "SIGABRT"},
                                                                     {SIGBUS, "SIGBUS"},
                                                                     {SIGFPE, "SIGFPE"},
                                                                     {SIGKILL, "SIGKILL"},
                                                                     {SIGSEGV, "SIGSEGV"},
                                                                     {SIGPIPE, "SIGPIPE"},
                                                                     {SIGALRM, "SIGALRM"},
                                                                     {SIGTERM, "SIGTERM"},
                                                                     {SIGXFSZ, "SIGXFSZ"}}};
  for (const auto& [number, name] : kNames)
    if (number == signal) return std::string(name);
  return fmt::format("signal {}", signal);
}

}  // namespace

Json exception_json(const PythonException& exception) {
  return {{"type", exception.type}, {"message", exception.message}, {"frames", exception.frames}};
}

Json exit_json(const Exit& exit) {
  const ExitStatus& status = exit.status;
  return {{"status", status.code ? Json(*status.code) : Json()},
          {"signal", status.signal != 0 ? Json(signal_text(status.signal)) : Json()},
          {"out_of_memory", status.is_out_of_memory},
          {"nccl_error", exit.nccl_error.empty() ? Json() : Json(exit.nccl_error)}};
}

std::string exit_text(const ExitStatus& status) {
  if (status.is_out_of_memory) return "was killed by the kernel for lack of memory";
  return status.code ? fmt::format("exited with status {}", *status.code)
                     : "was killed by " + signal_text(status.signal);
}

std::string_view ending_text(JobEnding ending) {
  constexpr std::array<std::string_view, 5> kTexts{"unknown", "running", "finished", "cancelled", "failed"};
  return kTexts[static_cast<std::size_t>(ending)];
}

Wording wording_of(const Finding& finding, const Crash& crash) {
  const HowText how = how_text(crash);
  Wording wording{.summary = fmt::format("{} {}, before any other rank failed",
                                         failed_ranks_text(finding, crash), how.predicate),
                  .check_next = std::string(how.check_next),
                  .fields = {{"how", how.name}, {"victims", crash.victims}}};
  if (crash.peer) {
    wording.summary =
        fmt::format("the link between {} and {} failed, and both had an NCCL error before any rank ended",
                    rank_text(finding.rank), rank_text(*crash.peer));
    wording.check_next = "both NICs' state and error counters, and the path between the hosts.";
    wording.fields.update({{"peer", crash.peer->number}, {"peer_host", crash.peer->host}});
  } else if (crash.hosts > 1) {
    wording.evidence.push_back(
        fmt::format("They failed alike on {} hosts, so no host is named.", crash.hosts));
  }
  if (!crash.victims.empty())
    wording.evidence.push_back(fmt::format("Its victims, which failed or were ended afterwards: {}.",
                                           list_of("rank", crash.victims)));
  if (finding.cost_ns > 0)
    wording.evidence.push_back(
        fmt::format("The job was last heard from {} later.", span_text(finding.cost_ns)));
  return wording;
}

}  // namespace ringside::analysis
