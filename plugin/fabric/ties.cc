#include "plugin/fabric/ties.h"

#include <span>
#include <utility>

#include "plugin/capture/steps.h"

namespace ringside::fabric {
namespace {

// A step is striped over a GPU's rails, of which there are at most 4.
constexpr std::size_t kMostPosts = 8;

struct StepPosts {
  std::array<StepPost, kMostPosts> posts;
  std::size_t count;
};
thread_local StepPosts step_posts;

template <typename Belongs, typename IsCertain>
void tie(Capture& capture, ThreadState& thread, Handle step, Belongs belongs, IsCertain is_certain) {
  const StepSlot* slot = find_step(capture, step);
  if (std::exchange(thread.posting_step, 0) != step || !slot || step_posts.count > kMostPosts) return;
  const auto posts = std::span(step_posts.posts).first(step_posts.count);
  std::uint64_t count = 0, bytes = 0;
  for (const StepPost& post : posts)
    if (belongs(post.call)) ++count, bytes += post.bytes;
  if (!is_certain(count, bytes)) return;
  const Handle op = capture.slots[slot_of(step)].handle.get();
  for (const StepPost& post : posts)
    if (belongs(post.call))
      Recorder(capture, thread)
          .tie_to_step(post.handle, {post.context, op, post.domain, slot->index.get(), post.call});
}

}  // namespace

void begin_step_posts(ThreadState& thread, Handle step) {
  thread.posting_step = step;
  step_posts.count = 0;
}

void note_post_in_step(ThreadState& thread, const StepPost& post) {
  if (step_posts.count < kMostPosts) step_posts.posts[step_posts.count] = post;
  if (++step_posts.count > kMostPosts) thread.posting_step = 0;
}

void tie_sends(Capture& capture, ThreadState& thread, Handle step, std::uint64_t bytes) {
  tie(capture, thread, step, is_outbound,
      [bytes](std::uint64_t, std::uint64_t posted) { return posted == bytes; });
}

void tie_receive(Capture& capture, ThreadState& thread, Handle step) {
  tie(capture, thread, step, is_tagged_receive,
      [](std::uint64_t count, std::uint64_t) { return count == 1; });
}

}  // namespace ringside::fabric
