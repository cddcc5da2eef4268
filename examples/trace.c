/* cc trace.c $(pkg-config --cflags --libs ringside) */
#include <ringside/ringside.h>
#include <stdio.h>
#include <string.h>

int main(void) {
  char path[4096];
  const struct ringside_stop_options stop = {
      .size = sizeof stop, .path_out = path, .path_out_size = sizeof path};

  int result = ringside_trace_start(NULL);
  for (int step = 0; step < 3; ++step) {
    ringside_step();
    ringside_range_push("gradients");
    /* NCCL calls go here. */
    ringside_range_pop();
  }
  if (result == 0) result = ringside_trace_stop(&stop);
  puts(result == 0 ? path : strerror(-result));
  return result != 0;
}
