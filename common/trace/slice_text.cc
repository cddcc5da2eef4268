#include "common/trace/slice_text.h"

#include "common/base/text.h"

namespace ringside {

std::string_view SliceText::escaped(Name name) {
  std::string& quoted = escaped_[static_cast<unsigned>(name) % kMaxNames];
  if (quoted.empty()) quoted = json_string(names_[name]);
  return std::string_view(quoted).substr(1, quoted.size() - 2);
}

JsonCursor SliceText::name(JsonCursor out, const Event& event) {
  const bool sends = event.has(flag::kSend);
  using enum Kind;
  switch (event.kind) {
    case kProxyStep: return sends ? out("send step") : out("recv step");
    case kProxyOp:
      out = sends ? out("send to ", event.peer) : out("recv from ", event.peer);
      return event.has(flag::kForeign) ? out(" for rank ", event.rank) : out;
    case kColl:
    case kP2p:
    case kP2pGroup: return out(escaped(event.function));
    case kKernel: return out("kernel");
    case kFabric: return out(escaped(event.label));
    case kGroupApi: return out("ncclGroup");
    case kCallApi: return out("nccl", escaped(event.label));
    case kPlan: return out("plan");
    case kLaunch: return out("launch");
    case kNetIb: return out("IB request");
    case kNetSocket: return out("socket request");
    case kNetOther: return out("net request");
    case kCopySync: return out("sync");
    case kCopyBatch: return out("batch");
    case kProxyCtrl:
    case kKernelPhase: return out(escaped(event.label == Name::kNone ? Name::kUnknown : event.label));
  }
  return out;
}

template <typename Value>
[[gnu::always_inline]] inline void SliceText::put(JsonCursor& out, const Value& value, const Event& event,
                                                  std::string_view comm_hex) {
  using enum field::Unit;
  if constexpr (Value::kUnit == kHash) {
    out("\"", comm_hex, "\"");
  } else if constexpr (Value::kUnit == kName) {
    out("\"", escaped(value.get()), "\"");
  } else if constexpr (Value::kUnit == kKeyword) {
    out("\"", Value::text_for(value.get()), "\"");
  } else if constexpr (Value::kUnit == kText) {
    out(json_string(value.get()));
  } else if constexpr (Value::kUnit == kDuration) {
    out(Micros{value.get()});
  } else if constexpr (Value::kUnit == kTime) {
    out(Micros{std::max<Nanos>(value.get() - event.start, 0)});
  } else {
    out(value.get());
  }
}

[[gnu::always_inline]] inline JsonCursor SliceText::args_of_form(JsonCursor out, field::Kinds form,
                                                                 const Event& event, const Communicator& comm,
                                                                 std::string_view comm_hex) {
  char* const first_comma = out.position();
  const auto write = [&]<typename Value>(const auto& name, Value value, field::Traced traced, auto)
      __attribute__((always_inline)) {
    if (field::is_shown(traced, form, value)) {
      constexpr std::string_view kSuffix = field::suffix_in_trace(Value::kUnit);
      put(out(",\"", name, kSuffix, "\":"), value, event, comm_hex);
    }
    return false;
  };
  field::visit(event, comm, write);
  if (event.flags & ~flag::kSend) [[unlikely]] {
    for (const auto& [flag, name] : kFlagNames)
      if (event.has(flag)) out(",\"", name, "\":true");
  }
  *first_comma = '{';  // every kind has a field that is always shown
  return out("}");
}

JsonCursor SliceText::args(JsonCursor out, const Event& event, const Communicator& comm,
                           std::string_view comm_hex) {
  const field::Kinds form = field::form_in_trace(event);
  // With the form as a constant, the compiler keeps only a step's six rows of the table.
  if (form == field::kEndedStep) [[likely]]
    return args_of_form(out, field::kEndedStep, event, comm, comm_hex);
  if (form == field::kOps) return args_of_op(out, event, comm, comm_hex);
  return args_of_any_form(out, form, event, comm, comm_hex);
}

[[gnu::noinline]] JsonCursor SliceText::args_of_op(JsonCursor out, const Event& event,
                                                   const Communicator& comm, std::string_view comm_hex) {
  return args_of_form(out, field::kOps, event, comm, comm_hex);
}

[[gnu::noinline]] JsonCursor SliceText::args_of_any_form(JsonCursor out, field::Kinds form,
                                                         const Event& event, const Communicator& comm,
                                                         std::string_view comm_hex) {
  return args_of_form(out, form, event, comm, comm_hex);
}

}  // namespace ringside
