// TCP retransmits on a job's own sockets, for each peer.
#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "cli/probes/bpf/tables.h"
#include "cli/probes/bpf_program.h"
#include "cli/probes/probe.h"
#include "cli/probes/processes.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMostPeersKept = 8;
// Listing a job's sockets is dear, and other programs' retransmit all the time.
constexpr Nanos kListSocketsEvery = 10 * kSecond;

class Retransmits final : public Probe {
 public:
  Retransmits() : program_(BpfProgram::kRetransmits) {}

  void read(Round& round) override {
    const auto sockets = program_.take_all<std::uint64_t, retransmitted>("sockets");
    const auto is_unknown = [this](const auto& socket) { return !owners_.contains(socket.first); };
    if (std::ranges::any_of(sockets, is_unknown) && (round.end >= next_listing_ || round.wants_levels)) {
      list_sockets(round.subjects);
      // A job that has just begun is still making its connections.
      next_listing_ = round.end + std::min(round.end - began_, kListSocketsEvery);
    }
    std::map<pid_t, std::map<std::string, std::uint64_t>> counts;
    for (const auto& [inode, socket] : sockets) {
      std::array<char, INET6_ADDRSTRLEN> peer{};
      if (const auto owner = owners_.find(inode);
          owner != owners_.end() &&
          inet_ntop(static_cast<int>(socket.family), socket.peer, peer.data(), peer.size()))
        counts[owner->second][peer.data()] += socket.count;
    }
    for (const Subject& subject : round.subjects) {
      std::multimap<std::uint64_t, std::string, std::greater<>> worst;
      for (const auto& [peer, count] : counts[subject.pid]) worst.emplace(count, peer);
      while (worst.size() > kMostPeersKept) worst.erase(std::prev(worst.end()));
      for (const auto& [count, peer] : worst) round.add(subject, Measure::kRetransmits, peer, count);
      if (round.wants_levels)
        round.add(subject, Measure::kProbed, std::string(text_of(ProbeKind::kRetransmits)), 0);
    }
  }

 private:
  void list_sockets(const std::vector<Subject>& subjects) {
    owners_.clear();
    for (const Subject& subject : subjects)
      for (const std::uint64_t inode : socket_inodes_of(subject.pid)) owners_[inode] = subject.pid;
  }

  BpfProgram program_;
  std::map<std::uint64_t, pid_t> owners_;  // by inode
  Nanos began_ = unix_now(), next_listing_ = 0;
};

}  // namespace

std::unique_ptr<Probe> make_retransmits_probe(const ProbeOptions& /*options*/) {
  return std::make_unique<Retransmits>();
}

}  // namespace ringside::cli
