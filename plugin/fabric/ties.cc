#include "plugin/fabric/ties.h"

#include <span>
#include <utility>

#include "plugin/capture/steps.h"

namespace ringside::fabric {
namespace {

// A step is striped over a GPU's rails, of which there are at most 4.
constexpr std::size_t kMostPosts = 8;
constexpr std::size_t kRemembered = 64;
constexpr std::uint64_t kLargestControlMessage = 1024;

struct Posting {
  // Since begin_step_posts().
  std::array<StepPost, kMostPosts> posts;
  std::size_t count;
  StepPost refused;  // the last call, if it met FI_EAGAIN
  bool ends_refused, began_with_nothing_owed;

  // aws-ofi-nccl accepts a step that libfabric has refused, and posts it from a later step's call. Until
  // these bytes have been posted, any write may be an earlier step's.
  std::int64_t owed;
  std::array<Handle, kRemembered> owing_steps;  // the latest
  std::size_t owing_count;
  std::array<std::uint64_t, kRemembered> queued_controls;  // their contexts
  std::size_t queued_control_count;

  std::span<const StepPost> since_begin() const { return {posts.data(), count <= kMostPosts ? count : 0}; }
};
thread_local Posting posting;

bool could_be_control(const StepPost& post) {
  return is_outbound(post.call) && !is_tagged_send(post.call) && post.bytes <= kLargestControlMessage;
}

void tie(Capture& capture, ThreadState& thread, Handle step, const StepPost& post, bool is_control = false) {
  const StepSlot* slot = find_step(capture, step);
  const Handle op = slot ? capture.slots[slot_of(step)].handle.get() : 0;
  Recorder(capture, thread)
      .tie_to_step(post.handle,
                   {post.context, op, post.domain, slot ? slot->index.get() : -1, post.call, is_control});
}

// The bytes of a step that has ended went some other way, or never will.
void forgive_ended_steps(Capture& capture) {
  const auto is_open = [&](Handle step) { return find_step(capture, step) != nullptr; };
  if (posting.owed > 0 && std::ranges::none_of(posting.owing_steps, is_open)) posting.owed = 0;
}

}  // namespace

void begin_step_posts(Capture& capture, ThreadState& thread, Handle step) {
  forgive_ended_steps(capture);
  thread.posting_step = step;
  thread.serves_nccl = true;
  posting.count = 0;
  posting.ends_refused = false;
  posting.owed = std::max<std::int64_t>(posting.owed, 0);
  posting.began_with_nothing_owed = posting.owed == 0;
}

bool carries_payload(std::uint64_t context, FabricCall call) {
  if (posting.queued_control_count == 0 || !is_outbound(call)) return true;
  const auto queued = std::span(posting.queued_controls).first(posting.queued_control_count);
  const auto found = std::ranges::find(queued, context);
  if (found == queued.end()) return true;
  *found = queued.back();
  --posting.queued_control_count;
  return false;
}

void note_post(const StepPost& post) {
  if (is_outbound(post.call)) posting.owed -= static_cast<std::int64_t>(post.bytes);
  if (posting.count < kMostPosts) posting.posts[posting.count] = post;
  ++posting.count;
  posting.ends_refused = false;
}

void note_refusal(const StepPost& post) {
  posting.refused = post;
  posting.ends_refused = true;
}

void tie_sends(Capture& capture, ThreadState& thread, Handle step, std::uint64_t bytes) {
  if (std::exchange(thread.posting_step, 0) != step) return;
  std::uint64_t posted = 0;
  for (const StepPost& post : posting.since_begin()) posted += is_outbound(post.call) ? post.bytes : 0;
  if (posting.began_with_nothing_owed && posted == bytes && !posting.ends_refused)
    for (const StepPost& post : posting.since_begin())
      if (is_outbound(post.call)) tie(capture, thread, step, post);
  posting.owed += static_cast<std::int64_t>(bytes);
  if (posting.owed > 0) posting.owing_steps[posting.owing_count++ % kRemembered] = step;
}

void tie_receive(Capture& capture, ThreadState& thread, Handle step) {
  const Handle begun = std::exchange(thread.posting_step, 0);
  if (begun == 0) return;
  // NCCL may begin several steps, and make one call for them all.
  const Handle owner = begun == step ? step : 0;
  const auto posts = posting.since_begin();
  const auto is_tagged = [](const StepPost& post) { return is_tagged_receive(post.call); };
  if (const auto receives = std::ranges::count_if(posts, is_tagged); receives > 0) {
    if (receives == 1 && owner) tie(capture, thread, owner, *std::ranges::find_if(posts, is_tagged));
    return;
  }
  // The network plugin retries what it has queued first, so the receive's own call is the last.
  if (posting.ends_refused) {
    if (could_be_control(posting.refused) && posting.queued_control_count < kRemembered)
      posting.queued_controls[posting.queued_control_count++] = posting.refused.context;
  } else if (!posts.empty() && could_be_control(posts.back())) {
    posting.owed += static_cast<std::int64_t>(posts.back().bytes);
    tie(capture, thread, owner, posts.back(), /*is_control=*/true);
  }
}

}  // namespace ringside::fabric
