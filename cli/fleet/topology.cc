#include "cli/fleet/topology.h"

#include <filesystem>

#include "analysis/ledger/ranking.h"
#include "analysis/read/json_values.h"
#include "cli/fleet/hosts.h"
#include "cli/io/output.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLargestTopology = 512 << 20, kMostTiers = 8, kMostNamesInTopology = 1 << 21;

std::string topology_key(const std::string& host) { return lower_case(analysis::short_host_name(host)); }

std::string text_of_topology(const std::string& path) {
  const analysis::GzipFile file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) throw_error(errno, "cannot read it");
  std::string text;
  std::array<char, 1 << 16> buffer{};
  for (int bytes = 0; (bytes = gzread(file.get(), buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), bytes);
    if (text.size() > kLargestTopology) throw std::runtime_error("it is larger than 512 MiB");
    if (std::memchr(buffer.data(), 0, bytes)) throw std::runtime_error("it is not text in UTF-8");
  }
  if (int error = Z_OK; gzerror(file.get(), &error), error != Z_OK)
    throw std::runtime_error("it cannot be read to its end");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

// By their keys, in lower case.
std::map<std::string, std::string> settings_in(std::string_view line) {
  std::map<std::string, std::string> settings;
  while (!(line = trimmed(line)).empty()) {
    const std::string key = lower_case(trimmed(take_until("=", line)));
    line = trimmed(line);
    std::string& value = settings[key] = take_until(" \t", line);
    std::erase(value, '"');
  }
  return settings;
}

}  // namespace

Topology::Topology(const std::string& path) {
  namespace fs = std::filesystem;
  if (!path.empty()) {
    read(path);
    if (switches_.empty())
      throw std::runtime_error(
          path +
          " puts no host under a single switch. It must be Slurm's topology.conf with SwitchName "
          "lines, or what `scontrol show topology` or `kubectl get nodes -o json` prints");
    return;
  }
  const char* config = std::getenv("SLURM_CONF");
  for (const fs::path& folder :
       {fs::path(config ? config : "/etc/slurm/slurm.conf").parent_path(), fs::path("/run/slurm/conf")}) {
    if (std::error_code ignored; !fs::exists(folder / "topology.conf", ignored)) continue;
    try {
      read(folder / "topology.conf");
    } catch (const std::runtime_error& error) {
      complain(std::string("no switch will be named: ") + error.what());
    }
    return;
  }
}

void Topology::read(const std::string& path) try {
  std::string text = text_of_topology(path);
  trimmed(text).starts_with('{') ? read_node_labels(text) : read_slurm(std::move(text));
} catch (const std::runtime_error& error) {
  throw std::runtime_error(path + ": " + error.what());
}

// Where there are several ways up, as with rails or many spines, it is not known which a message took.
void Topology::read_slurm(std::string text) {
  std::erase(text, '\r');
  for (std::size_t at = 0; (at = text.find("\\\n", at)) != std::string::npos;) text.replace(at, 2, "  ");
  std::map<std::string, std::set<std::string>> leaves, parents;
  std::size_t names = 0;
  for (std::string_view lines = text; !lines.empty();) {
    std::string_view line = take_until("\n", lines);
    std::map<std::string, std::string> settings = settings_in(take_until("#", line));
    const std::string& name = settings["switchname"];
    if (name.empty()) continue;
    // `scontrol` also lists the nodes of a higher switch.
    const bool is_leaf = settings["switches"].empty();
    for (const std::string& below : hosts_in(settings[is_leaf ? "nodes" : "switches"])) {
      (is_leaf ? leaves[topology_key(below)] : parents[lower_case(below)]).insert(name);
      if (++names > kMostNamesInTopology) throw std::runtime_error("it names over two million hosts");
    }
  }
  for (const auto& [host, own] : leaves)
    for (const std::set<std::string>* above = &own; above->size() == 1 && switches_[host].size() < kMostTiers;
         above = &parents[lower_case(*above->begin())])
      switches_[host].push_back(*above->begin());
}

void Topology::read_node_labels(const std::string& json) {
  simdjson::dom::parser parser;
  simdjson::dom::array nodes;
  if (parser.parse(json)["items"].get(nodes))
    throw std::runtime_error("it is not all of what `kubectl get nodes -o json` prints");
  // Those of NVIDIA's topograph, and of its earlier releases.
  std::vector<std::string> keys;
  for (std::size_t tier = 0; tier < kMostTiers; ++tier)
    keys.push_back("fabric.topograph.run/tier-" + std::to_string(tier));
  for (const char* tier : {"leaf", "block", "spine", "core", "datacenter"})
    keys.push_back(std::string("network.topology.nvidia.com/") + tier);
  for (const analysis::Element node : nodes) {
    std::string_view name;
    analysis::Object labels;
    if (node["metadata"]["name"].get(name) || node["metadata"]["labels"].get(labels)) continue;
    for (const std::string& key : keys)
      if (const std::string_view above = analysis::string_of(analysis::member_of(labels, key));
          !above.empty())
        switches_[topology_key(std::string(name))].emplace_back(above);
  }
}

void Topology::place(analysis::Job& job) const {
  for (analysis::Process& process : job.processes) {
    const std::string node = node_of(process);
    const auto found = switches_.find(topology_key(node.empty() ? process.identity().host : node));
    if (found != switches_.end()) process.switches = found->second;
  }
  if (job.from_maps) place(*job.from_maps);
}

void Topology::place(std::deque<analysis::Job>& jobs) const {
  for (analysis::Job& job : jobs) place(job);
}

}  // namespace ringside::cli
