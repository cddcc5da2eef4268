// What the hook keeps beside each libfabric object that the program has opened.
#pragma once

#include <pthread.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "base/relaxed.h"
#include "fabric/patch.h"
#include "model/names.h"

namespace ringside::fabric {

// Each begins with its fi_ops, by which state_of() finds it.
template <typename State>
State& state_of(const fid& object) {
  static_assert(offsetof(State, base) == 0);
  return *reinterpret_cast<State*>(object.ops);
}

struct Fabric {
  Patch<fi_ops> base;
  Patch<fi_ops_fabric> ops;
};

struct Domain {
  Patch<fi_ops> base;
  Patch<fi_ops_domain> ops;
  fid_domain* object = nullptr;
  std::uint32_t id = 0;
  Name nic{};
  std::uint32_t link_mbps = 0;

  // When it enables an endpoint, the tcp provider tells this kind of domain by the address of its table.
  bool known_by_table = false;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  unsigned enabling = 0;
};

struct Queue {
  Patch<fi_ops> base;
  Patch<fi_ops_cq> ops;
  fid_cq* object = nullptr;
  std::uint32_t id = 0;
  const Domain* domain = nullptr;
  std::uint32_t entry_bytes = 0;
};

// What an endpoint transmits, or what it receives.
struct Side {
  Queue* queue = nullptr;
  bool selective = false;
  std::uint64_t default_flags = 0;
  Relaxed<std::uint32_t> refusals{};  // FI_EAGAIN, since the last post that it took
};

struct Endpoint {
  Patch<fi_ops> base;
  Patch<fi_ops_ep> ops;
  Patch<fi_ops_msg> msg;
  Patch<fi_ops_rma> rma;
  Patch<fi_ops_tagged> tagged;
  fid_ep* object = nullptr;
  Domain* domain = nullptr;
  std::uint32_t id = 0;
  bool is_shared_receiver = false;  // its receives complete on other endpoints' queues
  Side transmit, receive;
};

// For a provider that calls libfabric itself, as layered ones do, or its own tables: only the outermost
// call is the program's.
class Nesting {
 public:
  Nesting() : depth_(depth_of_thread) { ++depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

  bool is_outermost() const { return depth_ == 1; }

 private:
  static inline thread_local unsigned depth_of_thread = 0;
  unsigned& depth_;
};

// These apply the patches of the calls that move data.
void hook_posts(Endpoint& endpoint);
void hook_completions(Queue& queue);

}  // namespace ringside::fabric
