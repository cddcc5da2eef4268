// One sample, or one open operation, of a map.
#pragma once

#include "analysis/text/json.h"
#include "common/model/name_table.h"

namespace ringside::analysis {

Json sample_json(const ringside_sample& sample, const NameTable& names);
// With whose it is.
Json sample_line(const ringside_sample& sample, const NameTable& names, const ringside_process& process);
// Such as "AllReduce #12" or "Send #3 to 1".
std::string operation_text(const ringside_sample& sample, const NameTable& names);

}  // namespace ringside::analysis
