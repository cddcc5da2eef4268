#include "cli/fleet/slurm.h"

#include <stdexcept>

#include "cli/fleet/hosts.h"
#include "cli/io/command.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

struct SlurmRun {
  std::string name, id, hosts;
};

// Of the job with that number, or of its array or its parts.
std::vector<SlurmRun> slurm_runs_of(const std::string& number) {
  // squeue forgets a job soon after its end, and has only the last run of one that was requeued.
  const std::vector<std::vector<std::string>> commands{
      {"squeue", "--noheader", "--states=all", "--array", "--format=%i|%A|%N", "--jobs=" + number},
      {"sacct", "--noheader", "--allocations", "--duplicates", "--parsable2",
       "--format=JobID,JobIDRaw,NodeList", "--jobs=" + number}};
  std::vector<SlurmRun> runs;
  for (const std::vector<std::string>& command : commands) {
    try {
      const std::string output = output_of(command, 10 * kSecond, 16 << 20);
      for (std::string_view lines = output; !lines.empty();) {
        std::string_view line = trimmed(take_until("\n", lines));
        const std::string name(take_until("|", line)), id(take_until("|", line));
        if (!line.empty() && line != "None assigned") runs.push_back({name, id, std::string(line)});
      }
    } catch (const std::runtime_error&) {
      continue;  // many sites have no accounting
    }
  }
  return runs;
}

}  // namespace

std::optional<SlurmJob> slurm_job(const std::string& name) {
  const std::string number = name.substr(0, name.find_first_of("_+"));
  if (number.empty() || name.find_first_not_of("0123456789_+") != std::string::npos) return std::nullopt;
  const std::vector<SlurmRun> runs = slurm_runs_of(number);
  const auto own =
      std::ranges::find_if(runs, [&](const SlurmRun& run) { return run.name == name || run.id == name; });
  if (own == runs.end()) return std::nullopt;
  SlurmJob job{{own->id}, {}};
  const std::size_t plus = own->name.find('+');
  if (plus != std::string::npos) job.ids.push_back(own->name.substr(0, plus));
  std::string hosts;
  for (const SlurmRun& run : runs)
    if (run.id == own->id || plus != std::string::npos) hosts += run.hosts + ",";
  job.hosts = hosts_in(hosts);
  return job;
}

}  // namespace ringside::cli
