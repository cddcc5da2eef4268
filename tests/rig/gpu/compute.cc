#include "compute.h"

#include <atomic>

namespace cpugpu {
namespace {

constexpr double smallKernelSeconds = 20e-6;
std::atomic<double> rate = 1e10, slowdown = 1;

}  // namespace

Status launchCompute(StreamHandle handle, double flops) {
  // The speed is read at each launch, so a GPU can turn slow under a graph that it has captured.
  issue(handle, [flops](Stream& stream) {
    const std::chrono::duration<double> time((smallKernelSeconds + flops / rate) * slowdown);
    stream.occupy(duration_cast<Clock::duration>(time));
  });
  return success;
}

}  // namespace cpugpu

void rigSetGpuRate(double flopsPerSecond) { cpugpu::rate = flopsPerSecond; }
void rigSetGpuSlowdown(double factor) { cpugpu::slowdown = factor; }
