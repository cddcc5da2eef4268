// A struct's description in the kernel's BTF format, by which bpftool prints a map field by field.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/map/map_fields.h"

namespace ringside::bpf {

class BtfBuilder {
 public:
  // Returns its id.
  std::uint32_t add(const FieldType& type);
  std::string bytes() const;

 private:
  std::uint32_t add_type_of(const Field& field);
  std::uint32_t add_name(const char* name);
  std::uint32_t add_entry(const char* name, std::uint32_t kind, std::size_t members, std::size_t bytes);

  std::vector<std::uint32_t> words_;
  std::string names_ = std::string(1, '\0');
  std::uint32_t last_id_ = 0;
  std::map<const FieldType*, std::uint32_t> ids_;
};

}  // namespace ringside::bpf
