// c++ trace.cc $(pkg-config --cflags --libs ringside)
#include <cstdio>
#include <cstring>
#include <ringside/ringside.hpp>

int main() {
  ringside::Trace trace;
  for (int step = 0; step < 3; ++step) {
    ringside_step();
    const ringside::Range range("gradients");
    // NCCL calls go here.
    const ringside::LeaveOut logging;
    // And here those that the trace should not show.
  }
  const int result = trace.stop();
  std::puts(result == 0 ? trace.path().c_str() : std::strerror(-result));
  return result != 0;
}
