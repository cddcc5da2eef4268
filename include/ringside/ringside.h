/* Ringside's C API. Link with -lnccl-profiler-ringside: the program and NCCL then share one copy.
 *
 * Any thread may call any function, before or after NCCL loads the plugin, but not a signal handler.
 * Results are 0 or a negative errno. Any call can return -EAGAIN or -ENOMEM if Ringside could not
 * get a thread or memory.
 *
 * An options struct starts with its own size. NULL, a zero field and a field past `size` all mean
 * the default. A struct from a newer header gives -E2BIG if it sets a field unknown to the library.
 */
#ifndef RINGSIDE_RINGSIDE_H
#define RINGSIDE_RINGSIDE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RINGSIDE_API __attribute__((visibility("default")))

#define RINGSIDE_MAX_NAME_BYTES 255 /* of a range or a mark */
#define RINGSIDE_MAX_RANGE_DEPTH 64

struct ringside_trace_options {
  size_t size;
  /* A file, or a folder (one that exists, or a path that ends in '/'). Default: RINGSIDE_OUTPUT_DIR.
   * Nothing is overwritten: if x.json is taken, the trace becomes x-1.json. */
  const char* path;
  uint64_t duration_ms; /* stop after this long; default: at ringside_trace_stop or exit */
  const char* events;   /* kinds to record besides RINGSIDE_EVENTS, such as "api,proxy_ctrl" */
  uint64_t max_bytes;   /* default: RINGSIDE_TRACE_MAX_SIZE */
};

struct ringside_stop_options {
  size_t size;
  uint64_t timeout_ms; /* how long to follow open operations; default 5000 */
  char* path_out;      /* receives the file's path, cut to path_out_size with a final NUL */
  size_t path_out_size;
};

struct ringside_dump_options {
  size_t size;
  const char* path; /* as in ringside_trace_options */
  char* path_out;   /* as in ringside_stop_options */
  size_t path_out_size;
};

/* Totals since the library was loaded. An operation counts up to a second after its end. */
struct ringside_counters {
  size_t size;
  uint64_t collectives;
  uint64_t p2p;
  uint64_t proxy_ops;
  uint64_t proxy_steps;
  uint64_t kernels;
  uint64_t samples;
  uint64_t dropped_events;       /* lost before they could be counted above */
  uint64_t trace_dropped_events; /* counted above, but left out of a trace that could not take them */
  uint64_t bad_gpu_stamps;
  uint64_t fabric_operations;
};

/* Begins a full trace. -EBUSY: one is running or still being written. -EINVAL: bad options.
 * -ETIMEDOUT: the disk does not answer. Otherwise the errno of creating the file. */
RINGSIDE_API int ringside_trace_start(const struct ringside_trace_options* options);

/* Ends the trace, follows the operations begun in it to their end or to the timeout, and returns once
 * the file is whole. For a trace that ended by its duration or size, gives that trace's result.
 * -EALREADY: there is no trace to stop. -ETIMEDOUT: the disk has stalled, and writing goes on in the
 * background. Otherwise the errno of writing the file. */
RINGSIDE_API int ringside_trace_stop(const struct ringside_stop_options* options);

/* Writes the recent history and every open operation as a trace, whether or not one is running.
 * Returns once the file is whole. -ETIMEDOUT: the disk has stalled. Otherwise the errno of writing. */
RINGSIDE_API int ringside_dump(const struct ringside_dump_options* options);

/* Ranges nest on the calling thread. The name is copied. A push that fails (-EINVAL, -ENAMETOOLONG,
 * -EOVERFLOW for the depth) opens nothing. A pop with nothing open gives -EINVAL. */
RINGSIDE_API int ringside_range_push(const char* name);
RINGSIDE_API int ringside_range_pop(void);
RINGSIDE_API int ringside_mark(const char* name);

/* The process's training step, which starts at 0 and labels the operations called during it. */
RINGSIDE_API int ringside_step(void);
RINGSIDE_API int ringside_step_set(uint32_t step);

/* Operations that this thread calls between these two stay out of traces, but not out of samples or
 * dumps. Scopes nest. An end with no begin gives -EINVAL. */
RINGSIDE_API int ringside_leave_out_begin(void);
RINGSIDE_API int ringside_leave_out_end(void);

/* Set counters->size first. */
RINGSIDE_API int ringside_counters_read(struct ringside_counters* counters);

#ifdef __cplusplus
}
#endif

#endif
