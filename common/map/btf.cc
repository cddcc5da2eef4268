#include "common/map/btf.h"

#include <linux/btf.h>

namespace ringside::bpf {

std::uint32_t BtfBuilder::add_name(const char* name) {
  if (!name) return 0;
  const std::uint32_t offset = names_.size();
  names_.append(name).push_back('\0');
  return offset;
}

std::uint32_t BtfBuilder::add_entry(const char* name, std::uint32_t kind, std::size_t members,
                                    std::size_t bytes) {
  words_.push_back(add_name(name));
  words_.push_back(kind << 24 | members);
  words_.push_back(bytes);
  return ++last_id_;
}

std::uint32_t BtfBuilder::add(const FieldType& type) {
  if (const auto known = ids_.find(&type); known != ids_.end()) return known->second;
  if (type.shape != FieldType::kStruct) {
    const std::uint32_t encoding = type.shape == FieldType::kSigned ? BTF_INT_SIGNED
                                   : type.shape == FieldType::kChar ? BTF_INT_CHAR
                                                                    : 0;
    const std::uint32_t id = add_entry(type.name, BTF_KIND_INT, 0, type.bytes);
    words_.push_back(encoding << 24 | type.bytes * 8);
    return ids_[&type] = id;
  }
  // A struct's members must follow it directly, so their types go first.
  std::vector<std::uint32_t> members;
  for (const Field& field : type.fields) {
    members.push_back(add_name(field.name));
    members.push_back(add_type_of(field));
    members.push_back(field.offset * 8);
  }
  const std::uint32_t id = add_entry(type.name, BTF_KIND_STRUCT, type.fields.size(), type.bytes);
  words_.insert(words_.end(), members.begin(), members.end());
  return ids_[&type] = id;
}

std::uint32_t BtfBuilder::add_type_of(const Field& field) {
  const std::uint32_t element = add(*field.type);
  if (field.elements == 0) return element;
  const std::uint32_t index = add(kTypeOf<std::uint32_t>);
  const std::uint32_t id = add_entry(nullptr, BTF_KIND_ARRAY, 0, 0);
  words_.push_back(element);
  words_.push_back(index);
  words_.push_back(field.elements);
  return id;
}

std::string BtfBuilder::bytes() const {
  const std::uint32_t type_bytes = words_.size() * sizeof(std::uint32_t);
  const btf_header header{.magic = BTF_MAGIC,
                          .version = BTF_VERSION,
                          .hdr_len = sizeof(btf_header),
                          .type_len = type_bytes,
                          .str_off = type_bytes,
                          .str_len = static_cast<std::uint32_t>(names_.size())};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header)
      .append(reinterpret_cast<const char*>(words_.data()), type_bytes)
      .append(names_);
}

}  // namespace ringside::bpf
