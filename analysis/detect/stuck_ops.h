// The operations that have stopped moving.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct StuckOp {
  RankOp rank_op;
  double quiet;   // nanoseconds with no progress
  bool on_gpu;    // its own GPU has begun it, or may have
  bool reported;  // by the watchdog or an abort, or as good as that
};

// Whether its own GPU has begun that open operation, or may have.
bool is_on_gpu(const CommMember& member, const Op& op);

// For how long nothing must move before a rank is stuck, given its longest usual wait. A report by the
// watchdog or an abort has vouched for that already.
double patience_for(double longest_wait, bool is_reported);

// Each member's oldest open collective, and its oldest open send or receive for each peer.
std::vector<StuckOp> stuck_ops_of(const Comm& comm);

bool has_reported_a_hang(const Process& process);

bool is_work_of(const OpenWork& work, const Op& op);
bool is_send_of(const OpenWork& work, const Op& op);
bool is_receive_of(const OpenWork& work, const Op& op);

// The proxy ends a batch of receives together, so one can stay open with nothing left to wait for.
bool has_received_all(const RankOp& own);
// A kernel ends with the last of its peers, so a send or receive can stay open after its network work.
bool is_held_by_its_kernel_alone(const RankOp& own);

}  // namespace ringside::analysis
