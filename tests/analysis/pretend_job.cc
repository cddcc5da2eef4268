#include "tests/analysis/pretend_job.h"

namespace ringside::analysis {
namespace {

constexpr Nanos kBase = 1'800'000'000 * kSecond;
constexpr Nanos kLaunchTime = 10 * kMicrosecond, kMessageTime = 40 * kMicrosecond;
constexpr int kMessages = 4;

template <typename T>
T value_for(const std::map<int, T>& values, int rank, T otherwise) {
  return values.contains(rank) ? values.at(rank) : otherwise;
}

}  // namespace

PretendJob::PretendJob(int ranks, Source source)
    : ranks_(ranks), source_(source), builders_(ranks), called_(ranks), computed_(ranks) {}

Nanos PretendJob::now() const { return kBase + now_; }

StoredEvent PretendJob::event_for(int rank, Kind kind, Name function) const {
  StoredEvent stored{.comm = {kPretendComm, ranks_}};
  Event& event = stored.event;
  event.kind = kind;
  event.source = source_;
  event.function = function;
  event.rank = rank;
  event.task = task_;
  event.seq = counts_.contains(function) ? counts_.at(function) : 0;
  event.bytes = 1 << 20;
  return stored;
}

// Returns when the last message lands.
Nanos PretendJob::transfer(int sender, Name function, Nanos start, int slowdown) {
  const int receiver = (sender + 1) % ranks_;
  const Nanos wire = kMessageTime * slowdown;
  for (int index = 0; index < kMessages; ++index, start += wire) {
    for (const bool sends : {true, false}) {
      StoredEvent step = event_for(sends ? sender : receiver, Kind::kProxyStep, function);
      step.event.flags = sends ? flag::kSend : 0;
      step.event.peer = sends ? receiver : sender;
      step.event.channel = 0;
      step.event.transfer = {.step = index};
      step.event.start = start;
      step.event.end = start + wire;
      builders_[step.event.rank].add(step, sends);
      builders_[step.event.rank].add_wait(kWireWait, start, wire, sends);
    }
  }
  return start;
}

PretendJob& PretendJob::run(int count, const Collective& collective) {
  for (int round = 0; round < count; ++round) {
    std::vector<StoredEvent> tasks;
    Nanos all_arrived = 0, end = 0;
    for (int rank = 0; rank < ranks_; ++rank) {
      Event& task = tasks.emplace_back(event_for(rank, Kind::kColl, collective.function)).event;
      const Nanos gpu_delay = value_for<Nanos>(collective.gpu_delays, rank, 0);
      if (!collective.is_overlapped)
        called_[rank] = now_ + kPretendCompute + value_for<Nanos>(collective.host_delays, rank, 0);
      task.origin = called_[rank]++;
      computed_[rank] = gpu_delay + (collective.is_overlapped ? computed_[rank] + kPretendCompute
                                                              : task.origin + kLaunchTime);
      const Nanos arrival = std::max(computed_[rank], now_ + kLaunchTime);
      task.start = source_ == Source::kProxy ? task.origin : arrival;
      task.task_facts = {.data_ready = arrival, .datatype = Name::kFloat32};
      all_arrived = std::max(all_arrived, arrival);
    }
    for (int sender = 0; sender < ranks_; ++sender)
      end = std::max(end, transfer(sender, collective.function, all_arrived,
                                   value_for(collective.link_slowdowns, sender, 1)));
    for (StoredEvent& task : tasks) {
      task.event.end = end;
      if (collective.alter) collective.alter(task.event.rank, task.event);
      builders_[task.event.rank].add(task, 0);
    }
    now_ = end;
    task_ += kMaxThreads;
    ++counts_[collective.function];
  }
  return *this;
}

PretendJob& PretendJob::hang(const std::vector<int>& ranks, bool begun, Nanos lasts) {
  const Nanos called = hung_at_.value_or(now_);
  hung_at_ = called;
  now_ = called + lasts;
  for (const int rank : ranks) {
    StoredEvent task = event_for(rank, Kind::kColl, Name::kAllReduce);
    task.event.source = Source::kProxy;
    task.event.flags = flag::kUnfinished;
    task.event.origin = task.event.start = called;
    task.event.end = now_;
    task.event.task_facts = {.data_ready = begun ? called : 0, .datatype = Name::kFloat32};
    builders_[rank].add(task, 0);
    reporters_.insert(rank);
  }
  return *this;
}

std::vector<Capture> PretendJob::take_captures(CaptureType type) {
  std::vector<Capture> captures(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) {
    Capture& capture = captures[rank];
    capture.type = type;
    capture.reason = reporters_.contains(rank) ? "hang" : "request";
    capture.host = "gpu-" + std::to_string(rank);
    capture.pid = 1000 + rank;
    capture.rank = rank;
    capture.world_size = ranks_;
    capture.process_start = capture.base = kBase;
    capture.started = capture.first_event = kBase + taken_at_;
    capture.stopped = capture.last_event = now();
    MemberRecords& member = builders_[rank].member();
    member.comm = kPretendComm;
    member.rank = rank;
    member.ranks = ranks_;
    std::exchange(builders_[rank], {}).add_to(capture);
  }
  taken_at_ = now_;
  return captures;
}

Job PretendJob::take_job(CaptureType type) {
  Job job;
  job.append(take_captures(type));
  return job;
}

}  // namespace ringside::analysis
