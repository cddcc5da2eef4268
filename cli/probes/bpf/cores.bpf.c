/* Which process has the core while a job's thread waits for it? */
#include <linux/bpf.h>

#include "tables.h"
/* These need those. */
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct sched_info {
  unsigned long long run_delay;
};
struct sched_entity {
  __u64 sum_exec_runtime, prev_sum_exec_runtime;
};
typedef struct {
  unsigned int val;
} kuid_t;
struct cred {
  kuid_t uid;
};
struct task_struct {
  int tgid;
  unsigned int policy;
  struct sched_entity se;
  struct sched_info sched_info;
  struct task_struct* group_leader;
  const struct cred* real_cred;
  char comm[16];
};
#pragma clang attribute pop

enum { SCHED_BATCH = 3, LEAST_WAIT_NS = 50000 };

/* A job's thread that is on this core, and the task that it followed. */
struct turn {
  struct core_rivals rivals;
  struct core_taken taker; /* with the length of that task's turn */
  __u64 delay_before;
};

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1024);
  __type(key, __u32);
  __type(value, __u8);
} watched SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct turn);
} turns SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 4096);
  __type(key, struct core_rivals);
  __type(value, struct core_taken);
} taken SEC(".maps");

/* The kernel adds a wait to run_delay only after this tracepoint, so it is known when the turn ends. */
SEC("tp_btf/sched_switch")
int on_switch(__u64* arguments) {
  const struct task_struct *previous = (void*)arguments[1], *next = (void*)arguments[2];
  const __u32 first = 0, waiter = next->tgid;
  struct turn* turn = bpf_map_lookup_elem(&turns, &first);
  if (!turn) return 0;
  if (turn->rivals.waiter) {
    const __u64 wait = previous->sched_info.run_delay - turn->delay_before;
    if (wait < turn->taker.time_ns) turn->taker.time_ns = wait;
    if (turn->taker.time_ns >= LEAST_WAIT_NS) {
      struct core_taken* sum = bpf_map_lookup_elem(&taken, &turn->rivals);
      if (sum) __sync_fetch_and_add(&sum->time_ns, turn->taker.time_ns);
      if (!sum) bpf_map_update_elem(&taken, &turn->rivals, &turn->taker, BPF_NOEXIST);
    }
    turn->rivals.waiter = 0;
  }
  /* Ringside's own threads are meant to wait. */
  if (!waiter || !previous->tgid || next->policy == SCHED_BATCH || !bpf_map_lookup_elem(&watched, &waiter))
    return 0;
  turn->taker.time_ns = previous->se.sum_exec_runtime - previous->se.prev_sum_exec_runtime;
  if (turn->taker.time_ns < LEAST_WAIT_NS) return 0;
  turn->rivals = (struct core_rivals){waiter, previous->tgid};
  turn->taker.user = previous->real_cred->uid.val;
  __builtin_memcpy(turn->taker.name, previous->group_leader->comm, sizeof previous->comm);
  turn->delay_before = next->sched_info.run_delay;
  return 0;
}

/* The kernel lets only such programs read its structs. */
char LICENSE[] SEC("license") = "Dual BSD/GPL";
