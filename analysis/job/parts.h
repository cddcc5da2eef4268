// The parts of Job::append(), in the order in which they run.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// Keeps a capture's forwarded work with its process.
void keep_forwarded(Capture& capture, Process& process);

// Moves what has ended to the ranks that it belongs to, as far as they are known, and marks what is open. The
// members' operations must be in order, and are left so.
void return_forwarded(Job& job);

// One kernel runs a group, so its first send shows when the GPU reached the receives as well.
void share_arrivals_in_groups(CommMember& member, ShapeSet& shapes);

// The ranks of an NVLink node pass a collective's data through each other, so the network sees them as one.
// Each gets its node's span: from when the last of their GPUs arrived, to the end of their network work.
void share_arrivals_in_node(std::span<CommMember* const> node, const NameTable& names, ShapeSet& shapes);

// Gives each the span that follows from its calls and from the collectives around it. `members` are all of a
// communicator's.
void infer_broadcasts(std::span<CommMember* const> members, ShapeSet& shapes);

// The functions in which some two of those members give one replay different numbers.
std::set<Name> miscounted_among(std::span<const CommMember* const> members);

void add_links(const Comm& comm, std::vector<Link>& links);

// The widest communicator numbers them. If it leaves some out, the launcher's numbers serve. With none of
// those, as under vLLM or Ray, they keep the order that they have in each communicator.
void number_ranks(Job& job);

}  // namespace ringside::analysis
