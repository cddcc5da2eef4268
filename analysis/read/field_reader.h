// Reads an event's fields from JSON, by the table in common/model/fields.h.
#pragma once

#include "analysis/read/json_file.h"
#include "common/model/name_table.h"
#include "common/model/sample.h"

namespace ringside::analysis {

// The event's kind and start must be set. Keys that are not fields or flags of that kind are passed over.
void read_trace_fields(Object args, StoredEvent& stored, NameTable& names);
void read_sample_fields(Object line, StoredEvent& stored, NameTable& names);

}  // namespace ringside::analysis
