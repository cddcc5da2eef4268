/* NVML for the agent's GPU probe, built on NVIDIA's header. GPU N is the folder $NVML_STAND_IN/N, with a file
 * of numbers for each of pids, memory (of each pid), clock, hot, xid, ecc and replays (of each link). */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static char path[4096];

static const char* path_of(nvmlDevice_t gpu, const char* name) {
  snprintf(path, sizeof path, "%s/%u/%s", getenv("NVML_STAND_IN"), (unsigned)(uintptr_t)gpu - 1, name);
  return path;
}

static unsigned numbers_in(nvmlDevice_t gpu, const char* name, unsigned long long* numbers, unsigned most) {
  FILE* file = fopen(path_of(gpu, name), "r");
  unsigned count = 0;
  while (file && count < most && fscanf(file, "%llu", &numbers[count]) == 1) ++count;
  if (file) fclose(file);
  return count;
}

static nvmlDevice_t gpu_at(unsigned index) { return (nvmlDevice_t)(uintptr_t)(index + 1); }

nvmlReturn_t nvmlInit_v2(void) {
  return getenv("NVML_STAND_IN") ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  unsigned long long clock = 0;
  for (*count = 0; numbers_in(gpu_at(*count), "clock", &clock, 1) == 1;) ++*count;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* gpu) {
  *gpu = gpu_at(index);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t gpu, char* uuid, unsigned room) {
  snprintf(uuid, room, "GPU-00000000-0000-0000-0000-%012x", (unsigned)(uintptr_t)gpu - 1);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t gpu, nvmlPciInfo_t* pci) {
  *pci = (nvmlPciInfo_t){.bus = 0x10 * (unsigned)(uintptr_t)gpu + 0xb};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t gpu, nvmlClockType_t type, unsigned* clock) {
  unsigned long long value = 0;
  if (type != NVML_CLOCK_SM || numbers_in(gpu, "clock", &value, 1) == 0) return NVML_ERROR_NOT_SUPPORTED;
  *clock = (unsigned)value;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t gpu, unsigned long long* reasons) {
  unsigned long long is_hot = 0;
  numbers_in(gpu, "hot", &is_hot, 1);
  *reasons = is_hot ? nvmlClocksEventReasonSwThermalSlowdown : nvmlClocksEventReasonNone;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  unsigned long long pids[8], memory[8] = {0};
  numbers_in(gpu, "memory", memory, 8);
  const unsigned room = *count;
  *count = numbers_in(gpu, "pids", pids, 8);
  if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned index = 0; index < *count; ++index)
    processes[index] = (nvmlProcessInfo_t){.pid = (unsigned)pids[index], .usedGpuMemory = memory[index]};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t* fields) {
  for (nvmlFieldValue_t* field = fields; field < fields + count; ++field) {
    const char* name = field->fieldId == NVML_FI_DEV_ECC_DBE_VOL_TOTAL        ? "ecc"
                       : field->fieldId == NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY ? "replays"
                                                                              : "other";
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    unsigned long long by_link[NVML_NVLINK_MAX_LINKS];
    const unsigned links = numbers_in(gpu, name, by_link, NVML_NVLINK_MAX_LINKS);
    field->nvmlReturn = field->scopeId < links ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    if (field->scopeId < links) field->value.ullVal = by_link[field->scopeId];
  }
  return NVML_SUCCESS;
}

static unsigned long long wanted_events;

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = (nvmlEventSet_t)&wanted_events;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return set ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t gpu, unsigned long long types, nvmlEventSet_t set) {
  wanted_events = types;
  return gpu && set ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned timeout_ms) {
  if (!set || timeout_ms != 0) return NVML_ERROR_INVALID_ARGUMENT;
  unsigned count = 0;
  nvmlDeviceGetCount_v2(&count);
  for (unsigned index = 0; index < count && (wanted_events & nvmlEventTypeXidCriticalError); ++index) {
    *event = (nvmlEventData_t){.device = gpu_at(index), .eventType = nvmlEventTypeXidCriticalError};
    if (numbers_in(event->device, "xid", &event->eventData, 1) && remove(path_of(event->device, "xid")) == 0)
      return NVML_SUCCESS;
  }
  return NVML_ERROR_TIMEOUT;
}
