// The CUDA runtime and driver calls that NCCL makes, for one pretended GPU whose memory is host
// memory. The signatures use plain types, so that one build serves CUDA 11, 12 and 13.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "attach.h"
#include "kernel.h"
#include "lane.h"
#include "launch_observer.h"
#include "stream.h"

using namespace cpugpu;

namespace {

enum Status { success = 0, outOfMemory = 2, invalidDevice = 101, notReady = 600, notSupported = 801 };
constexpr int cudaVersion = 13000, computeMajor = 9, computeMinor = 0;

using StreamHandle = std::shared_ptr<Stream>*;

struct Event {
  std::mutex mutex;
  Position recorded;

  Position get() {
    std::lock_guard lock(mutex);
    return recorded;
  }
};

// Handles 0, 1 and 2 are CUDA's default streams. Here they are one ordinary stream.
Stream& streamOf(StreamHandle handle) {
  static StreamHandle standard = new std::shared_ptr(std::make_shared<Stream>());
  return **(reinterpret_cast<uintptr_t>(handle) <= 2 ? standard : handle);
}

// Copies and fills need no trip to the stream's thread when nothing is ahead of them.
void runInOrder(StreamHandle handle, std::function<void()> task) {
  if (streamOf(handle).end().reached())
    task();
  else
    streamOf(handle).submit(std::move(task));
}

template <typename T, typename U>
Status answer(T* result, U value) {
  if (result) *result = value;
  return success;
}

Status allocate(void** result, size_t bytes) {
  *result = std::aligned_alloc(4096, roundUp(std::max<size_t>(bytes, 1), 4096));
  return *result ? success : outOfMemory;
}

Status release(void* memory) {
  std::unique_lock lock(memoryMutex());
  std::free(memory);
  return success;
}

// Differs between ranks, as each has its own NCCL_HOSTID.
void writeUuid(void* uuid) {
  const char* host = std::getenv("NCCL_HOSTID");
  uint64_t halves[2] = {0x757067757063, std::hash<std::string_view>()(host ? host : "")};
  std::memcpy(uuid, halves, sizeof halves);
}

std::atomic<const LaunchObserver*> launchObserver;

// NCCL passes its parameters as one block: {1, address, 2, address of the size, 0}.
Status launch(StreamHandle stream, void** extra) {
  if (!extra) return notSupported;
  auto* block = static_cast<std::byte*>(extra[1]);
  std::vector<std::byte> parameters(block, block + *static_cast<size_t*>(extra[3]));
  const LaunchObserver* observer = launchObserver;
  const uint32_t id = observer ? observer->launching() : 0;
  streamOf(stream).submit([parameters = std::move(parameters), observer, id]() mutable {
    const auto start = std::chrono::system_clock::now();
    runKernel(parameters);
    if (observer) observer->ended(id, start);
  });
  return success;
}

Status unsupportedDriverCall() { return notSupported; }

}  // namespace

extern "C" {

void observeLaunches(const LaunchObserver* observer) { launchObserver = observer; }

// ---- Device ----

Status cudaDriverGetVersion(int* version) { return answer(version, cudaVersion); }
Status cudaRuntimeGetVersion(int* version) { return answer(version, cudaVersion); }
Status cudaGetDeviceCount(int* count) { return answer(count, 1); }
Status cudaGetDevice(int* device) { return answer(device, 0); }
Status cudaSetDevice(int device) { return device == 0 ? success : invalidDevice; }
Status cudaDeviceGetByPCIBusId(int* device, const char*) { return answer(device, 0); }
Status cudaDeviceSetLimit(int, size_t) { return success; }
Status cudaGetLastError() { return success; }
const char* cudaGetErrorString(int) { return "error from the stand-in GPU"; }

// An address that no real device has, so NCCL finds nothing under /sys for it.
Status cudaDeviceGetPCIBusId(char* text, int size, int) {
  std::snprintf(text, size, "c0de:01:00.0");
  return success;
}

// Every optional feature (GPUDirect, virtual memory management, multicast) reads as absent.
Status cudaDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 16: return answer(value, 132);  // multiprocessors
    case 75: return answer(value, computeMajor);
    case 76: return answer(value, computeMinor);
    case 97: return answer(value, 227 << 10);  // shared memory per block
    default: return answer(value, 0);
  }
}

// Fills only the start of cudaDeviceProp, which is the same in every CUDA version.
Status cudaGetDeviceProperties(std::byte* properties, int) {
  std::memset(properties, 0, 728);
  std::strcpy(&field<char>(properties, 0), "CPU stand-in");
  writeUuid(properties + 256);
  field<size_t>(properties, 288) = size_t(80) << 30;
  field<int>(properties, 360) = computeMajor;
  field<int>(properties, 364) = computeMinor;
  return success;
}
Status cudaGetDeviceProperties_v2(std::byte* properties, int device) {
  return cudaGetDeviceProperties(properties, device);
}

// ---- Memory ----

Status cudaMalloc(void** result, size_t bytes) { return allocate(result, bytes); }
Status cudaHostAlloc(void** result, size_t bytes, unsigned) { return allocate(result, bytes); }
Status cudaFree(void* memory) { return release(memory); }
Status cudaFreeHost(void* memory) { return release(memory); }
Status cudaHostRegister(void*, size_t, unsigned) { return success; }
Status cudaHostUnregister(void*) { return success; }
Status cudaHostGetDevicePointer(void** result, void* host, unsigned) { return answer(result, host); }
Status cudaMemPoolCreate(void** pool, const void*) { return allocate(pool, 1); }
Status cudaMemPoolSetAttribute(void*, int, void*) { return success; }
Status cudaMemPoolDestroy(void* pool) { return release(pool); }

Status cudaMemcpy(void* to, const void* from, size_t bytes, int) {
  std::memmove(to, from, bytes);
  return success;
}
Status cudaMemset(void* to, int value, size_t bytes) {
  std::memset(to, value, bytes);
  return success;
}
Status cudaMemsetAsync(void* to, int value, size_t bytes, StreamHandle stream) {
  runInOrder(stream, [=] { std::memset(to, value, bytes); });
  return success;
}

// CUDA reads a pageable host source before it returns, and NCCL relies on that.
Status cudaMemcpyAsync(void* to, const char* from, size_t bytes, int kind, StreamHandle stream) {
  constexpr int deviceToDevice = 3;
  if (kind == deviceToDevice) {
    runInOrder(stream, [=] { std::memmove(to, from, bytes); });
  } else {
    streamOf(stream).end().wait();
    std::memmove(to, from, bytes);
  }
  return success;
}

// ---- Streams ----

Status cudaStreamCreateWithFlags(StreamHandle* result, unsigned) {
  return answer(result, new std::shared_ptr(std::make_shared<Stream>()));
}
Status cudaStreamDestroy(StreamHandle stream) {
  streamOf(stream).close();
  delete stream;
  return success;
}
Status cudaStreamGetId(StreamHandle stream, uint64_t* id) {
  return answer(id, reinterpret_cast<uintptr_t>(&streamOf(stream)));
}
Status cudaStreamQuery(StreamHandle stream) { return streamOf(stream).end().reached() ? success : notReady; }
Status cudaStreamSynchronize(StreamHandle stream) {
  streamOf(stream).end().wait();
  return success;
}
Status cudaLaunchHostFunc(StreamHandle stream, void (*function)(void*), void* argument) {
  streamOf(stream).submit([=] { function(argument); });
  return success;
}

// No stream is ever being captured into a graph.
Status cudaThreadExchangeStreamCaptureMode(int*) { return success; }
Status cudaStreamIsCapturing(StreamHandle, int* capturing) { return answer(capturing, 0); }
Status cudaStreamGetCaptureInfo(StreamHandle, int* capturing) { return answer(capturing, 0); }
Status cudaStreamGetCaptureInfo_v2(StreamHandle, int* capturing) { return answer(capturing, 0); }
Status cudaStreamGetCaptureInfo_v3(StreamHandle, int* capturing) { return answer(capturing, 0); }

// ---- Events ----

Status cudaEventCreate(Event** result) { return answer(result, new Event); }
Status cudaEventCreateWithFlags(Event** result, unsigned) { return answer(result, new Event); }
Status cudaEventQuery(Event* event) { return event->get().reached() ? success : notReady; }
Status cudaEventDestroy(Event* event) {
  delete event;
  return success;
}
Status cudaEventRecord(Event* event, StreamHandle stream) {
  std::lock_guard lock(event->mutex);
  event->recorded = streamOf(stream).end();
  return success;
}
Status cudaEventSynchronize(Event* event) {
  event->get().wait();
  return success;
}
Status cudaStreamWaitEvent(StreamHandle stream, Event* event, unsigned) {
  Position position = event->get();
  if (!position.reached()) streamOf(stream).submit([position] { position.wait(); });
  return success;
}

// ---- Kernels ----

// NCCL zeroes the attributes beforehand, which suits a kernel that uses no GPU resources.
Status cudaFuncGetAttributes(void*, const void*) { return success; }
Status cudaFuncSetAttribute(const void*, int, int) { return success; }
Status cudaGetFuncBySymbol(const void** result, const void* symbol) { return answer(result, symbol); }

Status cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                      StreamHandle stream, void**, void** extra) {
  return launch(stream, extra);
}
Status cuLaunchKernelEx(std::byte* config, void*, void**, void** extra) {
  return launch(field<StreamHandle>(config, 32), extra);
}

// ---- Driver ----

Status cuInit(unsigned) { return success; }
Status cuDriverGetVersion(int* version) { return answer(version, cudaVersion); }
Status cuDeviceGet(int* device, int) { return answer(device, 0); }
Status cuDeviceGetCount(int* count) { return answer(count, 1); }
Status cuCtxGetCurrent(const void** context) { return answer(context, &cudaVersion); }  // any address
Status cuCtxSetCurrent(const void*) { return success; }
Status cuCtxGetDevice(int* device) { return answer(device, 0); }
Status cuGetErrorName(int status, const char** text) { return answer(text, cudaGetErrorString(status)); }
Status cuGetErrorString(int status, const char** text) { return cuGetErrorName(status, text); }
Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}
Status cuDeviceGetUuid(void* uuid, int) {
  writeUuid(uuid);
  return success;
}

// CUDA 11 has no fourth parameter, so the register that would hold `found` holds anything.
Status cudaGetDriverEntryPoint(const char* name, void** result, uint64_t, int* found) {
  void* function = findStandIn(name);
  if (!builtForCuda11()) answer(found, 0);
  return answer(result, function ? function : reinterpret_cast<void*>(unsupportedDriverCall));
}
Status cudaGetDriverEntryPointByVersion(const char* name, void** result, unsigned, uint64_t flags,
                                        int* found) {
  return cudaGetDriverEntryPoint(name, result, flags, found);
}

}  // extern "C"
