#pragma once

namespace ringside {

// CUDA's number for the calling thread's GPU, or -1. It never loads or initialises the driver.
int current_gpu();

}  // namespace ringside
