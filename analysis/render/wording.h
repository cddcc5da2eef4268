// The words for findings, doubts and changes, which all the renderers share.
#pragma once

#include <nlohmann/json.hpp>

#include "analysis/report/report.h"
#include "analysis/text/json.h"
#include "analysis/text/phrases.h"

namespace ringside::analysis {

struct Wording {  // NOLINT(bugprone-exception-escape): nlohmann's destructor may allocate
  std::string summary;
  std::vector<std::string> evidence;
  std::string check_next;  // goes on from "Check "
  Json fields;             // those that only this kind has
};
Wording wording_of(const Finding& finding);

// One for each kind of finding, in a file named for it.
Wording wording_of(const Finding& finding, const Mismatch& mismatch);
Wording wording_of(const Finding& finding, const Hang& hang);
Wording wording_of(const Finding& finding, const LateRank& late);
Wording wording_of(const Finding& finding, const SlowLink& link);
Wording wording_of(const Finding& finding, const Imbalance& imbalance);
Wording wording_of(const Finding& finding, const MovingStraggler& moving);
Wording wording_of(const Finding& finding, const Stall& stall);
Wording wording_of(const Finding& finding, const Crash& crash);
Wording wording_of(const Finding& finding, const SlowNetwork& network);

Json because_json(const Finding& finding);
std::vector<std::string> because_lines(const Finding& finding);
// For a finding with no reason: what was checked.
std::string no_reason_text(const Finding& finding);
std::vector<std::string> probe_names(ProbeSet probes);
std::string setting_text(const std::string& value);

// Such as "12% of the run"; or, for a brief episode of a long run, "3.00 s in 30.00 s".
std::string cost_text(const Finding& finding);
// Adds when it was so, unless that is about the whole run.
void add_episode(const Finding& finding, std::string_view state, Wording& wording);

// For a report with no finding and no doubt.
std::string all_clear_text(std::span<const JobReport> jobs);
// Such as "Attempt 2: ", "Job 2: " or nothing.
std::string label_of(std::size_t job, const Report& report);
// Such as "The job was restarted 2 times, which cost 5.00 s ...".
std::string restarts_text(const Report& report);
std::string_view ending_text(JobEnding ending);
// Such as "was killed by SIGKILL". It must be known.
std::string exit_text(const ExitStatus& status);
Json exit_json(const Exit& exit);
Json exception_json(const PythonException& exception);
std::string transport_text(const Transport& transport);
Json transport_json(const Transport& transport);
Json gpu_json(const std::optional<Gpu>& gpu);
inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
// A few words that stay the same while the finding stands, and hold none of a user's data.
std::string cause_text(const Finding& finding);
// Null unless the suspect of that hang is saving a checkpoint.
const OtherStack* checkpoint_behind(const Finding& finding);

// Starts with "Can't tell".
std::string doubt_text(const Doubt& doubt);

struct ChangeWording {
  std::string_view table, measure;
  std::string name, text;
};
ChangeWording wording_of(const Change& change);

// Such as "rank 3 on host gpu-1".
std::string rank_text(const NamedRank& rank);
// Such as "host gpu-1 (ranks 0-7)", for a finding whose suspects are all there.
std::string host_text(const Finding& finding);
// Such as "GPU 2 (GPU-8f6e..., at PCI 0000:3b:00.0)".
std::string gpu_text(const Gpu& gpu);
std::string gpu_timing_text(GpuTimingState reason, const std::vector<int>& ranks);
// The host, or the rank if it is the only suspect.
std::string suspects_text(const Finding& finding);
// The same, or else that it is unknown.
std::string who_text(const ListedEpisode& episode);
// Such as "hosts a, b and 12 more".
std::string list_of_hosts(std::vector<std::string> hosts);
// Such as "03:10:07", in local time.
std::string moment_text(Nanos unix_ns);
// Such as "communicator 0x12 (tp)".
std::string comm_text(const NamedComm& comm);
// Such as "AllReduce #12".
std::string op_text(const NamedOp& op);
// Such as "1 MiB", or "1 MiB+" for a class of sizes.
std::string size_text(const OperationRow& row);
// Such as "proxy,gpu".
std::string sources_text(const OperationRow& row);
inline std::string_view direction_text(bool sends) { return sends ? "send" : "recv"; }

}  // namespace ringside::analysis
