// The switches above each host, from Slurm's topology or from Kubernetes' node labels.
#pragma once

#include "analysis/job/job.h"

namespace ringside::cli {

class Topology {
 public:
  // With no path, it reads Slurm's topology.conf if this host has one. Throws std::runtime_error for a file
  // that was named.
  explicit Topology(const std::string& path);

  void place(std::deque<analysis::Job>& jobs) const;

 private:
  void read(const std::string& path);
  void read_slurm(std::string text);
  void read_node_labels(const std::string& json);
  void place(analysis::Job& job) const;

  std::map<std::string, std::vector<std::string>>
      switches_;  // from the leaf up, by short host name in lower case
};

}  // namespace ringside::cli
