#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

TEST_CASE("a slow link is named, and neither of its ranks is late", "[slow_link]") {
  const Verdict verdict = judge(PretendJob(4).run(20, {.link_slowdowns = {{3, 8}}}).take_job());
  const auto& link = only_finding<SlowLink>(verdict);
  CHECK(verdict.findings.front().rank.number == 3);
  CHECK(link.receiver.host == "gpu-0");
  CHECK(link.channels == std::vector{0});
  CHECK(link.like_gbs / link.gbs == Approx(8));
  CHECK(link.like_links == 3);
  CHECK(verdict.findings.front().cost_share == Approx(1.12 / 3.29).epsilon(0.05));
}

TEST_CASE("a host is blamed for its links only if they are about as slow as each other", "[slow_link]") {
  const auto suspects_with = [](int in, int out) {
    const Verdict verdict = judge(PretendJob(8).run(20, {.link_slowdowns = {{2, in}, {3, out}}}).take_job());
    REQUIRE(verdict.findings.size() == 1);
    return verdict.findings.front().suspects;
  };
  CHECK(suspects_with(40, 20) == std::vector{3});
  CHECK(suspects_with(40, 3) == std::vector{2, 3});
}

TEST_CASE("a link that costs little is named only if it is plainly slow, and not dragged by a worse",
          "[slow_link]") {
  const auto senders_named = [](std::map<int, int> slowdowns) {
    Collective collective{.link_slowdowns = std::move(slowdowns)};
    for (int rank = 0; rank < 8; ++rank) collective.gpu_delays[rank] = kPretendCompute;
    Job job = PretendJob(8).run(20, collective).take_job();
    for (Link& link : job.links) link.unread = kMillisecond;  // which hides most of a link's excess
    std::vector<int> senders;
    for (const Finding& finding : judge(job).findings) senders.push_back(finding.rank.number);
    return senders;
  };
  CHECK(senders_named({{1, 9}}) == std::vector{1});
  CHECK(senders_named({{1, 4}}).empty());
  CHECK(senders_named({{1, 8}, {5, 40}}) == std::vector{5});
  CHECK(senders_named({{1, 20}, {5, 40}}) == std::vector{5, 1});
}

TEST_CASE("a link's quick messages take nothing from the cost of its slow ones", "[slow_link]") {
  PretendJob pretend(8);
  for (int round = 0; round < 10; ++round) pretend.run(3).run(1, {.link_slowdowns = {{1, 16}}});
  Job job = pretend.take_job();
  for (Link& link : job.links) link.unread = 100 * kMicrosecond;
  const Verdict verdict = judge(job);
  CHECK(only_finding<SlowLink>(verdict).sender.number == 1);
  // A slow message takes 640 us, and a healthy hop 240. Two are set aside as hiccups.
  CHECK(verdict.findings.front().cost_ns == Approx(38 * 400e3).epsilon(0.1));
}

TEST_CASE("of two hosts, the receiver of a somewhat slower link is doubted and not named", "[slow_link]") {
  const auto verdict_on = [](int ranks, Source source, int slowdown) {
    const Collective collective{.gpu_delays = {{0, 350 * kMicrosecond}},
                                .link_slowdowns = {{ranks - 1, slowdown}}};
    Job job = PretendJob(ranks, source).run(40, collective).take_job();
    // The other links vary so much that the slower one is no finding.
    for (Link& link : job.links)
      for (std::size_t at = 0; link.receiver->rank != 0 && at < link.transfers.size(); at += 5)
        link.transfers[at].wire *= 3;
    return judge(job);
  };
  const Verdict verdict = verdict_on(2, Source::kProxy, 4);
  CHECK(verdict.findings.empty());
  REQUIRE(doubt_in<doubt::RankOrItsLink>(verdict));
  CHECK(doubt_in<doubt::RankOrItsLink>(verdict)->sender.number == 1);
  for (const Verdict& plain :
       {verdict_on(2, Source::kProxy, 1), verdict_on(2, Source::kGpu, 4), verdict_on(3, Source::kProxy, 4)}) {
    only_finding<LateRank>(plain);
    CHECK(plain.findings.front().rank.number == 0);
  }
}

TEST_CASE("among noisy links, a few messages that cost little must be far slower", "[slow_link]") {
  const auto is_named = [](int slowdown) {
    Collective collective{.link_slowdowns = {{1, slowdown}}};
    // The link then costs about 10%, however slow it is.
    for (int rank = 0; rank < 4; ++rank) collective.gpu_delays[rank] = slowdown * kMillisecond * 4 / 3;
    Job job = PretendJob(4).run(10, collective).take_job();
    for (Link& link : job.links)
      for (std::size_t at = 0; link.sender->rank != 1 && at < link.transfers.size(); at += 5)
        link.transfers[at].wire *= 3;
    return !judge(job).findings.empty();
  };
  CHECK(is_named(100));
  CHECK(!is_named(30));
}

TEST_CASE("links that are slow alike, or slow once, are no finding", "[slow_link]") {
  CHECK(
      judge(PretendJob(3).run(20, {.link_slowdowns = {{0, 8}, {1, 8}, {2, 8}}}).take_job()).findings.empty());
  CHECK(judge(PretendJob(4).run(20).run(1, {.link_slowdowns = {{0, 8}}}).take_job()).findings.empty());
}

TEST_CASE("too few messages clear no link", "[slow_link]") {
  CHECK(doubt_in<doubt::TooFewLinks>(judge(PretendJob(4).run(1).take_job())));
}

TEST_CASE("one post that is noted late makes no other message look slow", "[slow_link]") {
  std::vector<Capture> captures = PretendJob(4).run(20).take_captures();
  for (Capture& capture : captures) {
    for (auto& [connection, records] : capture.members.front().connections) {
      if (!connection.sends)
        for (ProxyStep& step : records.steps) step.wait += kMillisecond;  // receives are posted early
      if (connection.sends && connection.peer == 0) records.steps[9].time += 8 * kMillisecond;
    }
  }
  Job job;
  job.append(std::move(captures));
  CHECK(judge(job).findings.empty());
}

TEST_CASE("the operation that makes the connections does not count", "[slow_link]") {
  CHECK(judge(PretendJob(4).run(1, {.link_slowdowns = {{0, 400}}}).run(20).take_job()).findings.empty());
}

TEST_CASE("equally slow links of one ring are all found, and together cost what one does", "[slow_link]") {
  const auto cost_of = [](std::size_t slow_links) {
    Collective collective;
    for (std::size_t link = 0; link < slow_links; ++link) collective.link_slowdowns[3 * link] = 20;
    const Verdict verdict = judge(PretendJob(15).run(20, collective).take_job());
    CHECK(verdict.findings.size() == slow_links);
    double cost = 0;
    for (const Finding& finding : verdict.findings) cost += finding.cost_share;
    return cost;
  };
  for (const std::size_t slow_links : {2, 3, 5})
    CHECK(cost_of(slow_links) == Approx(cost_of(1)).margin(0.02));
}

TEST_CASE("a switch is named only if no host explains its slow links as well", "[slow_link]") {
  const auto places_named = [](const std::vector<int>& slow_senders) {
    Collective collective;
    for (const int sender : slow_senders) collective.link_slowdowns[sender] = 20;
    Job job = PretendJob(12).run(20, collective).take_job();
    for (Process& process : job.processes)
      process.switches = {"leaf" + std::to_string(process.members.front().rank / 4), "spine"};
    std::set<std::string> places;
    for (const Finding& finding : judge(job).findings)
      places.insert(finding.rank.host + std::get<SlowLink>(finding.details).shared_switch);
    return places;
  };
  using Places = std::set<std::string>;
  CHECK(places_named({3, 4, 5, 6, 7}) == Places{"leaf1"});
  CHECK(places_named({3, 7}) == Places{"leaf1"});
  CHECK(places_named({3, 7, 11}) == Places{"spine"});
  CHECK(places_named({3, 4, 5, 6, 7, 9, 10}) == Places{"leaf1", "gpu-10"});
  CHECK(places_named({3, 4}) == Places{"gpu-4"});
  CHECK(places_named({3, 4, 11, 0}) == Places{"gpu-0", "gpu-4"});
}
