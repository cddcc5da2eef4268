// Reliable, unconnected libfabric endpoints that never leave this host. Any failure ends the process.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

inline void require(bool holds, int line = __builtin_LINE()) {
  if (holds) return;
  std::fprintf(stderr, "the check on line %d failed\n", line);
  std::_Exit(1);
}

inline void succeed(ssize_t result, int line = __builtin_LINE()) {
  if (result != 0) std::fprintf(stderr, "libfabric: %s\n", fi_strerror(static_cast<int>(-result)));
  require(result == 0, line);
}

using Address = std::array<char, 96>;

struct Loopback {
  // `nic` describes a NIC that the provider has not.
  Loopback(const char* provider, std::uint64_t capabilities, fi_threading threading = FI_THREAD_SAFE,
           fid_nic* nic = nullptr) {
    fi_info* hints = fi_allocinfo();
    hints->caps = capabilities;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = strdup(provider);
    hints->domain_attr->threading = threading;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    const bool by_network = std::string_view(provider) != "shm";
    succeed(fi_getinfo(FI_VERSION(1, 14), by_network ? "127.0.0.1" : nullptr, nullptr,
                       by_network ? FI_SOURCE : 0, hints, &info));
    fi_freeinfo(hints);
    succeed(fi_fabric(info->fabric_attr, &fabric, nullptr));
    fi_info described = *info;
    if (nic) described.nic = nic;
    succeed(fi_domain(fabric, &described, &domain, nullptr));
    fi_av_attr table{.type = FI_AV_TABLE, .rx_ctx_bits = capabilities & FI_NAMED_RX_CTX ? 2 : 0};
    succeed(fi_av_open(domain, &table, &addresses, nullptr));
  }
  Loopback(const Loopback&) = delete;
  Loopback& operator=(const Loopback&) = delete;
  ~Loopback() {
    for (fid* object : {&addresses->fid, &domain->fid, &fabric->fid}) succeed(fi_close(object));
    fi_freeinfo(info);
  }

  fid_cq* open_queue(fi_cq_format format, bool can_wait = false) const {
    fi_cq_attr attributes{.format = format, .wait_obj = can_wait ? FI_WAIT_UNSPEC : FI_WAIT_NONE};
    fid_cq* queue = nullptr;
    succeed(fi_cq_open(domain, &attributes, &queue, nullptr));
    return queue;
  }

  fid_ep* open_endpoint(fid_cq* queue, std::uint64_t transmit_flags = 0,
                        fid_ep* shared_receiver = nullptr) const {
    fid_ep* endpoint = nullptr;
    succeed(fi_endpoint(domain, info, &endpoint, nullptr));
    succeed(fi_ep_bind(endpoint, &addresses->fid, 0));
    succeed(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | transmit_flags));
    succeed(fi_ep_bind(endpoint, &queue->fid, FI_RECV));
    if (shared_receiver) succeed(fi_ep_bind(endpoint, &shared_receiver->fid, 0));
    succeed(fi_enable(endpoint));
    return endpoint;
  }

  static Address address_of(fid_ep* endpoint) {
    Address address{};
    std::size_t size = address.size();
    succeed(fi_getname(&endpoint->fid, address.data(), &size));
    return address;
  }

  fi_addr_t meet(const Address& address) const {
    fi_addr_t peer = 0;
    require(fi_av_insert(addresses, address.data(), 1, &peer, 0, nullptr) == 1);
    return peer;
  }

  fi_info* info = nullptr;
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* addresses = nullptr;
};
