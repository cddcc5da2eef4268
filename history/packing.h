// Snapshots and summaries as bytes, in the history and in answers. docs/formats.md describes them.
#pragma once

#include "analysis/read/snapshot.h"

namespace ringside::history {

// In one snapshot.
constexpr std::size_t kMostRecordsOfProcess = 1 << 17;

// Summaries lose their order and their `sequence`.
std::string pack_summaries(std::vector<ringside_summary> summaries);
std::string pack_snapshot(analysis::Snapshot snapshot);

// These throw std::runtime_error for bytes that are damaged, or that hold more than `most_summaries`.
std::vector<ringside_summary> unpack_summaries(std::string_view packed, std::size_t most_summaries);
analysis::Snapshot unpack_snapshot(std::string_view packed, std::size_t most_summaries);

}  // namespace ringside::history
