/* What the BPF programs and the agent share. */
#ifndef RINGSIDE_BPF_TABLES_H
#define RINGSIDE_BPF_TABLES_H

#include <linux/types.h>

struct core_rivals {
  __u32 waiter, taker; /* pids */
};

struct core_taken {
  __u64 time_ns;
  __u32 user;
  char name[20];
};

struct retransmitted {
  __u64 count;
  __u8 peer[16];
  __u64 family;
};

#endif
