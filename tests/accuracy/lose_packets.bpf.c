/* For tc on a test's own loopback: drops some of the large IPv4 TCP packets that come from PORTS. */
#include <linux/bpf.h>
#include <linux/pkt_cls.h>
/* These need those. */
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#ifndef PORTS
#define PORTS 0
#endif

enum { SOURCE_PORT_AT = 14 + 20, LARGE = 2000, ONE_IN = 6 };

SEC("tc")
int lose(struct __sk_buff* packet) {
  const __u16 ports[] = {PORTS};
  __u16 port = 0;
  if (packet->len < LARGE || bpf_skb_load_bytes(packet, SOURCE_PORT_AT, &port, sizeof port)) return TC_ACT_OK;
  for (unsigned index = 0; index < sizeof ports / sizeof *ports; ++index)
    if (ports[index] == bpf_ntohs(port) && bpf_get_prandom_u32() % ONE_IN == 0) return TC_ACT_SHOT;
  return TC_ACT_OK;
}
