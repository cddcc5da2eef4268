/* Which TCP sockets retransmit, and to whom? They go by their inodes, which /proc ties to processes. */
#include <linux/bpf.h>

#include "tables.h"
/* These need those. */
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct inode {
  unsigned long i_ino;
};
struct file {
  struct inode* f_inode;
};
struct socket {
  struct file* file;
};
struct in6_addr {
  __u8 bytes[16];
};
struct sock_common {
  __u32 skc_daddr;
  unsigned short skc_family;
  struct in6_addr skc_v6_daddr;
};
struct sock {
  struct sock_common __sk_common;
  struct socket* sk_socket;
};
#pragma clang attribute pop

enum { AF_INET6 = 10 };

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 8192);
  __type(key, __u64);
  __type(value, struct retransmitted);
} sockets SEC(".maps");

SEC("tp_btf/tcp_retransmit_skb")
int on_retransmit(__u64* arguments) {
  const struct sock* sock = (void*)arguments[0];
  const __u64 inode = BPF_CORE_READ(sock, sk_socket, file, f_inode, i_ino);
  if (!inode) return 0;
  struct retransmitted* known = bpf_map_lookup_elem(&sockets, &inode);
  if (known) {
    __sync_fetch_and_add(&known->count, 1);
    return 0;
  }
  struct retransmitted first = {.count = 1, .family = sock->__sk_common.skc_family};
  if (first.family != AF_INET6) {
    bpf_core_read(first.peer, sizeof(__u32), &sock->__sk_common.skc_daddr);
  } else if (bpf_core_field_exists(sock->__sk_common.skc_v6_daddr)) {
    bpf_core_read(first.peer, sizeof first.peer, &sock->__sk_common.skc_v6_daddr);
  }
  bpf_map_update_elem(&sockets, &inode, &first, BPF_NOEXIST);
  return 0;
}

/* The kernel lets only such programs read its structs. */
char LICENSE[] SEC("license") = "Dual BSD/GPL";
