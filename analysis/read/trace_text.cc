#include "analysis/read/trace_text.h"

#include "common/base/descriptor.h"

namespace ringside::analysis {

TraceText::TraceText(const std::string& path) : file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) throw_error(errno, "cannot open it");
  unread_.resize(kPackedMagic.size());
  unread_.resize(read_file(unread_.data(), unread_.size()));
  if (unread_ != kPackedMagic) return;
  unread_.clear();
  packed_.emplace([this](char* buffer, std::size_t size) { return read_file(buffer, size); });
  writer_.emplace([this](std::string_view text) { unread_ += text; }, packed_->info(), packed_->names());
}

std::size_t TraceText::read_file(char* buffer, std::size_t size) {
  const int got = std::max(gzread(file_.get(), buffer, size), 0);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) throw_error(errno, "cannot read it");
  if (error == Z_DATA_ERROR) damage_ = "its gzip data is damaged";
  return got;
}

void TraceText::unpack_until(std::size_t size) {
  const auto add = [this](const auto& item) { writer_->add(item); };
  const PackedReader::Visitor visitor{
      add, add, add, [this](DroppedSoFar dropped) { writer_->note_dropped(dropped.events); }};
  while (writer_ && unread_.size() < size) {
    if (packed_->read_frame(visitor)) continue;
    if (packed_->is_damaged()) damage_ = "its packed data is damaged";
    writer_->end_events();
    writer_.reset();
  }
}

std::size_t TraceText::read(char* buffer, std::size_t size) {
  if (writer_) unpack_until(size);
  const std::size_t got = unread_.copy(buffer, size);
  unread_.erase(0, got);
  return packed_ ? got : got + read_file(buffer + got, size - got);
}

std::uint64_t TraceText::bytes_from_disk() const { return std::max<z_off_t>(gzoffset(file_.get()), 0); }

}  // namespace ringside::analysis
