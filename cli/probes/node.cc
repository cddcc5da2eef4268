// The machine that a process is on, where its own host name is that of a pod or a container.
#include "cli/probes/probe.h"
#include "cli/probes/processes.h"
#include "common/base/process.h"

namespace ringside::cli {
namespace {

class Node final : public Probe {
 public:
  explicit Node(std::string name) : name_(std::move(name)) {}

  void read(Round& round) override {
    if (!round.wants_levels) return;
    const std::string own = link_target("/proc/self/ns/uts");
    for (const Subject& subject : round.subjects) {
      const std::string its = link_target(proc_folder(subject.pid) + "/ns/uts");
      if (!name_.empty() || (!its.empty() && its != own))
        round.add(subject, Measure::kNode, name_.empty() ? host_name() : name_, 0);
    }
  }

 private:
  const std::string name_;
};

}  // namespace

std::unique_ptr<Probe> make_node_probe(const ProbeOptions& options) {
  return std::make_unique<Node>(options.node);
}

}  // namespace ringside::cli
