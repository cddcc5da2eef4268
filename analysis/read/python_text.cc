#include "analysis/read/python_text.h"

#include <algorithm>

namespace ringside::analysis {
namespace {

bool has_any_of(std::initializer_list<std::string_view> parts, std::string_view text) {
  return std::ranges::any_of(
      parts, [text](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

}  // namespace

// The last is of a data loader whose worker got the signal.
bool is_request_to_stop(const PythonException& exception) {
  return has_any_of({"KeyboardInterrupt", "SignalException", "SIGTERM"}, exception.type) ||
         has_any_of({"killed by signal: Terminated"}, exception.message);
}

bool is_error_of_communication(const PythonException& exception) {
  return has_any_of({"DistBackendError", "DistNetworkError", "DistStoreError"}, exception.type) ||
         has_any_of({"NCCL error", "NCCL Error", "NCCL communicator", "/gloo/"}, exception.message);
}

bool is_frame_of_torch_distributed(std::string_view frame) {
  return has_any_of({"(distributed_c10d.py:", "(rendezvous.py:"}, frame);
}

bool is_frame_of_shutdown(std::string_view frame) { return frame == "Py_Finalize"; }

bool is_frame_of_leaving(std::string_view frame) {
  return frame.starts_with("destroy_process_group") || frame.starts_with("_abort_process_group") ||
         is_frame_of_shutdown(frame);
}

// "checkpoint" alone would also be the recomputing of activations.
bool is_frame_of_saving(std::string_view frame) {
  const std::string_view function = frame.substr(0, frame.find(' '));
  return function == "save" || has_any_of({"save_", "_save", "write_checkpoint"}, function);
}

}  // namespace ringside::analysis
