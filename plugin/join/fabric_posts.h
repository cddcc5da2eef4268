// libfabric's open operations. A completion names its post by the program's context, and posts that share
// one are taken to complete in order.
#pragma once

#include <list>
#include <unordered_map>

#include "common/base/hash.h"
#include "plugin/join/transfers.h"

namespace ringside {

class FabricPosts {
 public:
  FabricPosts(JoinContext& context, const Transfers& transfers) : context_(context), transfers_(transfers) {}

  void on_post(const Record& record);
  void on_tie(const Record& record);
  void on_completion(const Record& record);
  void on_close(const Record& record);

  // Gives up on posts whose completion will not be seen, and on completions whose post will not.
  void sweep(Nanos now);
  void abandon(Nanos now);
  void show_open(Nanos now, EventSink& sink) const;
  // Receives are left out: programs keep them posted for as long as they run.
  bool any_in(const Window& window) const;

 private:
  struct Key {
    std::uint64_t context;
    std::uint32_t domain;
    bool receives;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const noexcept {
      return mix(key.context + key.domain * kGoldenRatio) + key.receives;
    }
  };
  struct Post {
    Event event;
    Handle handle;
    Ticks posted;
    std::uint32_t queue;
    bool takes_many;
    Nanos closed_at = kForever;
  };
  using Line = std::pmr::list<Post>;  // oldest first, and never empty
  using Lines = std::pmr::unordered_map<Key, Line, KeyHash>;
  struct Place {
    Lines::iterator line;
    Line::iterator post;
  };

  Event event_of(const Record& record, Name call) const;
  std::optional<Place> oldest_for(const Record& completion, bool receives);
  void erase(Place place);
  void make_room();
  // False if its post is not open.
  bool complete(const Record& completion);
  bool may_have_completed(const Post& post) const {
    return post.posted <= context_.capture.losses.last_completion.get();
  }
  // With a `now` of 0, how long it lasted is not known.
  Event unfinished(const Post& post, Nanos now) const;
  Event lone_error(const Record& completion) const;
  void forget_early(Nanos before);
  template <typename Which>
  void give_up(Nanos now, Which which);

  JoinContext& context_;
  const Transfers& transfers_;
  std::pmr::unsynchronized_pool_resource memory_;
  Lines lines_{&memory_};
  std::size_t open_ = 0;
  // A post is recorded once its call returns, by when another thread may have read its completion.
  std::vector<Record> early_;
  std::array<Name, kFabricCallNames.size()> names_{};
  Nanos next_look_at_closed_ = kForever;
};

}  // namespace ringside
