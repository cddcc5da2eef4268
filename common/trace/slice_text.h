// The name and the args of each kind of slice.
#pragma once

#include "common/model/fields.h"
#include "common/model/name_table.h"
#include "common/trace/json_cursor.h"

namespace ringside {

class SliceText {
 public:
  explicit SliceText(const NameTable& names) : names_(names) {}

  // Without the quotes.
  [[nodiscard]] JsonCursor name(JsonCursor out, const Event& event);
  // The value of "args". `comm_hex` is the communicator's hash as text.
  [[nodiscard]] JsonCursor args(JsonCursor out, const Event& event, const Communicator& comm,
                                std::string_view comm_hex);

 private:
  JsonCursor args_of_form(JsonCursor out, field::Kinds form, const Event& event, const Communicator& comm,
                          std::string_view comm_hex);
  JsonCursor args_of_op(JsonCursor out, const Event& event, const Communicator& comm,
                        std::string_view comm_hex);
  JsonCursor args_of_any_form(JsonCursor out, field::Kinds form, const Event& event, const Communicator& comm,
                              std::string_view comm_hex);
  template <typename Value>
  void put(JsonCursor& out, const Value& value, const Event& event, std::string_view comm_hex);
  std::string_view escaped(Name name);

  const NameTable& names_;
  std::array<std::string, kMaxNames> escaped_;
};

}  // namespace ringside
