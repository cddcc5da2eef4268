// What the hook keeps beside each libfabric object that the program has opened.
#pragma once

#include <pthread.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <utility>

#include "plugin/capture/current.h"
#include "plugin/fabric/patch.h"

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

// A provider may call its own tables, or those of one below it. Only the outermost call is the program's.
class DataCall {
 public:
  DataCall() : capture(current_capture()), thread(capture ? current_thread(*capture) : nullptr) {
    if (thread && std::exchange(thread->in_fabric_call, true)) thread = nullptr;
  }
  DataCall(const DataCall&) = delete;
  DataCall& operator=(const DataCall&) = delete;
  ~DataCall() {
    if (thread) thread->in_fabric_call = false;
  }

  Capture* const capture;
  ThreadState* thread;  // null unless this call is to be recorded
};

// These apply the patches of the calls that move data.
void hook_posts(Endpoint& endpoint);
void hook_completions(Queue& queue);

}  // namespace ringside::fabric
