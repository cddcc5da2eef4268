#include "analysis/detect/detectors.h"
#include "analysis/read/readers.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/model/range_totals.h"
#include "plugin/map/create.h"
#include "plugin/probes/lulls.h"
#include "plugin/sample/summarizer.h"
#include "tests/catch/catch.h"
#include "tests/catch/scratch.h"

using namespace ringside;

namespace {

constexpr int kSummarizedRanks = 3;
constexpr Nanos kReadTime = 10, kSummarizedFrom = 1'800'000'003 * kSecond;

// One rank of a ring, with a map and a clock of its own.
class SummarizedRank {
 public:
  explicit SummarizedRank(int rank)
      : comm_{.id = 1, .hash = 7, .rank = rank, .ranks = kSummarizedRanks, .nodes = kSummarizedRanks},
        offset_(kSummarizedFrom + rank * kMillisecond) {
    ringside_process process = identify_this_process();
    process.pid += rank;
    copy_text(process.host, "gpu" + std::to_string(rank));
    StoredMap stored = create_map(read_settings(), process);
    header_ = &stored.layout().header;
    map_.add(std::move(stored));
  }

  void all_reduce(std::uint64_t seq, Nanos arrival, Nanos end, Nanos send_time, Nanos receive_time) {
    Event event{.kind = Kind::kProxyStep,
                .source = Source::kProxy,
                .function = Name::kAllReduce,
                .channel = 0,
                .rank = comm_.rank,
                .task = (seq + 1) * kMaxThreads,
                .seq = seq,
                .origin = arrival,
                .start = arrival,
                .end = end,
                .bytes = 4096};
    for (const bool sends : {true, false}) {
      Event step = event;
      step.flags = sends ? flag::kSend : 0;
      step.peer = (comm_.rank + (sends ? 1 : kSummarizedRanks - 1)) % kSummarizedRanks;
      step.waits[kWireWait] = sends ? send_time : receive_time;
      step.waits[kGpuWait] = sends ? 0 : kReadTime;
      step.start = end - step.waits[kWireWait] - step.waits[kGpuWait];
      step.transfer.step = 1;
      summarizer_.on_step(step, Step::of(step), comm_);
      lulls_.on_step(step, Step::of(step), comm_);
    }
    event.kind = Kind::kColl;
    event.source = Source::kGpu;
    summarizer_.on_other(event, comm_);
    header_->heartbeat_unix_ns = end + offset_ + kSecond;
  }

  // Its data is ready from `ready`, and then waits for the receiver.
  void wait_for_credit(std::uint64_t seq, Nanos ready, Nanos end) {
    Event step{.kind = Kind::kProxyStep,
               .function = Name::kAllReduce,
               .flags = flag::kSend,
               .task = (seq + 1) * kMaxThreads,
               .seq = seq,
               .start = ready,
               .end = end};
    step.waits[kCreditWait] = end - ready;
    lulls_.on_step(step, Step::of(step), comm_);
  }

  Summarizer& summarizer() { return summarizer_; }

 private:
  Communicator comm_;
  Nanos offset_;
  ringside_map_header* header_ = nullptr;
  MapWriter map_;
  Summarizer summarizer_{map_, offset_};
  Lulls lulls_{[this](const Reading& lull) { map_.append(summary_of(lull, offset_)); }};
};

analysis::Job job_in_maps(const Scratch& scratch) {
  std::vector<analysis::Capture> captures;
  for (const std::string& path : scratch.maps())
    captures.push_back(analysis::read_map(path, /*with_samples=*/true));
  return std::move(analysis::assemble_jobs(std::move(captures)).front());
}

}  // namespace

TEST_CASE("summaries show a late rank or a slow link at any rate, with its cost", "[summaries][one-thread]") {
  const int rate = GENERATE(5, 500, 50'000);
  const std::string_view fault = GENERATE("", "late_rank", "slow_link");
  CAPTURE(rate, fault);
  const Scratch scratch;
  const Nanos interval = kSecond / rate;
  const auto wire_time = [&](int sender) {
    return interval * (fault == "slow_link" && sender == 1 ? 31 : 1) / 100;
  };
  for (int rank = 0; rank < kSummarizedRanks; ++rank) {
    SummarizedRank own(rank);
    const Nanos blocked = interval * (fault == "late_rank" && rank == 1 ? 1 : 4) / 10;
    const Nanos send_time = wire_time(rank),
                receive_time = wire_time((rank + kSummarizedRanks - 1) % kSummarizedRanks);
    for (Nanos seq = 1; seq * interval < (rate > 1000 ? 6 : 30) * kSecond; ++seq)
      own.all_reduce(seq, seq * interval - blocked, seq * interval, send_time, receive_time);
  }
  const analysis::Job job = job_in_maps(scratch);
  const analysis::Verdict verdict = judge(job);
  CHECK(verdict.doubts.empty());
  REQUIRE(verdict.findings.size() == !fault.empty());
  for (const analysis::Finding& finding : verdict.findings) {
    CHECK(finding.kind() == fault);
    CHECK(finding.rank.number == 1);
    CHECK(finding.cost_share == Approx(0.3).margin(0.05));
  }
}

TEST_CASE("stops show at any rate, also in the gaps, with their cost", "[summaries][one-thread]") {
  const int rate = GENERATE(5, 2000, 50'000);
  const bool moves = GENERATE(false, true);
  CAPTURE(rate, moves);
  const Scratch scratch;
  const Nanos interval = kSecond / rate, every = std::max(kSecond, 12 * interval), stop = every * 3 / 10;
  const Nanos stops = moves ? 6 : 4;
  for (int rank = 0; rank < kSummarizedRanks; ++rank) {
    SummarizedRank own(rank);
    Nanos end = 0;
    for (Nanos seq = 1; seq * interval < every * (stops + 1); ++seq) {
      const Nanos turn = seq * interval % every == 0 ? seq * interval / every : 0;
      const Nanos ready = end + interval * 6 / 10, waited = turn > 0 ? stop : 0;
      end += interval + waited;
      const bool is_late = turn > 0 && rank == (moves ? turn % kSummarizedRanks : 1);
      if (turn > 0 && !is_late) own.wait_for_credit(seq, ready, end - interval / 10);
      own.all_reduce(seq, is_late ? ready + waited : ready, end, interval / 100, interval / 100);
    }
  }
  const analysis::Verdict verdict = judge(job_in_maps(scratch));
  REQUIRE(verdict.findings.size() == 1);
  CHECK(verdict.findings.front().suspects == (moves ? std::vector<int>() : std::vector{1}));
  CHECK(verdict.findings.front().kind() == (moves ? "moving_straggler" : "stall"));
  CHECK(verdict.findings.front().cost_share == Approx(0.2).margin(0.04));
}

TEST_CASE("a busy period ends in a gap, and the last calls follow once all is quiet",
          "[summaries][one-thread]") {
  const Scratch scratch;
  SummarizedRank rank(0);
  constexpr Nanos kCalls = 20'000, kInterval = 100 * kMicrosecond;
  for (Nanos seq = 1; seq <= kCalls; ++seq)
    rank.all_reduce(seq, seq * kInterval - 1000, seq * kInterval, 100, 100);
  const auto busy = scratch.map().summaries_from(0);
  CHECK(busy.overwritten == 0);
  const ringside_sample& gap = std::ranges::find(busy.records, RINGSIDE_SUMMARY_GAP, [](const auto& one) {
                                 return one.event.kind;
                               })->event;
  CHECK(end_of(gap) % kSummaryPeriod == 0);
  const auto calls =
      std::ranges::count(busy.records, RINGSIDE_KIND_COLL, [](const auto& one) { return one.event.kind; });
  CHECK(calls == (gap.start_unix_ns - kSummarizedFrom) / kInterval);

  for (const Nanos now : {2 * kSecond, 3 * kSecond}) rank.summarizer().advance(now);
  CHECK(scratch.map().summaries_from(busy.next).records.back().event.seq == kCalls);
}

TEST_CASE("a pause of one rank leaves that time out for that rank alone", "[summaries][one-thread]") {
  const Scratch scratch;
  constexpr Nanos kInterval = 100 * kMillisecond, kPausedAt = 10 * kSecond, kResumedAt = 20 * kSecond;
  for (int rank = 0; rank < kSummarizedRanks; ++rank) {
    SummarizedRank own(rank);
    for (Nanos end = kInterval; end < 30 * kSecond; end += kInterval) {
      if (rank == 1 && end >= kPausedAt && end < kResumedAt) {
        own.summarizer().note_pause(kPausedAt, end);
      } else {
        own.all_reduce(end / kInterval, end - kInterval / 2, end, 1000, 1000);
      }
    }
  }
  const analysis::Job job = job_in_maps(scratch);
  CHECK(judge(job).findings.empty());
  for (const analysis::Process& process : job.processes) {
    const double seen =
        time_within(process.traced, {kSummarizedFrom + kPausedAt, kSummarizedFrom + kResumedAt});
    CHECK(seen == (process.identity().host == "gpu1" ? 0 : kResumedAt - kPausedAt));
    CHECK(time_within(process.traced, analysis::kAlways) > 17.0 * kSecond);
  }
}

TEST_CASE("the readings of ranges keep to their room, and lose no time", "[summaries][one-thread]") {
  std::vector<Reading> readings;
  RangeTotals totals([&](const Reading& reading) { readings.push_back(reading); });
  constexpr Nanos kRanges = 100'000, kLength = 6 * kMillisecond;
  for (Nanos index = 0; index < kRanges; ++index)
    totals.add(index % 1000 == 999 ? std::string(kGcRange) : "batch " + std::to_string(index),
               index * 10 * kMicrosecond, index * 10 * kMicrosecond + kLength);
  totals.advance(kForever);
  std::uint64_t time = 0, collections = 0;
  for (const Reading& reading : readings) {
    time += reading.amount;
    if (reading.measure == Measure::kGc) collections += reading.count;
  }
  CHECK(readings.size() < 200);
  CHECK(time == kRanges * kLength);
  CHECK(collections == kRanges / 1000);
}
