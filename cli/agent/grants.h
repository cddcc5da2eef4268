// Makes BPF maps for jobs that may not, and hands them over on a socket that anyone can use.
#pragma once

#include <map>
#include <set>

#include "cli/agent/options.h"
#include "common/base/local_socket.h"
#include "common/base/settings.h"
#include "common/control/grant.h"

namespace ringside::cli {

class Grants {
 public:
  // Throws std::runtime_error if it can make no maps, or cannot listen.
  Grants(const Settings& settings, const AgentOptions& options);
  Grants(const Grants&) = delete;
  Grants& operator=(const Grants&) = delete;
  ~Grants();

  // Answers requests until then, or until a signal. No caller can hold it up.
  void serve_until(Nanos time);
  void remove_old_maps();

  std::uint64_t granted = 0, refused = 0;

 private:
  struct Caller {
    LocalSocket socket;
    ucred peer;
    Nanos deadline;
  };

  void admit();
  void answer(const Caller& caller);
  Descriptor map_for(const ucred& peer, const MapRequest& request);
  std::map<uid_t, std::size_t> count_maps();
  void check_limits(uid_t user);
  void remove_oldest_dead_maps();

  std::string bpf_dir_, socket_path_;
  std::size_t maps_per_user_, max_maps_;
  LocalSocket listener_;
  std::vector<Caller> callers_;
  // A map that is no longer pinned still takes memory for as long as a job holds it.
  std::map<uid_t, std::set<std::uint32_t>> ids_by_user_;
  std::set<uid_t> told_of_;
  bool user_is_full_ = false, host_is_full_ = false;
};

}  // namespace ringside::cli
