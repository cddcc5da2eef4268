// The name and the args of each kind of slice.
#pragma once

#include "common/model/event.h"
#include "common/trace/json_cursor.h"

namespace ringside {

class SliceText {
 public:
  // Without the quotes.
  [[nodiscard]] JsonCursor name(JsonCursor out, const Event& event);
  // The members of "args", without the braces. `comm_hex` is the communicator's hash as text.
  [[nodiscard]] JsonCursor args(JsonCursor out, const Event& event, const Communicator& comm,
                                std::string_view comm_hex);

 private:
  void all_args(JsonCursor& out, const Event& event, const Communicator& comm, std::string_view comm_hex);
  void task_args(JsonCursor& out, const Event& event, const Communicator& comm);
  void fabric_args(JsonCursor& out, const Event& event, std::string_view comm_hex);
  void detail_args(JsonCursor& out, const Event& event);
  void named_arg(JsonCursor& out, std::string_view key, Name value);
  std::string_view escaped(Name name);

  std::array<std::string, kMaxNames> escaped_;
};

}  // namespace ringside
