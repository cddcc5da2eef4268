// The types that the table in fields.h gives to fields. Each refers to a value, and knows its unit and when
// it is not set. Setting one takes any number, as from a damaged file, and keeps it in range.
#pragma once

#include <algorithm>
#include <limits>

#include "common/base/text.h"
#include "common/model/bandwidth.h"
#include "common/model/limits.h"

namespace ringside::field {

enum class Unit {
  kNumber,
  kHash,      // written in hexadecimal
  kName,      // an id, written as its text
  kKeyword,   // one of a few words
  kDuration,  // NAME_us in a trace, and NAME_ns in a sample
  kTime,      // NAME_us after the slice's start in a trace, and NAME_unix_ns in a sample
  // These two follow from other fields, so they are written and never read.
  kRate,
  kText,
};

template <typename T>
struct Count {
  static constexpr Unit kUnit = Unit::kNumber;
  T& value;

  auto get() const { return value; }
  bool is_set() const { return value != 0; }
  void set(std::integral auto number) const { value = static_cast<T>(std::max<decltype(number)>(number, 0)); }
};
template <typename T>
Count(T&) -> Count<T>;

// A rank or a channel, or -1.
template <typename T>
struct Index {
  static constexpr Unit kUnit = Unit::kNumber;
  T& value;

  auto get() const { return value; }
  bool is_set() const { return value >= 0; }
  void set(std::int64_t number) const {
    value = static_cast<T>(number <= std::numeric_limits<T>::max() ? checked_rank(number) : -1);
  }
};
template <typename T>
Index(T&) -> Index<T>;

// How many ranks there are, or 0.
template <typename T>
struct Size : Count<T> {
  void set(std::int64_t number) const { this->value = std::max(checked_rank(number), 0); }
};
template <typename T>
Size(T&) -> Size<T>;

// Files have only the part of a task's handle that numbers it.
template <typename T>
struct TaskId : Count<T> {
  auto get() const { return this->value & kTaskIdMask; }
};
template <typename T>
TaskId(T&) -> TaskId<T>;

template <typename T>
struct Hash : Count<T> {
  static constexpr Unit kUnit = Unit::kHash;
};
template <typename T>
Hash(T&) -> Hash<T>;

template <typename T>
struct Named {
  static constexpr Unit kUnit = Unit::kName;
  T& value;

  Name get() const { return value; }
  bool is_set() const { return value != Name::kNone; }
  void set(auto id) const { value = static_cast<Name>(id); }
};
template <typename T>
Named(T&) -> Named<T>;

template <typename T>
struct Duration : Count<T> {
  static constexpr Unit kUnit = Unit::kDuration;

  bool is_set() const { return this->value > 0; }
  void set(std::integral auto span) const { this->value = checked_duration(span); }
};
template <typename T>
Duration(T&) -> Duration<T>;

// 0 if it was not seen.
template <typename T>
struct Time : Count<T> {
  static constexpr Unit kUnit = Unit::kTime;

  void set(Nanos time) const { this->value = time; }
};
template <typename T>
Time(T&) -> Time<T>;

// The rest are worked out from several members of the event, or from a bit field.
template <typename E>
struct OfEvent {
  E& event;

  static bool is_set() { return true; }
};

template <typename E>
struct TimeSinceCall : OfEvent<E> {
  static constexpr Unit kUnit = Unit::kDuration;

  Nanos get() const { return std::max<Nanos>(this->event.start - this->event.origin, 0); }
  void set(Nanos span) const { this->event.origin = this->event.start - checked_duration(span); }
};
template <typename E>
TimeSinceCall(E&) -> TimeSinceCall<E>;

template <typename E>
struct ReceivedBytes : OfEvent<E> {
  static constexpr Unit kUnit = Unit::kNumber;

  std::uint64_t get() const { return this->event.bytes - this->event.group.sent_bytes; }
  void set(std::uint64_t /*bytes*/) const {}
};
template <typename E>
ReceivedBytes(E&) -> ReceivedBytes<E>;

// A keyword's codes count from 0 to kLastCode, and text_for() gives the word of each.
template <typename E>
struct DurationSource : OfEvent<E> {
  static constexpr Unit kUnit = Unit::kKeyword;
  static constexpr auto kLastCode = static_cast<std::uint8_t>(Source::kCupti);

  static std::string_view text_for(std::uint8_t code) { return text_of(Source{code}); }
  std::uint8_t get() const { return static_cast<std::uint8_t>(this->event.source); }
  void set(std::uint8_t code) const { this->event.source = Source{std::min<std::uint8_t>(code, 15)}; }
};
template <typename E>
DurationSource(E&) -> DurationSource<E>;

template <typename E>
struct WaitingFor : OfEvent<E> {
  static constexpr Unit kUnit = Unit::kKeyword;
  static constexpr std::uint8_t kLastCode = kQueueWait;

  static std::string_view text_for(std::uint8_t code) { return text_of(Wait{code}); }
  std::uint8_t get() const {
    return this->event.has(flag::kUnfinished) ? this->event.waiting_for : kUnknownWait;
  }
  bool is_set() const { return get() != kUnknownWait; }
  void set(std::uint8_t code) const { this->event.waiting_for = std::min(Wait{code}, kUnknownWait); }
};
template <typename E>
WaitingFor(E&) -> WaitingFor<E>;

template <typename E>
struct Direction : OfEvent<E> {
  static constexpr Unit kUnit = Unit::kKeyword;
  static constexpr std::uint8_t kLastCode = 1;

  static std::string_view text_for(std::uint8_t code) { return code == 1 ? "send" : "recv"; }
  std::uint8_t get() const { return this->event.has(flag::kSend); }
  void set(std::uint8_t code) const { this->event.flags |= code == 1 ? flag::kSend : 0; }
};
template <typename E>
Direction(E&) -> Direction<E>;

struct Rate {
  static constexpr Unit kUnit = Unit::kRate;
  const Event& event;
  int ranks;
  std::optional<double> Bandwidth::*which;

  double get() const { return (bandwidth_of(event, ranks).*which).value_or(0); }
  bool is_set() const { return (bandwidth_of(event, ranks).*which).has_value(); }
};

struct FabricErrorText {
  static constexpr Unit kUnit = Unit::kText;
  const Event& event;

  std::string get() const { return error_text(event.fabric.error); }
  // libfabric's own codes, from 256, follow the system's.
  bool is_set() const { return event.fabric.error != 0 && event.fabric.error < 256; }
};

}  // namespace ringside::field
