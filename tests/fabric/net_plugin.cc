// An NCCL network plugin (its ABI v8) over libfabric's tcp provider, for tests. As aws-ofi-nccl's simpler
// protocol does, it makes a tagged send or receive of each request, and tells the profiler nothing.
#include <mutex>

#include "loopback.h"

namespace fabric_net {

struct Rendezvous {
  Address address;
  std::uint64_t tag;
};
static_assert(sizeof(Rendezvous) <= 128, "NCCL's room for a handle");

struct Connection {
  fi_addr_t peer;
  std::uint64_t tag;
};

struct Request {
  bool done;
  int bytes;
};

struct Properties {
  const char *name, *pci_path;
  std::uint64_t guid;
  int memory_kinds, registrations_are_global, megabits, port;
  float latency;
  int most_connections, most_grouped_receives, offload_type, offload_version;
};

// It lasts as long as the process, with one endpoint for all connections. Every call takes its lock, as
// ThreadSanitizer cannot see NCCL's own.
struct Network {
  Loopback loopback{"tcp", FI_TAGGED};
  fid_cq* queue = loopback.open_queue(FI_CQ_FORMAT_TAGGED);
  fid_ep* endpoint = loopback.open_endpoint(queue);
  std::mutex mutex;
  std::uint64_t last_tag = 0;

  void progress() const {
    fi_cq_tagged_entry entry{};
    for (ssize_t count = 0; (count = fi_cq_read(queue, &entry, 1)) != -FI_EAGAIN;) {
      require(count == 1);
      auto& request = *static_cast<Request*>(entry.op_context);
      request = {true, entry.flags & FI_RECV ? static_cast<int>(entry.len) : request.bytes};
    }
  }
} * network;

template <typename Post>
int start_request(int bytes, void** result, Post post) {
  const std::lock_guard lock(network->mutex);
  auto* request = new Request{false, bytes};
  const ssize_t status = post(request);
  *result = status == 0 ? request : nullptr;
  if (status == 0) return 0;
  require(status == -FI_EAGAIN);
  delete request;
  network->progress();
  return 0;
}

int close_connection(Connection* connection) {
  const std::lock_guard lock(network->mutex);
  return delete connection, 0;
}

struct NetPlugin {
  const char* name = "fabric";
  int (*init)(void*) = [](void*) { return network = network ? network : new Network, 0; };
  int (*devices)(int*) = [](int* count) { return *count = 1, 0; };
  int (*properties)(int, Properties*) = [](int, Properties* properties) {
    *properties = {.name = "lo",
                   .memory_kinds = 1,
                   .megabits = 10000,
                   .most_connections = 1024,
                   .most_grouped_receives = 1};
    return 0;
  };
  int (*listen)(int, void*, Connection**) = [](int, void* handle, Connection** listener) {
    const std::lock_guard lock(network->mutex);
    const Rendezvous rendezvous{Loopback::address_of(network->endpoint), ++network->last_tag};
    std::memcpy(handle, &rendezvous, sizeof rendezvous);
    return *listener = new Connection{FI_ADDR_UNSPEC, rendezvous.tag}, 0;
  };
  int (*connect)(int, void*, Connection**, void**) = [](int, void* handle, Connection** sender, void**) {
    const std::lock_guard lock(network->mutex);
    Rendezvous rendezvous{};
    std::memcpy(&rendezvous, handle, sizeof rendezvous);
    return *sender = new Connection{network->loopback.meet(rendezvous.address), rendezvous.tag}, 0;
  };
  int (*accept)(Connection*, Connection**, void**) = [](Connection* listener, Connection** receiver, void**) {
    const std::lock_guard lock(network->mutex);
    return *receiver = new Connection(*listener), 0;
  };
  int (*register_memory)(void*, void*, std::size_t, int, void**) =
      [](void*, void*, std::size_t, int, void** handle) { return *handle = nullptr, 0; };
  void* register_dma_buffer = nullptr;
  int (*unregister_memory)(void*, void*) = [](void*, void*) { return 0; };
  int (*send)(Connection*, void*, int, int, void*, void**) = [](Connection* to, void* data, int bytes, int,
                                                                void*, void** result) {
    return start_request(bytes, result, [&](Request* request) {
      return fi_tsend(network->endpoint, data, bytes, nullptr, to->peer, to->tag, request);
    });
  };
  int (*receive)(Connection*, int, void**, int*, int*, void**,
                 void**) = [](Connection* from, int, void** data, int* bytes, int*, void**, void** result) {
    return start_request(0, result, [&](Request* request) {
      return fi_trecv(network->endpoint, *data, *bytes, nullptr, from->peer, from->tag, 0, request);
    });
  };
  void* flush = nullptr;
  int (*test)(Request*, int*, int*) = [](Request* request, int* done, int* bytes) {
    const std::lock_guard lock(network->mutex);
    network->progress();
    *done = request->done;
    if (*done && bytes) *bytes = request->bytes;
    if (*done) delete request;
    return 0;
  };
  std::array<int (*)(Connection*), 3> close{close_connection, close_connection, close_connection};
  std::array<void*, 2> for_offload{};
};

}  // namespace fabric_net

extern "C" {
[[gnu::visibility(
    "default")]] constinit fabric_net::NetPlugin ncclNetPlugin_v8;  // NOLINT(readability-identifier-naming)
}
