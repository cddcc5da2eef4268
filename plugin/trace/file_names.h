// What traces and dumps are called.
#pragma once

#include "common/trace/metadata.h"

namespace ringside {

// `path` is a file, which is compressed if it ends in .gz, or a folder. In a folder, the name begins with
// `kind`.
std::string path_of_capture(const std::string& path, const char* kind, const CaptureInfo& info,
                            bool compresses);
// The part of such a name that says which host wrote it.
std::string host_in_file_name(const ringside_process& process);

}  // namespace ringside
