// Follows the opening, binding and closing of libfabric's objects. A failure here leaves one unwatched.
#include "plugin/fabric/provider.h"

#include <rdma/providers/fi_prov.h>

#include <atomic>
#include <new>

#include "plugin/base/interned_names.h"
#include "plugin/base/log.h"
#include "plugin/capture/recorder.h"
#include "plugin/fabric/objects.h"

namespace ringside::fabric {
namespace {

std::atomic<void (*)() noexcept> start_ringside;
std::atomic<std::uint32_t> last_object_id, last_endpoint_id;

// What a provider opens for itself is not watched. This works before Ringside has started.
class Nesting {
 public:
  Nesting() { ++depth; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth; }

  bool is_outermost() const { return depth == 1 && (!call_.capture || call_.thread); }

 private:
  static inline thread_local unsigned depth = 0;
  DataCall call_;
};

void hook(Fabric& state, fid_fabric& object);
void hook(Domain& state, fid_domain& object);
void hook(Queue& state, fid_cq& object);
void hook(Endpoint& state, fid_ep& object);

template <typename State, typename Object>
void unhook(State& state, Object& object) {
  state.base.undo(object.fid.ops);
  state.ops.undo(object.ops);
  if constexpr (std::is_same_v<State, Endpoint>) {
    state.msg.undo(object.msg);
    state.rma.undo(object.rma);
    state.tagged.undo(object.tagged);
  }
}

// Some providers tell what to free by which tables an object has, so it is closed with its own.
template <typename State, typename Object>
int close_object(fid* closed) {
  const Nesting nesting;
  auto& state = state_of<State>(*closed);
  auto& object = *reinterpret_cast<Object*>(closed);
  unhook(state, object);
  const int result = state.base.theirs().close(closed);
  if (result != 0) return hook(state, object), result;
  if constexpr (std::is_same_v<State, Endpoint>) {
    Capture* capture = current_capture();
    if (ThreadState* thread = capture ? current_thread(*capture) : nullptr)
      Recorder(*capture, *thread).close_fabric_endpoint(state.id);
  }
  delete &state;
  return 0;
}

template <typename State, typename Object>
bool hook_close(State& state, Object& object) {
  state.base.apply(object.fid.ops, offsetof(fi_ops, tostr),
                   [](fi_ops& ops) { replace(ops.close, close_object<State, Object>); });
  return state.base.is_at(object.fid.ops);
}

template <typename State, typename Object>
void watch(Object& object, const State& first) {
  auto* state = new (std::nothrow) State(first);
  if (state) hook(*state, object);
  if (state && state->base.is_at(object.fid.ops)) return;
  delete state;
  warn("a libfabric object cannot be hooked, so its work is not recorded.");
}

void watch_endpoint(fid_ep& object, Domain& domain, const fi_tx_attr* transmit, const fi_rx_attr* receive,
                    bool is_shared_receiver) {
  start_ringside.load()();
  watch(object, Endpoint{.object = &object,
                         .domain = &domain,
                         .id = ++last_endpoint_id,
                         .is_shared_receiver = is_shared_receiver,
                         .transmit = {.default_flags = transmit ? transmit->op_flags : 0},
                         .receive = {.default_flags = receive ? receive->op_flags : 0}});
}

template <auto Entry, typename... Rest>
int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** opened, Rest... rest) {
  const Nesting nesting;
  auto& state = state_of<Domain>(domain->fid);
  const int result = (state.ops.theirs().*Entry)(domain, info, opened, rest...);
  if (result == 0 && nesting.is_outermost() && info)
    watch_endpoint(**opened, state, info->tx_attr, info->rx_attr, false);
  return result;
}

int open_shared_receiver(fid_domain* domain, fi_rx_attr* attributes, fid_ep** opened, void* context) {
  const Nesting nesting;
  auto& state = state_of<Domain>(domain->fid);
  const int result = state.ops.theirs().srx_ctx(domain, attributes, opened, context);
  if (result == 0 && nesting.is_outermost()) watch_endpoint(**opened, state, nullptr, attributes, true);
  return result;
}

// One of a scalable endpoint's contexts, which is an endpoint itself.
template <auto Entry, typename Attributes>
int open_context(fid_ep* scalable, int index, Attributes* attributes, fid_ep** opened, void* context) {
  const Nesting nesting;
  auto& state = state_of<Endpoint>(scalable->fid);
  const int result = (state.ops.theirs().*Entry)(scalable, index, attributes, opened, context);
  if (result != 0 || !nesting.is_outermost() || (*opened)->fid.ops->close == scalable->fid.ops->close)
    return result;
  const fi_tx_attr transmit{.op_flags = attributes ? attributes->op_flags : state.transmit.default_flags};
  const fi_rx_attr receive{.op_flags = attributes ? attributes->op_flags : state.receive.default_flags};
  watch_endpoint(**opened, *state.domain, &transmit, &receive, false);
  return 0;
}

// Given no format, a provider takes the smallest, or writes its choice into the attributes.
std::uint32_t entry_bytes_of(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_MSG: return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA: return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED: return sizeof(fi_cq_tagged_entry);
    default: return sizeof(fi_cq_entry);
  }
}

int open_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** opened, void* context) {
  const Nesting nesting;
  auto& state = state_of<Domain>(domain->fid);
  const int result = state.ops.theirs().cq_open(domain, attributes, opened, context);
  if (result == 0 && nesting.is_outermost())
    watch(**opened,
          Queue{.object = *opened,
                .id = ++last_object_id,
                .domain = &state,
                .entry_bytes = entry_bytes_of(attributes ? attributes->format : FI_CQ_FORMAT_UNSPEC)});
  return result;
}

template <auto Entry, typename... Rest>
int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** opened, Rest... rest) {
  const Nesting nesting;
  const int result = (state_of<Fabric>(fabric->fid).ops.theirs().*Entry)(fabric, info, opened, rest...);
  if (result != 0 || !nesting.is_outermost() || !info || !info->domain_attr) return result;
  const fid_nic* nic = info->nic;
  const char* device = nic && nic->device_attr ? nic->device_attr->name : nullptr;
  const char* provider = info->fabric_attr ? info->fabric_attr->prov_name : nullptr;
  watch(**opened, Domain{.object = *opened,
                         .id = ++last_object_id,
                         .nic = intern(device && *device ? device : info->domain_attr->name),
                         .link_mbps = static_cast<std::uint32_t>(
                             nic && nic->link_attr ? nic->link_attr->speed / 1000000 : 0),
                         .known_by_table = info->domain_attr->threading == FI_THREAD_COMPLETION &&
                                           (!provider || std::string_view(provider) == "tcp")});
  return 0;
}

int bind_endpoint(fid* endpoint, fid* bound, std::uint64_t flags) {
  const Nesting nesting;
  auto& state = state_of<Endpoint>(*endpoint);
  const int result = state.base.theirs().bind(endpoint, bound, flags);
  if (result != 0 || !bound || bound->ops->close != close_object<Queue, fid_cq>) return result;
  // A scalable endpoint's context has one side, and need not name it.
  const bool transmits = (flags & FI_TRANSMIT) || endpoint->fclass == FI_CLASS_TX_CTX;
  const bool receives = (flags & FI_RECV) || endpoint->fclass == FI_CLASS_RX_CTX;
  for (Side* side : {transmits ? &state.transmit : nullptr, receives ? &state.receive : nullptr}) {
    if (!side) continue;
    side->queue = &state_of<Queue>(*bound);
    side->selective = flags & FI_SELECTIVE_COMPLETION;
  }
  return 0;
}

void set_default_flags(Endpoint& state, std::uint64_t flags) {
  if (flags & FI_TRANSMIT) state.transmit.default_flags = flags;
  if (flags & FI_RECV) state.receive.default_flags = flags;
}

void count_enabling(Domain& domain, int change) {
  if (!domain.known_by_table) return;
  pthread_mutex_lock(&domain.mutex);
  domain.enabling += change;
  domain.enabling > 0 ? domain.ops.undo(domain.object->ops) : hook(domain, *domain.object);
  pthread_mutex_unlock(&domain.mutex);
}

// Enabling may edit or replace the tables of the endpoint and its queues, and an alias copies them.
int control_endpoint(fid* endpoint, int command, void* argument) {
  const Nesting nesting;
  auto& state = state_of<Endpoint>(*endpoint);
  const auto call = state.base.theirs().control;
  if (command != FI_ENABLE && command != FI_ALIAS) {
    const int result = call(endpoint, command, argument);
    if (result == 0 && command == FI_SETOPSFLAG)
      set_default_flags(state, *static_cast<std::uint64_t*>(argument));
    return result;
  }
  unhook(state, *state.object);
  count_enabling(*state.domain, 1);
  const int result = call(endpoint, command, argument);
  count_enabling(*state.domain, -1);
  hook(state, *state.object);
  for (Queue* queue : {state.transmit.queue, state.receive.queue})
    if (queue) hook(*queue, *queue->object);
  if (result != 0 || command != FI_ALIAS) return result;

  const auto& request = *static_cast<struct fi_alias*>(argument);
  Endpoint alias{.object = reinterpret_cast<fid_ep*>(*request.fid),
                 .domain = state.domain,
                 .id = ++last_endpoint_id,
                 .transmit = {state.transmit.queue, state.transmit.selective, state.transmit.default_flags},
                 .receive = {state.receive.queue, state.receive.selective, state.receive.default_flags}};
  set_default_flags(alias, request.flags);
  watch(*alias.object, alias);
  return 0;
}

void hook(Endpoint& state, fid_ep& object) {
  state.base.apply(object.fid.ops, offsetof(fi_ops, tostr), [](fi_ops& ops) {
    replace(ops.close, close_object<Endpoint, fid_ep>);
    replace(ops.bind, bind_endpoint);
    replace(ops.control, control_endpoint);
  });
  if (!state.base.is_at(object.fid.ops)) return;
  if (object.fid.fclass != FI_CLASS_SEP) return hook_posts(state);
  state.ops.apply(object.ops, offsetof(fi_ops_ep, rx_size_left), [](fi_ops_ep& ops) {
    replace(ops.tx_ctx, open_context<&fi_ops_ep::tx_ctx>);
    replace(ops.rx_ctx, open_context<&fi_ops_ep::rx_ctx>);
  });
}

void hook(Queue& state, fid_cq& object) {
  if (hook_close(state, object)) hook_completions(state);
}

void hook(Domain& state, fid_domain& object) {
  if (!hook_close(state, object)) return;
  state.ops.apply(object.ops, offsetof(fi_ops_domain, query_atomic), [](fi_ops_domain& ops) {
    replace(ops.cq_open, open_queue);
    replace(ops.endpoint, open_endpoint<&fi_ops_domain::endpoint>);
    replace(ops.endpoint2, open_endpoint<&fi_ops_domain::endpoint2>);
    replace(ops.scalable_ep, open_endpoint<&fi_ops_domain::scalable_ep>);
    replace(ops.srx_ctx, open_shared_receiver);
  });
}

void hook(Fabric& state, fid_fabric& object) {
  if (!hook_close(state, object)) return;
  state.ops.apply(object.ops, offsetof(fi_ops_fabric, domain2), [](fi_ops_fabric& ops) {
    replace(ops.domain, open_domain<&fi_ops_fabric::domain>);
    replace(ops.domain2, open_domain<&fi_ops_fabric::domain2>);
  });
}

int open_fabric(fi_fabric_attr* attributes, fid_fabric** opened, void* /*provider*/) {
  const Nesting nesting;
  *opened = attributes->fabric;
  const bool named_twice = (*opened)->fid.ops->close == close_object<Fabric, fid_fabric>;
  if (nesting.is_outermost() && !named_twice) watch(**opened, Fabric{});
  return 0;
}

}  // namespace

fi_provider* hook_provider(void (*start)() noexcept) {
  start_ringside = start;
  // A hook has no getinfo. It names the oldest interface that has all it uses.
  static fi_provider provider{.version = FI_VERSION(1, 0),
                              .fi_version = FI_VERSION(1, 14),
                              .name = "ofi_hook_ringside",
                              .fabric = open_fabric};
  return &provider;
}

}  // namespace ringside::fabric
