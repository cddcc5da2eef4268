// Unpacks tar and zip archives into files with no name, which go when they are closed.
#pragma once

#include <functional>
#include <string>

#include "common/base/descriptor.h"

namespace ringside::analysis {

bool has_name_of_archive(const std::string& path);
bool is_archive(const std::string& path);

struct ArchiveVisitor {
  // Whether to unpack an entry. It is told of all but folders.
  std::function<bool(const std::string& name, bool is_file)> wants;
  std::function<void(const std::string& name, Descriptor file)> take;
};
// Throws std::runtime_error where it cannot go on. What it has handed over stays good.
void unpack(const std::string& path, const ArchiveVisitor& visitor);

// For what can be read only once.
Descriptor copy_of_stream(int stream);

}  // namespace ringside::analysis
