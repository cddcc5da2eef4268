#pragma once

#include <string>

namespace ringside::cli {

struct DoctorOptions {
  std::string nccl, python, token_file, watch;
  bool json = false;
};

}  // namespace ringside::cli
