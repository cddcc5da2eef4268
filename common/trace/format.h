// The parts of the trace format that its writer and its readers share. See docs/formats.md.
#pragma once

#include <array>
#include <string_view>

#include "common/base/clock.h"

namespace ringside::trace_format {

constexpr int kVersion = 1;
// Viewers group tracks by pid, so the application and each communicator get their own.
constexpr unsigned kApplicationPid = 1, kFirstCommPid = 2;
constexpr std::string_view kPartialSuffix = ".partial", kGzipSuffix = ".gz";
constexpr std::string_view kGpuKernel = "gpu_kernel";  // the category of what CUPTI saw
// Viewers pass times through doubles, which can move one by a nanosecond. Slices that must not overlap
// are kept this far apart.
constexpr Nanos kRoundingMargin = 3;
// In the order of enum ringside_wait.
constexpr std::array<std::string_view, 4> kWaitNames{"own GPU", "peer's credit", "wire", "flush"};

// A file is this, its base time, kEventsBegin, and then a line for each event. All but the first start
// with a comma, so a file that was cut short is whole up to its last newline.
constexpr std::string_view kBegin = R"({"baseTimeNanoseconds":)";
constexpr std::string_view kEventsBegin = ",\"traceEvents\":[\n";
// The args of metadata events of this name are the "ringside" object so far, in pieces.
constexpr std::string_view kRunningMetadata = "ringside";

}  // namespace ringside::trace_format
