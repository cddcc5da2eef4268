// cuBLAS and cuBLASLt, as far as PyTorch's matrix products need them. A product takes the time of its FLOPs.
// Parameters after the last that matters are left out. Both libraries' status of success is 0.
#include <cstdint>
#include <cstring>

#include "../../gpu/compute.h"

using namespace cpugpu;

namespace {

// PyTorch gives cuBLASLt the handle that it got from cuBLAS.
struct Handle {
  StreamHandle stream = nullptr;
};

struct Matrix {
  uint64_t rows, columns;
  int32_t batch = 1;
};

using Pointer = const void*;
using Stride = long long;

Status multiply(const Handle* handle, double m, double n, double k, int batch = 1) {
  return launchCompute(handle->stream, 2 * m * n * k * batch);
}

template <typename T>
Status destroy(T* object) {
  delete object;
  return success;
}

}  // namespace

extern "C" {

// ---- cuBLAS ----

Status cublasCreate_v2(Handle** result) { return answer(result, new Handle); }
Status cublasDestroy_v2(Handle* handle) { return destroy(handle); }
Status cublasSetStream_v2(Handle* handle, StreamHandle stream) { return answer(&handle->stream, stream); }
Status cublasSetWorkspace_v2() { return success; }
Status cublasSetMathMode() { return success; }
Status cublasGetMathMode(Handle*, int* mode) { return answer(mode, 0); }
Status cublasSetPointerMode_v2() { return success; }
Status cublasGetPointerMode_v2(Handle*, int* mode) { return answer(mode, 0); }

Status cublasSgemm_v2(Handle* handle, int, int, int m, int n, int k) { return multiply(handle, m, n, k); }
Status cublasSgemmEx(Handle* handle, int, int, int m, int n, int k) { return multiply(handle, m, n, k); }
Status cublasGemmEx(Handle* handle, int, int, int m, int n, int k) { return multiply(handle, m, n, k); }
Status cublasSgemv_v2(Handle* handle, int, int m, int n) { return multiply(handle, m, n, 1); }

Status cublasSgemmStridedBatched(Handle* handle, int, int, int m, int n, int k, Pointer, Pointer, int, Stride,
                                 Pointer, int, Stride, Pointer, Pointer, int, Stride, int batch) {
  return multiply(handle, m, n, k, batch);
}
Status cublasGemmStridedBatchedEx(Handle* handle, int, int, int m, int n, int k, Pointer, Pointer, int, int,
                                  Stride, Pointer, int, int, Stride, Pointer, Pointer, int, int, Stride,
                                  int batch) {
  return multiply(handle, m, n, k, batch);
}

// ---- cuBLASLt ----

Status cublasLtMatmulDescCreate(char** result) { return answer(result, new char); }
Status cublasLtMatmulDescDestroy(char* description) { return destroy(description); }
Status cublasLtMatmulDescSetAttribute() { return success; }
Status cublasLtMatmulPreferenceCreate(char** result) { return answer(result, new char); }
Status cublasLtMatmulPreferenceDestroy(char* preference) { return destroy(preference); }
Status cublasLtMatmulPreferenceSetAttribute() { return success; }

Status cublasLtMatrixLayoutCreate(Matrix** result, int, uint64_t rows, uint64_t columns) {
  return answer(result, new Matrix{rows, columns});
}
Status cublasLtMatrixLayoutDestroy(Matrix* matrix) { return destroy(matrix); }
Status cublasLtMatrixLayoutSetAttribute(Matrix* matrix, int attribute, Pointer value) {
  constexpr int batchCount = 5;
  if (attribute == batchCount) std::memcpy(&matrix->batch, value, sizeof matrix->batch);
  return success;
}

Status cublasLtMatmulAlgoGetHeuristic(Handle*, Pointer, Matrix*, Matrix*, Matrix*, Matrix*, Pointer, int,
                                      void*, int* found) {
  return answer(found, 1);
}
// Transposed or not, A has m * k elements, and D has n columns.
Status cublasLtMatmul(Handle*, Pointer, Pointer, Pointer, const Matrix* a, Pointer, Matrix*, Pointer, Pointer,
                      Matrix*, Pointer, const Matrix* d, Pointer, Pointer, size_t, StreamHandle stream) {
  return launchCompute(stream, 2.0 * a->rows * a->columns * d->columns * d->batch);
}

}  // extern "C"
