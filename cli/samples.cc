#include <cstdio>
#include <nlohmann/json.hpp>
#include <thread>

#include "cli/maps.h"
#include "common/base/text.h"
#include "common/model/bandwidth.h"

namespace ringside::cli {
namespace {

constexpr auto kFollowEvery = std::chrono::milliseconds(100);

struct Origin {
  ringside_process process;
  Names names;
};

struct Row {
  ringside_sample sample;
  std::shared_ptr<const Origin> origin;
};

void print_columns(const std::array<std::string, 11>& cells) {
  constexpr std::array kWidths{-15, 7, -18, 4, -10, 6, 10, 11, -12, 7, 0};
  print_line(columns(cells, kWidths, "  "));
}

void print_table_row(const Row& row) {
  const ringside_sample& sample = row.sample;
  const Names& names = row.origin->names;
  const auto duration = static_cast<Nanos>(sample.duration_ns);
  char bus[32] = "-";
  const auto rate =
      bandwidth_of(Name{sample.function}, sample.bytes, sample.ranks, duration, sample.flags).bus;
  if (rate && is_task(Kind{sample.kind})) std::snprintf(bus, sizeof bus, "%.3g", *rate);
  std::string what = operation_text(sample, names);
  for (const auto& [flag, name] : kFlagNames)
    if (sample.flags & flag) what.append(" [").append(name).append("]");
  const Source source{sample.duration_source};
  print_columns({time_text(sample.start_unix_ns), std::to_string(row.origin->process.pid), hex(sample.comm),
                 std::to_string(sample.rank), std::string(category_of(Kind{sample.kind})),
                 std::to_string(sample.weight), bytes_text(sample.bytes),
                 source == Source::kEnqueueOnly ? "-" : duration_text(duration), std::string(text_of(source)),
                 bus, what});
}

void print_json_row(const Row& row) {
  print_json(sample_line(row.sample, row.origin->names, row.origin->process));
}

std::vector<Row> gather(MapSet& maps, const SamplesOptions& options) {
  std::vector<Row> rows;
  maps.for_each([&](const std::string& path, MapReader& map) {
    const MapReader::Batch batch = map.new_samples();
    if (batch.overwritten > 0)
      complain(path + ": " + std::to_string(batch.overwritten) + " earlier samples have been overwritten");
    if (batch.samples.empty()) return;
    const auto origin = std::make_shared<const Origin>(Origin{map.process(), map.names()});
    for (const ringside_sample& sample : batch.samples)
      if (options.kinds.empty() || std::ranges::count(options.kinds, category_of(Kind{sample.kind})))
        rows.push_back({sample, origin});
  });
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return row.sample.start_unix_ns; });
  return rows;
}

}  // namespace

int print_samples(const SamplesOptions& options) {
  MapSet maps(options);
  bool headed = options.json;
  for (bool first = true;; first = false) {
    std::vector<Row> rows = gather(maps, options);
    if (first && options.last != 0 && rows.size() > options.last)
      rows.erase(rows.begin(), rows.end() - static_cast<std::ptrdiff_t>(options.last));
    if (!rows.empty() && !std::exchange(headed, true))
      print_columns({"TIME", "PID", "COMM", "RANK", "KIND", "WEIGHT", "BYTES", "DURATION", "SOURCE",
                     "BUSGB/S", "OPERATION"});
    std::ranges::for_each(rows, options.json ? print_json_row : print_table_row);
    if (!options.follow) return maps.exit_code();
    flush_output();
    std::this_thread::sleep_for(kFollowEvery);
  }
}

}  // namespace ringside::cli
