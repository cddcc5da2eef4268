// What the libfabric hook adds to a post and its completion, as JSON:  fabric-bench HOOK.so --collectives N
// The provider under it does nothing, so that its own cost cannot hide the hook's.
#include <dlfcn.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
#include <ringside/ringside.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>

namespace {

// As in the other benchmark: 64 steps a collective, 8 of them in flight, in bursts of 16 collectives.
constexpr long kStepsPerBurst = 64L * 16, kInFlight = 8;
constexpr auto kGap = std::chrono::microseconds(150 * 16);

std::array<void*, kInFlight> contexts;
std::size_t posted, completed;

fi_ops base{.size = sizeof base,
            .close = [](fid*) { return 0; },
            .bind = [](fid*, fid*, std::uint64_t) { return 0; }};
fi_ops_tagged tagged{
    .size = sizeof tagged,
    .send = [](fid_ep*, const void*, std::size_t, void*, fi_addr_t, std::uint64_t, void* context) {
      contexts[posted++ % kInFlight] = context;
      return ssize_t{0};
    }};
fi_ops_cq queue_ops{
    .size = sizeof queue_ops, .read = [](fid_cq*, void* entry, std::size_t) {
      *static_cast<fi_cq_tagged_entry*>(entry) = {contexts[completed++ % kInFlight], FI_SEND | FI_TAGGED};
      return ssize_t{1};
    }};
fi_ops_domain domain_ops{
    .size = sizeof domain_ops,
    .cq_open =
        [](fid_domain*, fi_cq_attr*, fid_cq** queue, void*) {
          return *queue = new fid_cq{{.ops = &base}, &queue_ops}, 0;
        },
    .endpoint = [](fid_domain*, fi_info*, fid_ep** endpoint,
                   void*) { return *endpoint = new fid_ep{.fid = {.ops = &base}, .tagged = &tagged}, 0; }};
fi_ops_fabric fabric_ops{.size = sizeof fabric_ops,
                         .domain = [](fid_fabric*, fi_info*, fid_domain** domain, void*) {
                           return *domain = new fid_domain{{.ops = &base}, &domain_ops}, 0;
                         }};

double thread_cpu_ns() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

// Each read gives one completion, which is the hook's worst case.
double ns_per_operation(fid_fabric* fabric, long bursts) {
  fi_domain_attr domain_attributes{.name = const_cast<char*>("nic")};
  fi_info info{.domain_attr = &domain_attributes};
  fi_cq_attr queue_attributes{.format = FI_CQ_FORMAT_TAGGED};
  fid_domain* domain = nullptr;
  fid_cq* queue = nullptr;
  fid_ep* endpoint = nullptr;
  fi_domain(fabric, &info, &domain, nullptr);
  fi_cq_open(domain, &queue_attributes, &queue, nullptr);
  fi_endpoint(domain, &info, &endpoint, nullptr);
  fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT);
  double busy = 0;
  for (long burst = 0; burst < bursts; ++burst) {
    std::this_thread::sleep_for(kGap);
    const double before = thread_cpu_ns();
    for (long step = 0; step < kStepsPerBurst; step += kInFlight) {
      std::array<fi_cq_tagged_entry, kInFlight> entries;
      for (auto& entry : entries) fi_tsend(endpoint, nullptr, 512 << 10, nullptr, 0, 0, &entry);
      for (auto& entry : entries) fi_cq_read(queue, &entry, 1);
    }
    busy += thread_cpu_ns() - before;
  }
  return busy / static_cast<double>(bursts * kStepsPerBurst);
}

}  // namespace

int main(int argc, char** argv) {
  void* hook = argc == 4 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (!hook) return std::fputs("usage: fabric-bench HOOK.so --collectives N\n", stderr), 2;
  const long bursts = std::strtol(argv[3], nullptr, 10) / 16;
  fid_fabric bare{{.ops = &base}, &fabric_ops}, *hooked = nullptr;
  const double without = ns_per_operation(&bare, bursts / 4 + 1);
  fi_fabric_attr attributes{.fabric = &bare};
  reinterpret_cast<fi_provider* (*)()>(dlsym(hook, "fi_prov_ini"))()->fabric(&attributes, &hooked, nullptr);
  const double with = ns_per_operation(hooked, bursts);
  ringside_counters counters{.size = sizeof counters};
  reinterpret_cast<decltype(&ringside_counters_read)>(dlsym(hook, "ringside_counters_read"))(&counters);
  std::printf("{\"ns_per_call\": %.2f, \"operations\": %lu, \"dropped\": %lu}\n", with - without,
              counters.fabric_operations, counters.dropped_events);
}
