#include "plugin/join/fabric_posts.h"

#include <cerrno>

#include "common/base/percentile.h"
#include "plugin/base/interned_names.h"

namespace ringside {
namespace {

constexpr std::size_t kMaxPosts = 32768, kMaxEarly = 64;

void fail(Event& event, std::uint16_t error) {
  event.fabric.error = error;
  event.flags |= error == ECANCELED ? flag::kUnfinished : flag::kFailed;
  event.bytes = 0;
}

}  // namespace

Event FabricPosts::event_of(const Record& record, Name call) const {
  const FabricRecord& from = record.fabric;
  Event event{.kind = Kind::kFabric, .label = call, .bytes = from.bytes};
  event.origin = event.start = event.end = context_.time_of(record);
  event.fabric = {.endpoint = record.comm,
                  .retries = from.retries,
                  .link_mbps = from.link_mbps,
                  .step = -1,
                  .nic = from.nic};
  if (from.retries > 0) event.flags |= flag::kRetried;
  return event;
}

void FabricPosts::on_post(const Record& record) {
  const FabricRecord& from = record.fabric;
  Name& name = names_[static_cast<unsigned>(from.call)];
  if (name == Name::kNone) name = intern(kFabricCallNames[static_cast<unsigned>(from.call)]);
  Event event = event_of(record, name);
  event.fabric.posted_bytes = std::min<std::uint64_t>(from.bytes, UINT32_MAX);
  event.bytes -= from.overhead;
  if (is_outbound(from.call)) event.flags |= flag::kSend;
  if (from.queue == kNoQueue) {
    if (from.error != 0) {
      fail(event, from.error);
    } else if (is_receive(from.call)) {
      event.bytes = 0;
      event.flags |= flag::kSizeUnknown;
    }
    return context_.emit(event);
  }
  event.source = Source::kFabric;
  if (open_ == kMaxPosts) [[unlikely]]
    make_room();
  lines_[{from.context, from.domain, is_receive(from.call)}].push_back(
      {event, record.handle, record.ticks, from.queue, (record.flags & fabric_flag::kMany) != 0});
  ++open_;
  std::erase_if(early_,
                [&](const Record& early) { return early.fabric.context == from.context && complete(early); });
}

void FabricPosts::make_room() {
  std::vector<Ticks> times;
  times.reserve(open_);
  for (const auto& [key, line] : lines_)
    std::ranges::transform(line, std::back_inserter(times), &Post::posted);
  const Ticks median = percentile(times, 50);
  give_up(0, [&](const Post& post) { return post.posted <= median; });
}

void FabricPosts::erase(Place place) {
  --open_;
  place.line->second.erase(place.post);
  if (place.line->second.empty()) lines_.erase(place.line);
}

void FabricPosts::on_tie(const Record& record) {
  const FabricTie& tie = record.tie;
  const Event* op = transfers_.find(tie.op);
  const auto line = lines_.find({tie.context, tie.domain, is_receive(tie.call)});
  if (line == lines_.end()) return;
  const auto post =
      std::ranges::find(line->second.rbegin(), line->second.rend(), record.handle, &Post::handle);
  if (post == line->second.rend()) return;
  Event& event = post->event;
  if (tie.is_control) event.bytes = 0;
  if (!op) return;
  std::tie(event.comm, event.rank, event.peer, event.channel) =
      std::tie(op->comm, op->rank, op->peer, op->channel);
  std::tie(event.function, event.seq, event.replay, event.task, event.origin) =
      std::tie(op->function, op->seq, op->replay, op->task, op->origin);
  event.flags |= op->flags & (flag::kLeftOut | flag::kGraph | flag::kForeign);
  event.fabric.step = tie.step;
}

std::optional<FabricPosts::Place> FabricPosts::oldest_for(const Record& completion, bool receives) {
  const FabricRecord& from = completion.fabric;
  const auto line = lines_.find({from.context, from.domain, receives});
  if (line == lines_.end()) return std::nullopt;
  const Nanos time = context_.time_of(completion);
  std::optional<Place> found;
  for (auto post = line->second.begin(); post != line->second.end(); ++post) {
    const bool on_its_queue = post->queue == from.queue || post->queue == kAnyQueue;
    if (!on_its_queue || post->posted > completion.ticks || time > post->closed_at) continue;
    // Its context has been used again, so the completion that was lost was most likely its own.
    if (found) {
      context_.emit(unfinished(*found->post, 0));
      erase(*found);
      post->event.flags |= flag::kPartial;
    }
    found = {line, post};
    if (!may_have_completed(*post)) break;
  }
  return found;
}

bool FabricPosts::complete(const Record& completion) {
  using namespace fabric_flag;
  const std::uint8_t flags = completion.flags;
  const bool inbound = flags & (kReceived | kReleased | kWrittenByPeer), outbound = flags & kTransmitted;
  const auto transmitted = outbound || !inbound ? oldest_for(completion, /*receives=*/false) : std::nullopt;
  const auto received = inbound || !outbound ? oldest_for(completion, /*receives=*/true) : std::nullopt;
  if (!transmitted && !received) return false;
  if (transmitted && received)  // it may be either's
    for (const Place& place : {*transmitted, *received}) place.post->event.flags |= flag::kPartial;

  const Place found = transmitted ? *transmitted : *received;
  Post& post = *found.post;
  Event event = post.event;
  event.end = std::max(event.start, context_.time_of(completion));
  if (completion.fabric.error != 0) {
    fail(event, completion.fabric.error);
  } else if (!transmitted) {
    event.bytes = completion.fabric.bytes;
    if (!(flags & kSized)) event.flags |= flag::kSizeUnknown;
  }
  // A buffer that takes many messages is a slice for each, and may be released with none.
  const bool only_released =
      post.takes_many && (flags & kReleased) && event.bytes == 0 && completion.fabric.error == 0;
  if (!only_released) context_.emit(event);
  if (post.takes_many && !(flags & kReleased) && completion.fabric.error != ECANCELED) {
    post.event.origin = post.event.start = event.end;
    post.event.fabric.retries = 0;
    post.event.flags &= ~flag::kRetried;
  } else {
    erase(found);
  }
  return true;
}

void FabricPosts::on_completion(const Record& record) {
  // A peer's write uses up a posted receive only on some providers, and then has its context.
  const bool by_peer = record.flags & fabric_flag::kWrittenByPeer;
  if ((!by_peer || record.fabric.context != 0) && complete(record)) return;
  if (by_peer && record.fabric.error == 0) return context_.emit(event_of(record, intern("remote write")));
  if (early_.size() == kMaxEarly) forget_early(context_.time_of(early_.front()) + 1);
  early_.push_back(record);
}

Event FabricPosts::lone_error(const Record& completion) const {
  Event event = event_of(completion, intern("error"));
  if (completion.flags & fabric_flag::kTransmitted) event.flags |= flag::kSend;
  fail(event, completion.fabric.error);
  return event;
}

// Those of operations that are not recorded end here, and only their errors are news.
void FabricPosts::forget_early(Nanos before) {
  std::erase_if(early_, [&](const Record& completion) {
    if (context_.time_of(completion) >= before) return false;
    if (completion.fabric.error != 0) context_.emit(lone_error(completion));
    return true;
  });
}

// Completions that other threads read before it may be yet to come.
void FabricPosts::on_close(const Record& record) {
  const Nanos now = context_.time_of(record);
  for (auto& [key, line] : lines_)
    for (Post& post : line)
      if (post.event.fabric.endpoint == record.comm) post.closed_at = now;
  next_look_at_closed_ = std::min(next_look_at_closed_, now + kQuietWhenComplete);
}

Event FabricPosts::unfinished(const Post& post, Nanos now) const {
  Event event = post.event;
  event.flags |= flag::kUnfinished;
  if (!event.has(flag::kSend)) event.bytes = 0;
  if (now == 0 || may_have_completed(post))
    event.flags |= flag::kEndUnseen;
  else
    event.end = std::max(event.start, std::min(now, post.closed_at));
  return event;
}

template <typename Which>
void FabricPosts::give_up(Nanos now, Which which) {
  for (auto& [key, line] : lines_) {
    open_ -= line.remove_if([&](const Post& post) {
      if (!which(post)) return false;
      context_.emit(unfinished(post, now));
      return true;
    });
  }
  std::erase_if(lines_, [](const auto& entry) { return entry.second.empty(); });
}

void FabricPosts::sweep(Nanos now) {
  forget_early(now - kQuietWhenUnsure);
  if (now >= next_look_at_closed_) {
    next_look_at_closed_ = kForever;
    give_up(now, [&](const Post& post) {
      if (now - post.closed_at >= kQuietWhenComplete) return true;
      next_look_at_closed_ = std::min(next_look_at_closed_, post.closed_at + kQuietWhenComplete);
      return false;
    });
  }
}

void FabricPosts::abandon(Nanos now) {
  forget_early(kForever);
  give_up(now, [](const Post&) { return true; });
}

void FabricPosts::show_open(Nanos now, EventSink& sink) const {
  for (const auto& [key, line] : lines_)
    for (const Post& post : line) context_.emit(unfinished(post, now), sink);
  for (const Record& completion : early_)
    if (completion.fabric.error != 0) context_.emit(lone_error(completion), sink);
}

bool FabricPosts::any_in(const Window& window) const {
  const auto is_awaited = [&](const Post& post) {
    return window.holds(post.event) && !may_have_completed(post);
  };
  return std::ranges::any_of(lines_, [&](const auto& entry) {
    return !entry.first.receives && std::ranges::any_of(entry.second, is_awaited);
  });
}

}  // namespace ringside
