#include "analysis/render/samples.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "analysis/text/phrases.h"
#include "analysis/text/table.h"
#include "cli/host/maps.h"
#include "cli/io/output.h"
#include "cli/options/commands.h"
#include "common/base/text.h"
#include "common/model/bandwidth.h"

namespace ringside::cli {
namespace {

constexpr auto kFollowEvery = std::chrono::milliseconds(100);

struct Origin {
  ringside_process process;
  NameTable names;
};

struct Row {
  ringside_sample sample;
  std::shared_ptr<const Origin> origin;
};

void print_cells(const Cells& cells) {
  print_line(Table({-15, 7, -18, 4, -10, 6, 10, 11, -12, 7, 0}).line(cells));
}

void print_table_row(const Row& row) {
  const auto [event, comm, weight] = event_of(row.sample);
  const std::optional<double> bus = bandwidth_of(event, comm.ranks).bus;
  std::string operation = analysis::operation_text(row.sample, row.origin->names);
  for (const auto& [flag, name] : kFlagNames)
    if (event.has(flag)) operation += fmt::format(" [{}]", name);
  print_cells({time_text(event.start), std::to_string(row.origin->process.pid), hex(comm.hash),
               std::to_string(event.rank), std::string(category_of(event.kind)), std::to_string(weight),
               bytes_text(event.bytes),
               event.source == Source::kEnqueueOnly ? "-" : duration_text(event.duration()),
               std::string(text_of(event.source)),
               bus && is_task(event.kind) ? fmt::format("{:.3g}", bus.value_or(0)) : "-", operation});
}

void print_json_row(const Row& row) {
  print_json(analysis::sample_line(row.sample, row.origin->names, row.origin->process));
}

std::vector<Row> gather(ChosenMaps& maps, const SamplesOptions& options) {
  std::vector<Row> rows;
  maps.poll([&](const analysis::MapReading& reading) {
    if (reading.overwritten > 0)
      complain(
          fmt::format("{}: {} earlier samples have been overwritten", reading.path, reading.overwritten));
    if (reading.damaged > 0)
      complain(fmt::format("{}: {} left out", reading.path, count_of(reading.damaged, "damaged sample")));
    if (reading.samples.empty()) return;
    const auto origin = std::make_shared<const Origin>(Origin{reading.process, reading.names});
    for (const ringside_sample& sample : reading.samples)
      if (options.kinds.empty() || std::ranges::count(options.kinds, category_of(Kind{sample.kind})))
        rows.push_back({sample, origin});
  });
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return row.sample.start_unix_ns; });
  return rows;
}

}  // namespace

int print_samples(const SamplesOptions& options) {
  ChosenMaps maps({.paths = options.paths}, options.pids);
  bool headed = options.json;
  for (bool first = true;; first = false) {
    std::vector<Row> rows = gather(maps, options);
    if (first && options.last != 0 && rows.size() > options.last)
      rows.erase(rows.begin(), rows.end() - static_cast<std::ptrdiff_t>(options.last));
    if (!rows.empty() && !std::exchange(headed, true))
      print_cells({"TIME", "PID", "COMM", "RANK", "KIND", "WEIGHT", "BYTES", "DURATION", "SOURCE", "BUSGB/S",
                   "OPERATION"});
    std::ranges::for_each(rows, options.json ? print_json_row : print_table_row);
    if (!options.follow) return maps.finish() ? kDone : kFailed;
    flush_output();
    std::this_thread::sleep_for(kFollowEvery);
  }
}

}  // namespace ringside::cli
