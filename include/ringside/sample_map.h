/* The layout of a sample map: the one value of a BPF array, or the contents of a file.
 *
 *   header | process | totals | losses | recorder | names | state | samples |
 *   summaries | environment | digests | ending
 *
 * Version 3 lacks the ending, version 2 the digests too, and version 1 the whole second line.
 *
 * One thread of the job writes it and never relies on what is in it, so a reader cannot disturb the job. The
 * job can write anything, so a reader must check every count and string.
 *
 * Sample n (from 0) is in samples[n % sample_capacity], whose `sequence` is n + 1 once it is whole and 0
 * while it is written. To read: load samples_written, copy the slots below it, then load each
 * `sequence` again; a copy is good if that is still n + 1. Summaries are read as samples are.
 * The `sequence` of the state, and that of the digests, is odd during a write.
 */
#ifndef RINGSIDE_SAMPLE_MAP_H
#define RINGSIDE_SAMPLE_MAP_H

#include <stdint.h>

#define RINGSIDE_MAP_MAGIC 0x45444953474e4952ULL /* "RINGSIDE", little-endian */
#define RINGSIDE_MAP_VERSION 4

#define RINGSIDE_MAP_SAMPLES 16384   /* the most; a file may hold fewer */
#define RINGSIDE_MAP_SUMMARIES 12288 /* the most; go by `capacity` */
#define RINGSIDE_MAP_DIGESTS 1024
#define RINGSIDE_MAP_COMMUNICATORS 256
#define RINGSIDE_MAP_OPEN 256
#define RINGSIDE_MAP_NAMES 128

enum ringside_kind {
  RINGSIDE_KIND_COLL,
  RINGSIDE_KIND_P2P,
  RINGSIDE_KIND_PROXY_OP,
  RINGSIDE_KIND_PROXY_STEP,
  RINGSIDE_KIND_KERNEL,
  RINGSIDE_KIND_FABRIC,
};
#define RINGSIDE_MAP_KINDS 8

enum ringside_duration_source {
  RINGSIDE_SOURCE_ENQUEUE_ONLY, /* no duration is known, and duration_ns is 0 */
  RINGSIDE_SOURCE_PROXY,
  RINGSIDE_SOURCE_GPU,
  RINGSIDE_SOURCE_GPU_POLLED, /* when the host noticed the kernel's start and end */
  RINGSIDE_SOURCE_FABRIC,     /* from a libfabric post until the program read its completion */
};

enum ringside_wait {
  RINGSIDE_WAIT_GPU,
  RINGSIDE_WAIT_CREDIT,
  RINGSIDE_WAIT_WIRE,
  RINGSIDE_WAIT_FLUSH,
  RINGSIDE_WAIT_QUEUE, /* only in waiting_for: behind earlier work */
  RINGSIDE_WAIT_UNKNOWN,
};

enum ringside_flag {
  RINGSIDE_FLAG_SEND = 1 << 0,
  RINGSIDE_FLAG_UNFINISHED = 1 << 1,
  RINGSIDE_FLAG_GRAPH = 1 << 2,          /* a replay of a CUDA graph */
  RINGSIDE_FLAG_API_ONLY = 1 << 3,       /* NCCL reported the call alone; seq counts such calls */
  RINGSIDE_FLAG_COPY_ENGINE = 1 << 4,    /* seq counts the copy engine's synchronisations */
  RINGSIDE_FLAG_SYMMETRIC = 1 << 5,      /* a symmetric-memory kernel */
  RINGSIDE_FLAG_BAD_GPU_STAMPS = 1 << 6, /* the stamps were not believed, and are not used */
  RINGSIDE_FLAG_PARTIAL = 1 << 7,        /* some of its events may be missing */
  RINGSIDE_FLAG_FOREIGN = 1 << 8,        /* run by this process for `rank`, which is another's (PXN) */
  RINGSIDE_FLAG_SIZE_UNKNOWN =
      1 << 9, /* an unknown datatype: bytes holds the element count, or 0 on the fabric */
  RINGSIDE_FLAG_END_UNSEEN = 1 << 10,    /* NCCL reports no end for it, or the report was lost */
  RINGSIDE_FLAG_FAILED = 1 << 11,        /* libfabric gave an error */
  RINGSIDE_FLAG_RETRIED = 1 << 12,       /* libfabric first answered FI_EAGAIN */
  RINGSIDE_FLAG_SHARED_KERNEL = 1 << 14, /* its times are those of a kernel that did more */
};

struct ringside_sample {
  uint64_t sequence;
  int64_t start_unix_ns;
  uint64_t duration_ns;
  uint64_t bytes;
  uint64_t comm; /* NCCL's hash, the same on every rank */
  uint64_t seq;  /* of the collective, send or receive that this is or belongs to */
  /* A step's waits, or their sums over the steps of an operation. */
  uint64_t wait_gpu_ns;
  uint64_t wait_credit_ns;
  uint64_t wait_wire_ns;
  uint64_t wait_flush_ns;
  int64_t data_ready_unix_ns; /* when this rank's GPU first had data to send; 0 if not seen */
  uint32_t weight;            /* one over the chance that this event was kept */
  uint32_t replay;            /* tells apart graph replays that share a seq */
  int32_t rank;
  int32_t ranks; /* 0 if NCCL does not say */
  int32_t peer;  /* a collective's root; -1 if there is none */
  uint32_t step; /* a proxy step's index; a collective's, send's or receive's training step */
  int16_t channel;
  uint16_t flags;
  uint8_t kind;
  uint8_t duration_source;
  uint8_t waiting_for; /* of an unfinished operation */
  uint8_t function;    /* this and the next three are indices into `names` */
  uint8_t datatype;
  uint8_t algorithm;
  uint8_t protocol;
  uint8_t nic; /* on the fabric; this and `call` are indices into `names` */
  uint8_t call;
  uint8_t reserved[1];
  uint16_t endpoint; /* numbers the process's endpoints, modulo 65536 */
};

struct ringside_map_header {
  uint64_t magic;
  uint32_t version;
  uint32_t sample_capacity;
  uint64_t samples_written;
  int64_t heartbeat_unix_ns;
  uint32_t sample_weight;
  uint32_t exited; /* 1 after an orderly exit */
};

struct ringside_process {
  int64_t start_unix_ns; /* when Ringside was loaded */
  uint64_t start_ticks;  /* field 22 of /proc/PID/stat, which tells reused pids apart */
  uint64_t pid_namespace;
  int32_t pid;
  uint32_t uid;
  int32_t rank; /* the launcher's, or -1 */
  int32_t world_size;
  char host[72];
  char job[72];
};

/* Exact, whatever is sampled. Unfinished operations are left out. */
struct ringside_total {
  uint64_t count;
  uint64_t bytes;
  uint64_t duration_ns;
};

struct ringside_losses {
  uint64_t ring_full;      /* events dropped because the collector fell behind */
  uint64_t no_slot;        /* ... because too many operations or threads were open */
  uint64_t no_parent;      /* ... because their proxy operation was not recorded */
  uint64_t trace_overflow; /* left out of a trace only: a slow disk, or the size limit */
  uint64_t stale_handles;  /* calls for events that had already ended; nothing is lost */
  uint64_t bad_gpu_stamps;
};

/* Ringside itself. Releases that knew none of this left it zero. */
struct ringside_recorder {
  uint64_t cpu_ns;       /* of its own threads; time in NCCL's callbacks is not counted */
  uint32_t gpu_plus_one; /* CUDA's number for the process's GPU; 0 if it has several, or that is not known */
  uint8_t paused;        /* totals and samples stand still */
  uint8_t job_is_slurms; /* process.job is SLURM_JOB_ID */
  uint8_t
      core_wait_percent; /* of the last seconds, in which its calling or proxy threads waited for a core */
  uint8_t reserved[1];
};

struct ringside_name {
  char text[40];
};

/* Whether NCCL's GPU stamps time a communicator's operations, or why not. */
enum ringside_gpu_timing {
  RINGSIDE_GPU_TIMING_UNKNOWN,
  RINGSIDE_GPU_TIMING_ON,
  RINGSIDE_GPU_TIMING_OFF_BY_SETTING,
  RINGSIDE_GPU_TIMING_OFF_OLD_NCCL,
  RINGSIDE_GPU_TIMING_OFF_SMALL_SHM,
  RINGSIDE_GPU_TIMING_OFF_GRAPHS,
  RINGSIDE_GPU_TIMING_OFF_CALL_RATE,
  RINGSIDE_GPU_TIMING_OFF_LOST_COUNT,
};

struct ringside_position {
  int64_t unix_ns; /* 0 if there has been no such operation */
  uint64_t seq;
  int32_t peer;
  uint8_t function;
  uint8_t kind;
  uint8_t gpu_timing; /* in last_enqueued, even if there is none: a ringside_gpu_timing */
  uint8_t reserved[1];
};

struct ringside_communicator {
  uint64_t comm;
  int32_t rank;
  int32_t ranks;
  int32_t nodes;
  uint32_t closed;
  struct ringside_position last_enqueued;
  struct ringside_position last_finished;
  char name[56];
};

struct ringside_state {
  uint64_t sequence;
  uint32_t communicator_count; /* these two count all, and may exceed what the arrays hold */
  uint32_t open_count;
  struct ringside_communicator communicators[RINGSIDE_MAP_COMMUNICATORS];
  struct ringside_sample open[RINGSIDE_MAP_OPEN]; /* oldest first */
};

struct ringside_map {
  struct ringside_map_header header;
  struct ringside_process process;
  struct ringside_total totals[RINGSIDE_MAP_KINDS];
  struct ringside_losses losses;
  struct ringside_recorder recorder;
  struct ringside_name names[RINGSIDE_MAP_NAMES];
  struct ringside_state state;
  struct ringside_sample samples[RINGSIDE_MAP_SAMPLES];
};

/* What a summary can be besides an operation. A reader skips a kind that it does not know. */
enum ringside_summary_kind {
  RINGSIDE_SUMMARY_GROUP = 6, /* `step` sends and receives that were launched together, from `task` on */
  RINGSIDE_SUMMARY_TRAINING_STEP = 32,
  RINGSIDE_SUMMARY_GAP,     /* what ended in its time may have no summary */
  RINGSIDE_SUMMARY_READING, /* it is a ringside_reading */
};

struct ringside_summary {
  struct ringside_sample event; /* a proxy step's weight is a power of two, or 0 if it was not drawn */
  uint64_t task;                /* in its process, the collective, send or receive that this is or is of */
  int64_t call_unix_ns;
  /* The next four are of proxy steps; `pid` is also of their operations. */
  uint32_t pause_us;     /* how long a send waited for the GPU after the step before had been posted */
  uint32_t overlap_ns;   /* how much of its wait for the wire the step before was there too */
  int32_t pid;           /* of the process that `task` is in */
  uint8_t shows_arrival; /* it is kept whether or not it is drawn */
  uint8_t is_pending;    /* a task as it stood when nothing moved, which a later summary replaces */
  uint8_t reserved[2];
};

/* What a probe saw. It takes a summary's place, and has its `kind` where that has. */
struct ringside_reading {
  uint64_t sequence;
  int64_t start_unix_ns;
  uint64_t duration_ns;
  uint64_t amount;
  char name[72];
  uint32_t user;
  uint32_t count;
  uint8_t measure; /* docs/formats.md lists them */
  uint8_t padding[3];
  uint8_t kind;
  uint8_t reserved[43];
};

/* Directly after samples[sample_capacity - 1]. */
struct ringside_summaries {
  uint64_t written;
  uint64_t capacity;
  struct ringside_summary records[RINGSIDE_MAP_SUMMARIES];
};

/* Directly after records[capacity - 1]: a line of NAME=VALUE for each version and tuning variable. */
struct ringside_environment {
  char text[4096];
};

/* Steps that took far longer than usual, and than the steps beside them. Times are what they lost. */
struct ringside_delays {
  uint64_t total_ns;
  int64_t longest_end_unix_ns;
  uint32_t longest_us;
  uint32_t count;
};

/* What a process did in some time. docs/samples.md says what a step, a stop and a hold are. */
struct ringside_digest {
  int64_t start_unix_ns;
  uint64_t duration_ns;
  /* Sums over its steps of the usual work. One that was delayed counts with the usual times. */
  uint64_t steps;
  uint64_t calls;
  uint64_t bytes;
  uint64_t step_ns;
  uint64_t own_ns;    /* surely outside NCCL */
  uint64_t nccl_ns;   /* surely inside */
  uint64_t jitter_ns; /* three steps in four differed less from the one before */
  /* Delays of about a second or more. */
  struct ringside_delays stops;
  struct ringside_delays planned_stops;
  struct ringside_delays holds; /* without the planned ones */
  uint64_t long_waits_ns;       /* in the holds that were surely inside NCCL, planned or not */
  /* Shorter delays. */
  struct ringside_delays short_stops;
  uint64_t short_waits_ns;
  uint64_t short_unseen_ns;
  /* The call that ended its longest stop. */
  uint64_t comm;
  uint32_t seq;
  uint8_t function;
  uint8_t short_delays_are_planned;
  uint8_t is_timed; /* it goes by when operations ended, and not only by their calls */
  uint8_t reserved[1];
};

/* Directly after the environment. They cover the process's life, oldest first. To make room, the neighbours
 * that differ least are joined. */
struct ringside_digests {
  uint64_t sequence;
  uint64_t count;
  struct ringside_digest records[RINGSIDE_MAP_DIGESTS];
};

/* What the process knows of its end. Each part is there if its time is not 0. Python frames take a line each,
 * innermost first. */
struct ringside_own_ending {
  char exception[2048];           /* lines: its type, its message, and its frames */
  char stack[1464];               /* of Python's main thread, in the latest pause in NCCL calls */
  char nccl_error[512];           /* the latest */
  uint32_t exception_is_uncaught; /* or else it was being handled during that pause */
  int32_t exit_status;
  int64_t exception_unix_ns;
  int64_t stack_unix_ns;
  int64_t nccl_error_unix_ns;
  int64_t aborted_unix_ns; /* the latest communicator that had work in flight */
  int64_t exit_unix_ns;
};

/* What the agent or `ringside run` saw of it. They write this part, once the process has gone. */
struct ringside_observed_ending {
  int32_t wait_status; /* as from waitpid */
  uint8_t has_wait_status;
  uint8_t was_out_of_memory; /* the kernel killed it for that */
  uint8_t handled_sigterm;   /* it caught or ignored that signal */
  uint8_t reserved[1];
  int64_t alive_unix_ns; /* it was still alive at this time, just after another process had gone; or 0 */
  int64_t gone_unix_ns;
};

/* Directly after the digests. */
struct ringside_ending {
  struct ringside_own_ending own;
  struct ringside_observed_ending observed;
};

#endif
