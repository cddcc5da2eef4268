// The application's ranges, marks and training steps.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "plugin/join/context.h"

namespace ringside {

class Annotations {
 public:
  explicit Annotations(JoinContext& context) : context_(context) {}

  void on_record(const Record& record);
  void show_open(Nanos now, EventSink& sink) const;

 private:
  struct Thread {
    Handle text_owner = 0;
    std::string text;
    std::vector<Annotation> ranges;
    Nanos last_change = 0;  // a pause begins no earlier, so that it nests
  };

  // Ends the ranges at `depth` and deeper. Only one at exactly that depth can have been popped.
  void close_ranges(Thread& thread, std::uint32_t depth, Nanos now, bool popped);

  JoinContext& context_;
  std::unordered_map<std::uint32_t, Thread> threads_;
  std::optional<Annotation> step_;
};

}  // namespace ringside
