#include "common/model/arrival.h"

#include "common/model/sample.h"
#include "tests/catch/catch.h"

using namespace ringside;

TEST_CASE("an event and its sample have one arrival", "[arrival]") {
  struct Case {
    Source source;
    Name function;
    Nanos data_ready;
    std::optional<Nanos> arrival;
  };
  using enum Source;
  for (const auto& [source, function, data_ready, arrival] :
       std::vector<Case>{{kGpu, Name::kBroadcast, 150, 100},
                         {kProxy, Name::kAllReduce, 150, 150},
                         {kProxy, Name::kSend, 250, 200},
                         {kProxy, Name::kSend, 50, 100},
                         {kProxy, Name::kAllReduce, 0, std::nullopt},
                         {kProxy, Name::kBroadcast, 150, std::nullopt},
                         {kEnqueueOnly, Name::kAllReduce, 150, std::nullopt}}) {
    Event task{.source = source, .function = function, .start = 100, .end = 200};
    task.task_facts = {.data_ready = data_ready};
    CHECK(arrival_of(task).is_known == arrival.has_value());
    CHECK(arrival_of(task).time == arrival.value_or(100));
    CHECK(blocked_time(sample_of(task, {}, 5000)) ==
          (arrival ? std::optional(200 - *arrival) : std::nullopt));
  }
}

TEST_CASE("a lone receive arrives no sooner than its data was taken", "[arrival]") {
  const Event receive{.source = Source::kProxy, .function = Name::kRecv, .start = 100, .end = 200};
  const Arrival alone = arrival_of(receive, /*first_receive_held=*/30);
  CHECK((!alone.is_known && alone.time == 130));
}
