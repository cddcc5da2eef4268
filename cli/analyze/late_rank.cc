#include <map>

#include "cli/analyze/findings.h"
#include "cli/analyze/lateness.h"
#include "cli/analyze/stragglers.h"
#include "cli/phrases.h"

namespace ringside::cli {
namespace {

constexpr double kNotableSingleDelay = 0.1;

struct Habit {
  Name function{};
  std::size_t late_ops = 0, ops = 0;
  double typical = 0;
  double by_host = 0, by_gpu = 0;  // nanoseconds of lateness
};

// The GPU was late if the call lay in its queue for longer than on other ranks, or if it had the call
// before the previous operation ended, and was not starved of work.
bool gpu_was_late(const Lateness& lateness, const std::vector<Period>& in_nccl) {
  const Op& op = *lateness.party.op;
  if (lateness.extra_queue >= lateness.late / 2) return true;
  const auto current = std::ranges::lower_bound(in_nccl, op.arrival, {}, &Period::end);
  if (current == in_nccl.begin() || current == in_nccl.end() || current->start < op.arrival) return false;
  const Nanos previous_end = std::prev(current)->end;
  return op.call < previous_end && static_cast<double>(op.arrival - previous_end) >= lateness.late / 2;
}

Habit habit_of(std::vector<Lateness> all, const Straggler& straggler) {
  std::map<Name, double> totals;
  for (const Lateness& one : all) totals[one.party.op->shape->function] += one.late;
  const double weight = all.front().party.op->shape->weight;
  const auto telling = [&](const auto& entry) {
    return std::pair(involves_all(entry.first) && entry.second * weight >= kLeastNoticed * straggler.span,
                     entry.second);
  };
  Habit habit{std::ranges::max_element(totals, {}, telling)->first};
  std::erase_if(all, [&](const Lateness& one) { return one.party.op->shape->function != habit.function; });
  std::ranges::sort(all, std::greater(), &Lateness::late);
  // An arrival counts as late if it is a fair part of those that make up the worse half of the lateness.
  auto half = all.begin();
  for (double sum = half->late; sum < totals[habit.function] / 2 && half + 1 != all.end();)
    sum += (++half)->late;
  for (const Lateness& one : all) {
    if (habit.late_ops > 0 && one.late < half->late / 4) break;
    ++habit.late_ops;
    // A graph's replay has no call of its own.
    if (!(one.party.op->shape->flags & flag::kGraph))
      (gpu_was_late(one, straggler.in_nccl) ? habit.by_gpu : habit.by_host) += one.late;
  }
  habit.ops = all.size();
  habit.typical = all[habit.late_ops / 2].late;
  return habit;
}

using ByRank = std::map<const Rank*, const Straggler*>;

// Those that are late where they met the cause, or where they met such a victim.
std::vector<int> victims_of(const Straggler& cause, ByRank excused) {
  std::vector<int> victims;
  std::set<const Comm*> visited;
  for (std::vector<const Seat*> seats = cause.late_in; !seats.empty();) {
    const Comm* comm = seats.back()->communicator;
    seats.pop_back();
    if (!visited.insert(comm).second) continue;
    for (const Seat* seat : comm->seats) {
      const auto victim = excused.extract(seat->owner);
      if (!victim) continue;
      victims.push_back(seat->owner->number);
      seats.insert(seats.end(), victim.mapped()->late_in.begin(), victim.mapped()->late_in.end());
    }
  }
  std::ranges::sort(victims);
  return victims;
}

bool has_gpu_times(const Seat& seat) {
  return std::ranges::any_of(seat.ops, [](const Op& op) { return op.shape->source >= Source::kGpu; });
}

bool is_on_host_of(const Seat& seat, const Rank& rank) {
  return seat.owner->process->identity().host == rank.process->identity().host;
}

// Without GPU timing, a wait for a rank of the same host cannot be seen.
std::vector<const Rank*> hidden_behind(const Rank& rank) {
  std::vector<const Rank*> hidden;
  for (const Seat* seat : rank.seats) {
    const auto untimed = [](const Seat* one) {
      return !one->ops.empty() && std::ranges::none_of(one->ops, &Shape::is_timed, &Op::shape);
    };
    if (has_gpu_times(*seat)) continue;
    for (const Seat* other : seat->communicator->seats)
      if (is_on_host_of(*other, rank) && (untimed(seat) || untimed(other))) hidden.push_back(other->owner);
  }
  return hidden;
}

// Without GPU timing, a rank seems to have left an operation once its own network work is done, though its
// GPU may still wait for a slow link elsewhere in the communicator.
bool may_wait_for_link(const Straggler& straggler, const Finding& link) {
  if (link.kind != Finding::kSlowLink || link.cost_share < straggler.cost() / 3) return false;
  if (link.rank == straggler.rank->number) return false;
  // Its receiver ends last and so comes last to the next operation, which is rarely sampled too.
  if (is_sampled(*link.process) && link.receiver == straggler.rank) return true;
  return std::ranges::any_of(link.comm->seats, [&](const Seat* seat) {
    return is_on_host_of(*seat, *straggler.rank) && !has_gpu_times(*seat);
  });
}

void say_which_part(Finding& finding, const Habit& habit) {
  const char* part = "unknown";
  if (is_sampled(*finding.process)) {
    finding.evidence.emplace_back(
        "These are estimates from samples, which cannot tell whether its host or its GPU was late.");
    finding.next = "a trace of all ranks, from `ringside trace`.";
  } else if (habit.by_gpu > habit.by_host) {
    part = "gpu";
    finding.evidence.emplace_back("Its GPU was late: its host made the calls in time.");
    finding.next =
        "that GPU's clocks, temperature, power limit and errors (nvidia-smi -q), and whether it gets more "
        "work.";
  } else if (habit.by_host > 0) {
    part = "host";
    finding.evidence.emplace_back(
        "Its host was late: it made the calls late, and its GPU then ran them as promptly as the others.");
    finding.next =
        "that process's data loader, garbage collection, CPU affinity, and other load on its host.";
  } else {
    finding.evidence.emplace_back(
        "Can't tell whether its host or its GPU was late, because these are graph replays.");
    finding.next = "that rank with a PyTorch or Nsight trace, and its GPU with nvidia-smi -q.";
  }
  finding.facts.emplace_back("part", part);
}

Finding describe(const Straggler& cause, const Habit& habit, const std::vector<int>& victims) {
  const Comm& comm = *cause.late_in.front()->communicator;
  Finding finding = blame(Finding::kLateRank, *cause.rank, &comm);
  finding.cost_share = cause.cost();
  finding.cost_ns = cause.cost() * cause.span;
  const double how_often = static_cast<double>(habit.late_ops) / static_cast<double>(habit.ops);
  finding.summary =
      words(rank_text(*cause.rank), " arrives ", span_text(habit.typical), " late in ",
            percent_text(how_often), " of ", text_of(habit.function), "s, which costs ",
            is_sampled(*cause.rank->process) ? "up to " : "", percent_text(cause.cost()), " of the run");
  const auto outside = [&](double share) { return percent_text(1 - (1 - share) / cause.overlap()); };
  finding.evidence = {
      words("It is late in ", habit.late_ops, " of ", habit.ops, " in ", comm.title(), "."),
      words("It spends ", outside(cause.own_share), " of its time outside NCCL, and its peers ",
            outside(cause.peers_own_share), ", so it is not passing on a wait.")};
  say_which_part(finding, habit);
  if (!victims.empty())
    finding.evidence.push_back(words("Late too, but only after waiting: ", list_of("rank", victims), "."));
  finding.facts.insert(finding.facts.end(), {{"function", std::string(text_of(habit.function))},
                                             {"late_ns", static_cast<std::int64_t>(habit.typical)},
                                             {"late_share", how_often},
                                             {"victims", victims}});
  return finding;
}

// In a trace a receive arrives with the sends of its group, which samples rarely hold too.
bool waits_unseen_in_samples(const Rank& rank) {
  double waited = 0;
  for (const Seat* seat : rank.seats)
    for (const Op& op : seat->ops)
      if (op.shape->function == Name::kRecv && !op.shape->arrival_known)
        waited += static_cast<double>(op.blocked) * op.shape->weight;
  return waited > kLeastCost * time_within(rank.process->traced, {0, kForever});
}

void note_doubts(const Job& job, const Stragglers& stragglers, const ByRank& excused, Verdict& verdict) {
  const bool found = !verdict.findings.empty();
  if (!found && job.is_sampled() && std::ranges::any_of(job.ranks, waits_unseen_in_samples))
    verdict.cannot_tell.emplace_back(
        "whether a rank is late in sends and receives, as of an all-to-all, because a sampled receive shows "
        "no arrival without GPU stamps. Trace all ranks.");
  else if (!stragglers.untimed.empty())
    verdict.cannot_tell.push_back(words(
        "whether any of ", list_of("rank", stragglers.untimed),
        " is late, because too few of their arrivals can be compared. Trace or sample more steps on all "
        "ranks at once; NVLink work, broadcasts and lone receives also need RINGSIDE_GPU_TIMING=on."));
  if (found) return;
  std::vector<int> unsure, by_chance;
  for (const auto& [rank, straggler] : excused) {
    if (straggler->may_be_chance) {
      if (straggler->proven_cost >= kLeastCost) by_chance.push_back(rank->number);
    } else if (straggler->proven_cost >= kLeastNoticed)
      verdict.cannot_tell.push_back(words("whether ", rank_text(*rank),
                                          " is slow, because its lateness costs only ",
                                          percent_text(straggler->proven_cost), " of the run."));
    else if (straggler->unsure_share >= kLeastNoticed)
      unsure.push_back(rank->number);
  }
  if (!by_chance.empty())
    verdict.cannot_tell.push_back(words("whether ", list_of("rank", by_chance),
                                        by_chance.size() == 1 ? " is" : " are",
                                        " slow, because so few samples can differ that much by chance. "
                                        "Sample for longer, or trace all ranks."));
  if (!unsure.empty())
    verdict.cannot_tell.push_back(words("why ", list_of("rank", unsure),
                                        " came late, because receives and broadcasts show no arrival without "
                                        "RINGSIDE_GPU_TIMING=on."));
  if (const auto& [seat, late, share] = stragglers.worst_single_delay; share >= kNotableSingleDelay)
    verdict.cannot_tell.push_back(words("whether ", rank_text(*seat->owner),
                                        " is slow, because its delay of ", span_text(late),
                                        " did not recur. Trace for longer."));
}

}  // namespace

void find_late_ranks(const Job& job, Verdict& verdict) {
  const Stragglers stragglers = find_stragglers(job);
  std::vector<const Straggler*> causes;
  ByRank excused;
  std::map<const Comm*, std::map<const Seat*, std::vector<Lateness>>> arrivals;
  for (const Straggler& straggler : stragglers.late) {
    const auto explains = [&](const Finding& finding) { return may_wait_for_link(straggler, finding); };
    if (straggler.proven_cost < kLeastCost || straggler.may_be_chance ||
        std::ranges::any_of(verdict.findings, explains)) {
      excused[straggler.rank] = &straggler;
      continue;
    }
    causes.push_back(&straggler);
    arrivals[straggler.late_in.front()->communicator][straggler.late_in.front()];
  }
  for (auto& [comm, by_seat] : arrivals) {
    for_each_lateness(*comm, [&wanted = by_seat](const Lateness& lateness) {
      if (const auto found = wanted.find(lateness.party.seat); found != wanted.end())
        found->second.push_back(lateness);
    });
  }

  std::ranges::stable_sort(causes, std::greater(), &Straggler::cost);
  std::set<const Rank*> named;
  for (const Straggler* cause : causes) {
    if (named.contains(cause->rank)) continue;
    const Seat* seat = cause->late_in.front();
    Finding& finding = verdict.findings.emplace_back(
        describe(*cause, habit_of(arrivals[seat->communicator][seat], *cause), victims_of(*cause, excused)));
    for (const Rank* other : hidden_behind(*cause->rank))
      if (other != cause->rank && named.insert(other).second) finding.suspects.push_back(other->number);
    if (finding.suspects.size() == 1) continue;
    finding.summary +=
        words("; the cause may be any of ", list_of("rank", finding.suspects), " on that host");
    finding.evidence.emplace_back("Waits within a host cannot be seen without RINGSIDE_GPU_TIMING=on.");
  }
  note_doubts(job, stragglers, excused, verdict);
}

}  // namespace ringside::cli
