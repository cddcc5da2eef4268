#include "analysis/read/inputs.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "analysis/read/flight_captures.h"
#include "analysis/read/json_file.h"
#include "analysis/read/readers.h"
#include "analysis/read/sample_reader.h"
#include "analysis/text/phrases.h"
#include "common/map/bpf.h"
#include "common/map/reader.h"

namespace ringside::analysis {
namespace {

struct File : FoundFile {
  std::optional<Capture> capture{};
  std::optional<FlightDump> flight_dump{};
  std::vector<std::string> problems{};
  bool failed = false, has_samples = false;
};

bool is_map(const File& file) {
  std::uint64_t magic = 0;
  // A pipe has no size, and can be read only once.
  if (file.bytes > 0) std::ifstream(file.source).read(reinterpret_cast<char*>(&magic), sizeof magic);
  return magic == RINGSIDE_MAP_MAGIC || bpf::is_on_bpffs(file.source);
}

void read_samples(File& file, JsonFile& json, SampleSet* samples) {
  if (!samples) throw NotATrace("it holds samples, which only `ringside analyze` takes");
  std::uint64_t others = 0;
  file.problems = json.read_lines([&](Object line) {
    const bool is_sample = samples->add(line, file.path);
    file.has_samples |= is_sample;
    others += !is_sample;
  });
  if (others > 0)
    file.problems.push_back(count_of(others, "line") + " left out, for lack of a sample's fields");
}

void read_file(File& file, Progress& progress, SampleSet* samples) try {
  if (is_map(file)) {
    file.capture = read_map(file.source, samples != nullptr);
    for (Capture& sampled : file.capture->samples) sampled.path = file.path;
    for (Capture& summaries : file.capture->summaries) summaries.path = file.path;
  } else if (std::optional<FlightDump> dump =
                 file.bytes > 0 ? read_flight_dump(file.path, file.source) : std::nullopt) {
    if (!samples) throw NotATrace("it is a dump of Flight Recorder, which only `ringside analyze` takes");
    file.flight_dump = std::move(dump);
    return;
  } else {
    JsonFile json(file.source, progress);
    if (json.begins_with("weight")) {
      read_samples(file, json, samples);
      return;
    }
    file.capture = read_trace(json, file.problems);
  }
  file.capture->path = file.path;
  file.capture->source = file.source;
  file.capture->file_bytes = file.bytes;
} catch (const std::runtime_error& error) {
  file.problems = {error.what()};
  file.failed = !dynamic_cast<const NotATrace*>(&error);
}

// Of the files that hold one capture, such as a .partial and what `recover` made of it, the fullest stays.
void drop_copies(std::vector<File>& files) {
  const auto identity = [](const Capture& capture) {
    const Nanos began = capture.type == CaptureType::kKineto ? capture.first_event : capture.started;
    return std::tuple(capture.process(), capture.map_user, capture.rank, capture.type,
                      static_cast<double>(began));
  };
  const auto fullness = [](const File* file) {
    return std::tuple(file->capture->events, file->capture->last_event, file->problems.empty());
  };
  std::map<decltype(identity(Capture())), File*> kept;
  for (File& file : files) {
    if (!file.capture) continue;
    const auto [place, is_new] = kept.try_emplace(identity(*file.capture), &file);
    if (is_new) continue;
    File* copy = &file;
    if (fullness(&file) > fullness(place->second)) std::swap(copy, place->second);
    copy->capture.reset();
    copy->problems = {"it is a copy of " + place->second->path};
  }
}

}  // namespace

Inputs read_inputs(const std::vector<std::string>& paths, SampleFiles sample_files,
                   const Progress::Show& show) {
  Found found = search_paths(paths);
  std::vector<File> files;
  files.reserve(found.files.size());
  for (const FoundFile& file : found.files) files.push_back({file});
  std::uint64_t total = 0;
  for (const File& file : files) total += file.bytes;
  Progress progress(total, show);
  SampleSet samples;
  progress.run_in_parallel(files.size(), [&](std::size_t index) {
    read_file(files[index], progress, sample_files == SampleFiles::kRead ? &samples : nullptr);
  });
  drop_copies(files);

  Inputs inputs{.paths = std::move(found.archives),
                .unpacked = std::move(found.unpacked),
                .problems = std::move(found.problems),
                .failed = found.failed};
  std::vector<FlightDump> flight_dumps;
  for (File& file : files) {
    const bool used = file.capture || file.has_samples || file.flight_dump;
    if (file.flight_dump) flight_dumps.push_back(std::move(*file.flight_dump));
    for (const std::string& cause : file.problems) inputs.problems.push_back({file.path, cause, !used});
    if (used) inputs.paths.push_back(file.path);
    inputs.failed |= file.failed;
    if (file.capture) inputs.captures.push_back(std::move(*file.capture));
  }
  std::ranges::move(std::move(samples).captures(), std::back_inserter(inputs.captures));
  std::ranges::move(captures_of(flight_dumps), std::back_inserter(inputs.captures));
  return inputs;
}

}  // namespace ringside::analysis
