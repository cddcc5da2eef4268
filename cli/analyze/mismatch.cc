#include <map>

#include "cli/analyze/findings.h"
#include "cli/phrases.h"

namespace ringside::cli {
namespace {

struct Disagreement {
  const char* about;  // "function", "size", "type" or "root"
  std::vector<Party> parties;
};

// A send and its receive need only agree on the bytes.
auto terms_of(const Op& op) {
  const Shape& shape = *op.shape;
  return shape.is_p2p() ? std::tuple(Name::kSend, shape.bytes, Name::kNone, -1)
                        : std::tuple(shape.function, shape.bytes, shape.datatype, shape.peer);
}

// Ringside numbers sends, receives and bare calls by counting, which a lost event upsets for good.
std::optional<Disagreement> compare_terms(std::span<const Party> all) {
  const auto is_whole = [](const Party& party) {
    const Shape& shape = *party.op->shape;
    const bool counted = shape.is_p2p() || (shape.flags & flag::kApiOnly);
    return !shape.only_position && (!counted || party.seat->owner->process->dropped == 0);
  };
  const auto first = std::ranges::find_if(all, is_whole);
  const auto odd = std::ranges::find_if(all, [&](const Party& party) {
    return is_whole(party) && terms_of(*party.op) != terms_of(*first->op);
  });
  if (odd == all.end()) return std::nullopt;
  const Shape &one = *first->op->shape, &other = *odd->op->shape;
  Disagreement found{!one.is_p2p() && one.datatype != other.datatype ? "type"
                     : one.bytes != other.bytes                      ? "size"
                                                                     : "root"};
  std::ranges::copy_if(all, std::back_inserter(found.parties), is_whole);
  return found;
}

// Visits each collective with the key of the one called just before it. A communicator's first has an empty
// key.
template <typename Visit>
void for_each_succession(const Seat& seat, Visit visit) {
  std::vector<const Op*> calls;
  for (const Op& op : seat.ops)
    if (!op.shape->is_p2p() && !(op.shape->flags & flag::kCopyEngine)) calls.push_back(&op);
  std::ranges::stable_sort(calls, {}, &Op::call);
  const std::vector<Period>& traced = seat.owner->process->traced;
  const auto capture_of = [&](const Op& op) {
    return std::ranges::upper_bound(traced, op.end(), {}, &Period::start);
  };
  const Op* before = nullptr;
  for (const Op* op : calls) {
    // A map may leave out what lay between, unless everything has long stood still.
    const bool follows = !before ? op->number == 0
                         : before->shape->only_position
                             ? op->blocked >= kSecond
                             : capture_of(*before) == capture_of(*op) || op->shape->is_open();
    if (follows && !op->shape->only_position) visit(before ? before->key() : OpKey(), *op);
    before = op;
  }
}

// Whether `own` took the place of `other`, and the trace does not merely lack a record of it.
bool stands_in_for(const Party& own, const Party& other) {
  if (own.seat->find(other.op->key())) return true;
  if (own.seat->has_reached(other.op->key()) || own.seat->owner->process->dropped > 0) return false;
  return own.op->shape->is_open() || other.op->shape->is_open() || !other.seat->has_reached(own.op->key());
}

// NCCL numbers each function apart, so a wrong function shows as a different successor.
std::vector<Disagreement> compare_orders(const Comm& comm) {
  std::map<OpKey, Party> successors;
  std::map<OpKey, Disagreement> disputed;
  for (const Seat* seat : comm.seats) {
    for_each_succession(*seat, [&](const OpKey& before, const Op& op) {
      const Party own{seat, &op}, other = successors.try_emplace(before, own).first->second;
      if (op.shape->function != other.op->shape->function && stands_in_for(own, other) &&
          stands_in_for(other, own))
        disputed[before].about = "function";
    });
  }
  if (disputed.empty()) return {};
  for (const Seat* seat : comm.seats) {
    for_each_succession(*seat, [&](const OpKey& before, const Op& op) {
      if (const auto found = disputed.find(before); found != disputed.end())
        found->second.parties.push_back({seat, &op});
    });
  }
  std::vector<Disagreement> all;
  all.reserve(disputed.size());
  for (auto& [before, disagreement] : disputed) all.push_back(std::move(disagreement));
  return all;
}

std::string call_text(const Op& op) {
  const Shape& shape = *op.shape;
  return words(op_text(op), " with ", count_of(shape.bytes, "byte"), " of ", text_of(shape.datatype),
               shape.peer >= 0 && !shape.is_p2p() ? words(" and root ", shape.peer) : "");
}

std::size_t earlier_uses(const Party& party) {
  return std::ranges::count_if(party.seat->ops, [&](const Op& op) {
    return op.call < party.op->call && terms_of(op) == terms_of(*party.op);
  });
}

Finding describe(const Disagreement& disagreement, const Comm& comm) {
  std::map<decltype(terms_of({})), std::vector<Party>> by_terms;
  for (const Party& party : disagreement.parties) by_terms[terms_of(*party.op)].push_back(party);
  std::vector<std::vector<Party>> camps;
  camps.reserve(by_terms.size());
  for (auto& [terms, camp] : by_terms) camps.push_back(std::move(camp));
  // The fewest first. Of camps of one size, the one that broke with its own past is likelier wrong.
  std::ranges::sort(camps, {}, [](const std::vector<Party>& camp) {
    return std::tuple(camp.size(), earlier_uses(camp.front()), -camp.front().seat->rank);
  });
  const Party &odd = camps.front().front(), &usual = camps.back().front();
  const bool tied = camps.front().size() == camps.back().size();

  Finding finding = blame(Finding::kMismatch, *odd.seat->owner, &comm);
  finding.suspects.clear();
  std::vector<int> ranks;
  for (const std::vector<Party>& camp : camps) {
    ranks.clear();
    for (const Party& party : camp) ranks.push_back(party.seat->owner->number);
    if (tied || &camp != &camps.back())
      finding.suspects.insert(finding.suspects.end(), ranks.begin(), ranks.end());
    finding.evidence.push_back(
        words("Called on ", list_of("rank", ranks), ": ", call_text(*camp.front().op), "."));
  }
  finding.summary = words(rank_text(*odd.seat->owner), " disagrees on the ", disagreement.about, " in ",
                          comm.title(), ": it calls ", call_text(*odd.op), ", against ", call_text(*usual.op),
                          " on ", list_of("rank", ranks));
  if (tied) finding.evidence.emplace_back("Can't tell which side is wrong, because there is no majority.");
  finding.evidence.emplace_back(
      "NCCL does not check this. It hangs, fails, or gives wrong results from here on.");
  finding.next =
      "code that branches on the rank or on the data before this call, such as an uneven last batch.";
  finding.facts = {{"differs_in", disagreement.about},
                   {"function", std::string(text_of(odd.op->shape->function))},
                   {"seq", static_cast<std::int64_t>(odd.op->seq())}};
  return finding;
}

}  // namespace

// Only a communicator's first is reported, as it puts all that follows out of step.
void find_mismatches(const Job& job, Verdict& verdict) {
  for (const Comm& comm : job.comms) {
    std::optional<Disagreement> first;
    const auto consider = [&](const Disagreement& found) {
      const auto place = [](const Disagreement& one) {
        return std::pair(one.parties[0].seat->rank, one.parties[0].op->call);
      };
      if (!first || place(found) < place(*first)) first = found;
    };
    for (const Disagreement& found : compare_orders(comm)) consider(found);
    for_each_meeting(comm, [&](std::span<const Party> parties) {
      if (const auto found = compare_terms(parties)) consider(*found);
    });
    if (first) verdict.findings.push_back(describe(*first, comm));
  }
}

}  // namespace ringside::cli
