// What the exceptions and the frames of Python and PyTorch mean. A frame is "FUNCTION (FILE:LINE)".
#pragma once

#include <string_view>

#include "common/model/ending.h"

namespace ringside::analysis {

bool is_request_to_stop(const PythonException& exception);
// As a rank raises when a peer has failed, or has not come.
bool is_error_of_communication(const PythonException& exception);

bool is_frame_of_torch_distributed(std::string_view frame);
// The plugin notes one as the interpreter begins to shut down.
bool is_frame_of_shutdown(std::string_view frame);
bool is_frame_of_leaving(std::string_view frame);
bool is_frame_of_saving(std::string_view frame);

}  // namespace ringside::analysis
