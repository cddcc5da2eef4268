#include "analysis/render/wording.h"

#include "common/base/text.h"

namespace ringside::analysis {

namespace {

void add_cost(const Finding& finding, Wording& wording) {
  const CostDetails& cost = finding.cost;
  const std::string least = percent_text(cost.least_share), most = percent_text(cost.most_share);
  wording.evidence.push_back(
      fmt::format("The cost is {}{}.",
                  cost.is_measured ? "measured against the time without the fault"
                                   : "estimated by a replay of the job without the fault",
                  least == most ? "" : fmt::format(", and lies between {} and {}", least, most)));
  if (cost.share_alone < finding.cost_share * 3 / 4)
    wording.evidence.push_back(
        fmt::format("Mending it alone would gain {}, as another fault holds the job up too.",
                    percent_text(cost.share_alone)));
}

void add_hardware(const Hardware& hardware, Wording& wording) {
  std::vector<std::string> parts;
  if (hardware.gpu) parts.push_back(gpu_text(*hardware.gpu));
  if (!hardware.nic.empty()) parts.push_back("port " + hardware.nic);
  if (!hardware.node.empty()) parts.push_back("node " + hardware.node);
  if (!parts.empty()) wording.evidence.push_back(fmt::format("Its hardware: {}.", joined(parts, ", ")));
}

}  // namespace

Wording wording_of(const Finding& finding) {
  Wording wording =
      std::visit([&](const auto& details) { return wording_of(finding, details); }, finding.details);
  add_hardware(finding.hardware, wording);
  if (!finding.is_fatal()) add_cost(finding, wording);
  return wording;
}

std::string rank_text(const NamedRank& rank) {
  if (!rank.has_file || rank.host.empty()) return fmt::format("rank {}", rank.number);
  return fmt::format("rank {} on host {}", rank.number, rank.host);
}

std::string gpu_text(const Gpu& gpu) {
  return fmt::format("GPU {} ({}, at PCI {})", gpu.index, gpu.uuid, gpu.pci);
}

Json gpu_json(const std::optional<Gpu>& gpu) {
  return gpu ? Json{{"uuid", gpu->uuid}, {"index", gpu->index}, {"pci", gpu->pci}} : Json();
}

std::string gpu_timing_text(GpuTimingState reason, const std::vector<int>& ranks) {
  return fmt::format("GPU timing is off on {}, because {}.", list_of("rank", ranks), why_off(reason));
}

std::string host_text(const Finding& finding) {
  if (const auto* late = finding.as<LateRank>(); !finding.rank.has_file)
    return fmt::format("the {} of {}", late && late->are_all_late ? "group" : "NVLink domain",
                       list_of("rank", finding.suspects));
  return fmt::format("host {} ({})", finding.rank.host, list_of("rank", finding.suspects));
}

std::string suspects_text(const Finding& finding) {
  return finding.suspects.size() > 1 ? host_text(finding) : rank_text(finding.rank);
}

std::string who_text(const ListedEpisode& episode) {
  const Finding* finding = episode.finding;
  if (!finding) return "unknown";
  if (finding->suspects.empty()) return "no one rank";
  if (const auto* link = finding->as<SlowLink>(); link && !link->shared_switch.empty())
    return "switch " + link->shared_switch;
  return finding->suspects.size() > 1 && (!finding->rank.has_file || finding->as<SlowLink>())
             ? list_of("rank", finding->suspects)
             : suspects_text(*finding);
}

std::string list_of_hosts(std::vector<std::string> hosts) {
  constexpr std::size_t kShown = 8;
  const std::size_t all = hosts.size();
  hosts.resize(std::min(all, kShown));
  return fmt::format("host{} {}{}", all > 1 ? "s" : "", joined(hosts, ", "),
                     all > kShown ? fmt::format(" and {} more", all - kShown) : "");
}

std::string moment_text(Nanos unix_ns) { return fmt::format("{:.8}", time_text(unix_ns)); }

std::string cost_text(const Finding& finding) {
  constexpr double kLeastShare = 0.01;
  if (finding.cost_share >= kLeastShare) return percent_text(finding.cost_share) + " of the run";
  return fmt::format("{} in {}", span_text(finding.cost_ns),
                     span_text(static_cast<double>(finding.period.length())));
}

void add_episode(const Finding& finding, std::string_view state, Wording& wording) {
  const double cost_share = finding.cost.episode_share;
  constexpr double kNotableRatio = 1.25;
  if (cost_share > kNotableRatio * finding.cost_share)
    wording.evidence.push_back(fmt::format("It is {} from {} to {}, and costs {} of that time.", state,
                                           moment_text(finding.period.start), moment_text(finding.period.end),
                                           percent_text(cost_share)));
}

std::string all_clear_text(std::span<const JobReport> jobs) {
  constexpr Nanos kHalfADay = 12 * 3600 * kSecond;
  double least_cost = 0;
  for (const JobReport& job : jobs) least_cost = std::max(least_cost, job.verdict.least_cost);
  std::string text = fmt::format(
      "No finding: no late rank, slow link, hang or mismatch. A late rank that cost {} of the run would have "
      "shown.",
      percent_text(least_cost));
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    const Coverage& coverage = jobs[job].coverage;
    const auto text_of_time = coverage.period.length() < kHalfADay ? moment_text : date_and_time_text;
    text += fmt::format(
        " {} covers {} from {} to {}{}.", jobs.size() > 1 ? fmt::format("Of job {}, that", job + 1) : "That",
        list_of("rank", coverage.ranks), text_of_time(coverage.period.start),
        text_of_time(coverage.period.end),
        coverage.unrecorded.empty() ? ""
                                    : fmt::format(", but for {} between its traces",
                                                  span_text(time_within(coverage.unrecorded, kAlways))));
  }
  return text;
}

std::string label_of(std::size_t job, const Report& report) {
  if (report.jobs.size() == 1) return "";
  const std::optional<Attempt>& attempt = report.jobs[job].attempt;
  if (!attempt) return fmt::format("Job {}: ", job + 1);
  return static_cast<std::size_t>(attempt->number) == job + 1
             ? fmt::format("Attempt {}: ", attempt->number)
             : fmt::format("Job {}, attempt {}: ", job + 1, attempt->number);
}

std::string restarts_text(const Report& report) {
  const auto is_restart = [](const JobReport& job) { return job.attempt && job.attempt->number > 1; };
  return fmt::format("{} cost {}, besides the work since the last checkpoint.",
                     count_of(std::ranges::count_if(report.jobs, is_restart), "restart"),
                     span_text(static_cast<double>(report.time_in_restarts())));
}

std::string comm_text(const NamedComm& comm) {
  if (comm.name.empty()) return "communicator " + hex(comm.hash);
  return fmt::format("communicator {} ({})", hex(comm.hash), comm.name);
}

std::string op_text(const NamedOp& op) {
  if (op.replay == 0) return fmt::format("{} #{}", op.function, op.seq);
  return fmt::format("{} #{}.{}", op.function, op.seq, op.replay);
}

std::string size_text(const OperationRow& row) {
  return bytes_text(row.bytes) + (row.size_is_class ? "+" : "");
}

std::string sources_text(const OperationRow& row) {
  std::vector<std::string> sources;
  for (const Source source : row.sources) sources.emplace_back(text_of(source));
  if (sources.empty()) sources.emplace_back(text_of(Source::kEnqueueOnly));
  return joined(sources, ",");
}

}  // namespace ringside::analysis
