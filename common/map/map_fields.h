// sample_map.h described field by field, from which the map's BTF is made.
#pragma once

#include <ringside/sample_map.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

#include "common/map/layout.h"

namespace ringside {

struct FieldType;

struct Field {
  const char* name;
  std::size_t offset;
  const FieldType* type;
  std::size_t elements;  // 0 unless it is an array
};

struct FieldType {
  enum Shape { kUnsigned, kSigned, kChar, kStruct } shape;
  const char* name;
  std::size_t bytes;
  std::span<const Field> fields{};
};

template <typename T>
constexpr FieldType describe_integer() {
  if (std::is_same_v<T, char>) return {FieldType::kChar, "char", 1};
  constexpr std::size_t kIndex = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  if (std::is_signed_v<T>)
    return {FieldType::kSigned, std::array{"s8", "s16", "s32", "s64"}[kIndex], sizeof(T)};
  return {FieldType::kUnsigned, std::array{"u8", "u16", "u32", "u64"}[kIndex], sizeof(T)};
}

template <typename T>
inline constexpr FieldType kTypeOf = describe_integer<T>();

// True if the fields follow each other with no gap and fill the struct, so none can be forgotten.
constexpr bool tiles(std::span<const Field> fields, std::size_t bytes) {
  std::size_t next = 0;
  for (const Field& field : fields) {
    if (field.offset != next) return false;
    next += field.type->bytes * (field.elements ? field.elements : 1);
  }
  return next == bytes;
}

#define F(member)                                                                          \
  Field {                                                                                  \
#member, offsetof(S, member), &kTypeOf < std::remove_extent_t < decltype(S::member)>>, \
        std::extent_v < decltype(S::member)>                                               \
  }
#define DESCRIBE(Struct, ...)                                                \
  namespace fields_of_##Struct {                                             \
    using S = Struct;                                                        \
    inline constexpr std::array kFields{__VA_ARGS__};                        \
    static_assert(tiles(kFields, sizeof(S)));                                \
  }                                                                          \
  template <>                                                                \
  inline constexpr FieldType kTypeOf<Struct> {                               \
    FieldType::kStruct, #Struct, sizeof(Struct), fields_of_##Struct::kFields \
  }

DESCRIBE(ringside_sample, F(sequence), F(start_unix_ns), F(duration_ns), F(bytes), F(comm), F(seq),
         F(wait_gpu_ns), F(wait_credit_ns), F(wait_wire_ns), F(wait_flush_ns), F(data_ready_unix_ns),
         F(weight), F(replay), F(rank), F(ranks), F(peer), F(step), F(channel), F(flags), F(kind),
         F(duration_source), F(waiting_for), F(function), F(datatype), F(algorithm), F(protocol), F(nic),
         F(call), F(reserved), F(endpoint));
DESCRIBE(ringside_map_header, F(magic), F(version), F(sample_capacity), F(samples_written),
         F(heartbeat_unix_ns), F(sample_weight), F(exited));
DESCRIBE(ringside_process, F(start_unix_ns), F(start_ticks), F(pid_namespace), F(pid), F(uid), F(rank),
         F(world_size), F(host), F(job));
DESCRIBE(ringside_total, F(count), F(bytes), F(duration_ns));
DESCRIBE(ringside_losses, F(ring_full), F(no_slot), F(no_parent), F(trace_overflow), F(stale_handles),
         F(bad_gpu_stamps));
DESCRIBE(ringside_recorder, F(cpu_ns), F(gpu_plus_one), F(paused), F(job_is_slurms), F(core_wait_percent),
         F(reserved));
DESCRIBE(ringside_name, F(text));
DESCRIBE(ringside_position, F(unix_ns), F(seq), F(peer), F(function), F(kind), F(gpu_timing), F(reserved));
DESCRIBE(ringside_communicator, F(comm), F(rank), F(ranks), F(nodes), F(closed), F(last_enqueued),
         F(last_finished), F(name));
DESCRIBE(ringside_state, F(sequence), F(communicator_count), F(open_count), F(communicators), F(open));
DESCRIBE(ringside_map, F(header), F(process), F(totals), F(losses), F(recorder), F(names), F(state),
         F(samples));
DESCRIBE(ringside_summary, F(event), F(task), F(call_unix_ns), F(pause_us), F(overlap_ns), F(pid),
         F(shows_arrival), F(is_pending), F(reserved));
DESCRIBE(ringside_delays, F(total_ns), F(longest_end_unix_ns), F(longest_us), F(count));
DESCRIBE(ringside_digest, F(start_unix_ns), F(duration_ns), F(steps), F(calls), F(bytes), F(step_ns),
         F(own_ns), F(nccl_ns), F(jitter_ns), F(stops), F(planned_stops), F(holds), F(long_waits_ns),
         F(short_stops), F(short_waits_ns), F(short_unseen_ns), F(comm), F(seq), F(function),
         F(short_delays_are_planned), F(is_timed), F(reserved));
DESCRIBE(ringside_digests, F(sequence), F(count), F(records));

inline constexpr std::array kFieldsOfSummaries{
    Field{"written", offsetof(ringside_summaries, written), &kTypeOf<std::uint64_t>, 0},
    Field{"capacity", offsetof(ringside_summaries, capacity), &kTypeOf<std::uint64_t>, 0},
    Field{"records", offsetof(ringside_summaries, records), &kTypeOf<ringside_summary>,
          kFullCapacity.summaries}};
inline constexpr std::size_t kEnvironmentAt =
    environment_offset(kFullCapacity.samples, kFullCapacity.summaries);
inline constexpr FieldType kSummariesOfMap{FieldType::kStruct, "ringside_summaries",
                                           kEnvironmentAt - sizeof(ringside_map), kFieldsOfSummaries};

// What later versions added comes after the fields of version 1, which keep their names.
inline constexpr auto kFieldsOfWholeMap = [] {
  std::array<Field, fields_of_ringside_map::kFields.size() + 4> fields{};
  std::ranges::copy(fields_of_ringside_map::kFields, fields.begin());
  fields.end()[-4] = {"summaries", sizeof(ringside_map), &kSummariesOfMap, 0};
  // As bytes: bpftool prints text that has a newline in a form that is not JSON.
  fields.end()[-3] = {"environment", kEnvironmentAt, &kTypeOf<std::uint8_t>, sizeof(ringside_environment)};
  fields.end()[-2] = {"digests", digests_offset(kFullCapacity), &kTypeOf<ringside_digests>, 0};
  fields.back() = {"ending", ending_offset(kFullCapacity), &kTypeOf<std::uint8_t>, sizeof(ringside_ending)};
  return fields;
}();
inline constexpr FieldType kWholeMap{FieldType::kStruct, "ringside_map", map_bytes(kFullCapacity),
                                     kFieldsOfWholeMap};
static_assert(tiles(kFieldsOfWholeMap, kWholeMap.bytes));
static_assert(kWholeMap.bytes < 4 << 20, "older kernels allow no larger value");

#undef DESCRIBE
#undef F

}  // namespace ringside
