// Two hosts of three GPUs in a ring, with GPU timing off. On each, the first rank receives and the last
// sends.
#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

namespace {

constexpr int kGpus = 3, kRanks = 2 * kGpus;
constexpr Nanos kBase = 1'800'000'000 * kSecond, kWireTime = 40 * kMicrosecond;
constexpr std::uint64_t kStepBytes = 4096;

struct Delay {
  int rank = -1;
  Nanos of_host = 0, of_gpu = 0;
};

class TwoHosts {
 public:
  // Under PXN a host's first rank also runs the sends of its last.
  explicit TwoHosts(bool pxn) : pxn_(pxn) {}

  TwoHosts& run(int count, Delay delay = {}) {
    for (int round = 0; round < count; ++round, ++seq_) {
      std::array<Nanos, kRanks> calls{}, arrivals{};
      for (int rank = 0; rank < kRanks; ++rank) {
        calls[rank] = now_ + (rank == delay.rank ? delay.of_host : 0);
        arrivals[rank] = calls[rank] + kPretendCompute + (rank == delay.rank ? delay.of_gpu : 0);
      }
      // A sender's messages have the data of one more rank each, counting backwards round the ring.
      std::array<Nanos, 2> posted{};
      std::array<std::array<Nanos, kRanks>, 2> landed{};
      for (int step = 0; step < kRanks; ++step) {
        for (const int host : {0, 1}) {
          const Nanos data =
              step < kGpus ? arrivals[sender_of(host) - step] : landed[1 - host][step - kGpus] + 1;
          const Nanos from = step == 0 ? now_ : landed[host][step - 1];
          posted[host] = std::max(data, from);
          landed[host][step] = posted[host] + kWireTime;
          add_message(host, step, from, posted[host]);
        }
      }
      const Nanos end = std::max(landed[0].back(), landed[1].back());
      for (int rank = 0; rank < kRanks; ++rank) add_collective(rank, calls[rank], end, arrivals[rank]);
      now_ = end;
    }
    return *this;
  }

  // As the next stage of a pipeline gets, that long into the next round.
  TwoHosts& send(int rank, Nanos after) {
    StoredEvent task = event_of(rank, Kind::kP2p, now_ + after, now_ + after + kWireTime);
    task.event.function = Name::kSend;
    task.event.peer = (rank + kGpus) % kRanks;
    ++task.event.task;
    builders_[rank].add(task, 0);
    return *this;
  }

  // Each host has sent this many messages, and waits for its own GPUs.
  TwoHosts& hang(std::array<int, 2> sent, int absent_rank = -1) {
    const Nanos called = std::exchange(now_, now_ + 10 * kSecond);
    for (int rank = 0; rank < kRanks; ++rank) {
      if (rank == absent_rank) continue;
      add_collective(rank, called, now_, 0, flag::kUnfinished);
      if (rank % kGpus == 1) continue;
      const bool sends = rank % kGpus != 0;
      StoredEvent op =
          network_work(Kind::kProxyOp, sends ? rank / kGpus : 1 - rank / kGpus, sends, called, now_);
      op.event.flags |= flag::kUnfinished;
      op.event.bytes = sent[sends ? rank / kGpus : 1 - rank / kGpus] * kStepBytes;
      op.event.waiting_for = sends ? kGpuWait : kWireWait;
      runner_of(op.event).add(op, 0);
    }
    reason_ = "hang";
    return *this;
  }

  Job take_job() {
    std::vector<Capture> captures(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      Capture& capture = captures[rank];
      capture.type = CaptureType::kDump;
      capture.reason = rank % kGpus == 0 ? reason_ : "peer_hang";
      capture.host = "gpu-" + std::to_string(rank / kGpus);
      capture.pid = pid_of(rank);
      capture.process_start = capture.base = capture.started = capture.first_event = kBase;
      capture.stopped = capture.last_event = kBase + now_;
      MemberRecords& member = builders_[rank].member();
      member.ranks = kRanks;
      member.nodes = 2;
      builders_[rank].add_forwarded_to(capture);
      std::move(builders_[rank]).add_to(capture);
    }
    Job job;
    job.append(std::move(captures));
    return job;
  }

 private:
  static int sender_of(int host) { return host * kGpus + kGpus - 1; }
  static int pid_of(int rank) { return 1000 + rank; }
  MemberBuilder& runner_of(const Event& work) {
    return builders_[work.has(flag::kForeign) ? work.rank - (kGpus - 1) : work.rank];
  }

  StoredEvent event_of(int rank, Kind kind, Nanos start, Nanos end) const {
    StoredEvent stored{.comm = {kPretendComm, kRanks}};
    Event& event = stored.event;
    event.kind = kind;
    event.source = Source::kProxy;
    event.function = Name::kAllReduce;
    event.rank = rank;
    event.seq = seq_;
    event.task = (seq_ + 1) * kMaxThreads;
    event.bytes = kStepBytes;
    event.origin = event.start = start;
    event.end = end;
    return stored;
  }

  // One end of the link that leaves that host.
  StoredEvent network_work(Kind kind, int host, bool sends, Nanos start, Nanos end) const {
    const int sender = sender_of(host), receiver = (sender + 1) % kRanks;
    StoredEvent stored = event_of(sends ? sender : receiver, kind, start, end);
    stored.event.peer = sends ? receiver : sender;
    stored.event.channel = 0;
    stored.event.flags = (sends ? flag::kSend : 0) | (sends && pxn_ ? flag::kForeign : 0);
    stored.event.transfer = {.pid = pid_of(sender)};
    return stored;
  }

  void add_message(int host, int index, Nanos from, Nanos posted) {
    for (const bool sends : {true, false}) {
      StoredEvent step = network_work(Kind::kProxyStep, host, sends, from, posted + kWireTime);
      step.event.transfer.step = index;
      MemberBuilder& builder = runner_of(step.event);
      builder.add(step, sends);
      const Nanos wire_start = sends ? posted : from;
      if (sends) builder.add_wait(kGpuWait, from, posted - from, sends);
      builder.add_wait(kWireWait, wire_start, step.event.end - wire_start, sends);
    }
  }

  void add_collective(int rank, Nanos call, Nanos end, Nanos ready, Flags flags = 0) {
    const bool sends = rank % kGpus == kGpus - 1,
               has_own_network_work = rank % kGpus == 0 || (sends && !pxn_);
    StoredEvent task = event_of(rank, Kind::kColl, call, has_own_network_work ? end : call);
    task.event.task_facts = {.data_ready = sends && !pxn_ ? ready : 0, .datatype = Name::kFloat32};
    task.event.source = has_own_network_work ? Source::kProxy : Source::kEnqueueOnly;
    task.event.flags = has_own_network_work ? flags : 0;
    builders_[rank].add(task, 0);
    if (!sends || !pxn_ || flags != 0) return;
    const StoredEvent op = network_work(Kind::kProxyOp, rank / kGpus, true, call, end);
    runner_of(op.event).add(op, 0);
  }

  const bool pxn_;
  std::array<MemberBuilder, kRanks> builders_;
  std::string reason_ = "request";
  std::uint64_t seq_ = 0;
  Nanos now_ = kSecond;
};

std::vector<int> host_with(int rank) { return rank < kGpus ? std::vector{0, 1, 2} : std::vector{3, 4, 5}; }

}  // namespace

TEST_CASE("healthy NVLink hosts give no finding, and their links belong to the sending ranks", "[nvlink]") {
  const bool pxn = GENERATE(false, true);
  const Job job = TwoHosts(pxn).run(30).take_job();
  CHECK(judge(job).findings.empty());
  REQUIRE(job.links.size() == 2);
  for (const Link& link : job.links) {
    CHECK(link.sender->rank % kGpus == kGpus - 1);
    CHECK(link.carrier->rank == (pxn ? link.sender->rank - 2 : link.sender->rank));
    CHECK(link.transfers.size() == 30 * kRanks);
  }
}

TEST_CASE("any slow GPU names its host, and any late caller itself", "[nvlink][late_rank]") {
  const bool pxn = GENERATE(false, true), on_gpu = GENERATE(false, true);
  const int rank = GENERATE(range(0, kRanks));
  CAPTURE(pxn, on_gpu, rank);
  const Delay delay{rank, on_gpu ? 0 : kMillisecond, on_gpu ? kMillisecond : 0};
  const Verdict verdict = judge(TwoHosts(pxn).run(30, delay).take_job());
  CHECK((only_finding<LateRank>(verdict).part == LateRank::Part::kHost) == !on_gpu);
  CHECK(verdict.findings.front().suspects == (on_gpu ? host_with(rank) : std::vector{rank}));
  CHECK(verdict.findings.front().cost_share == Approx(0.3).margin(0.06));
}

TEST_CASE("the stops of any GPU are one stall of its host", "[nvlink][stall]") {
  const bool pxn = GENERATE(false, true);
  const int rank = GENERATE(range(0, kRanks));
  CAPTURE(pxn, rank);
  TwoHosts hosts(pxn);
  for (int stop = 0; stop < 3; ++stop) hosts.run(10).run(1, {.rank = rank, .of_gpu = kSecond});
  const Verdict verdict = judge(hosts.run(10).take_job());
  CHECK(only_finding<Stall>(verdict).stops.size() == 3);
  CHECK(verdict.findings.front().suspects == host_with(rank));
}

TEST_CASE("a stall has every stop, though to its siblings one looks like a wait", "[nvlink][stall]") {
  const int rank = GENERATE(range(0, kRanks));
  CAPTURE(rank);
  TwoHosts hosts(false);
  const Delay stop{.rank = rank, .of_gpu = kSecond};
  hosts.run(10).run(1, stop).run(10).run(1, stop).run(10).send(rank, kSecond).run(1, stop);
  CHECK(only_finding<Stall>(judge(hosts.run(10).take_job())).stops.size() == 3);
}

TEST_CASE("a frozen GPU names its host", "[nvlink][hang]") {
  const bool pxn = GENERATE(false, true);
  const int rank = GENERATE(range(0, kRanks));
  CAPTURE(pxn, rank);
  const int between = kGpus - 1 - rank % kGpus;
  std::array<int, 2> sent{between + kGpus, between + kGpus};
  sent[rank / kGpus] = between;
  const Verdict verdict = judge(TwoHosts(pxn).run(5).hang(sent).take_job());
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kNodeStuck);
  CHECK(verdict.findings.front().suspects == host_with(rank));
}

TEST_CASE("a rank with no network work that never calls is named, even if no data has moved",
          "[nvlink][hang]") {
  const std::array<int, 2> sent = GENERATE(std::array{4, 1}, std::array{0, 0});
  const Verdict verdict = judge(TwoHosts(GENERATE(false, true)).run(5).hang(sent, 4).take_job());
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kNeverCalled);
  CHECK(verdict.findings.front().suspects == std::vector{4});
}
