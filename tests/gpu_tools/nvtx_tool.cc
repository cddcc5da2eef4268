// An NVTX tool, loaded through NVTX_INJECTION64_PATH as Nsight Systems is. It writes each call as a line
// of JSON to nvtx-PID.jsonl. NVTX_TOOL_SLOW makes it slow to learn a name, so that threads race for one.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

std::FILE* log_file;
std::atomic<nvtxRangeId_t> last_range;

// Handles are copies of their text.
const char* text_of(const void* handle) {
  return handle ? static_cast<const std::string*>(handle)->c_str() : "";
}

void delay_if_slow() {
  if (std::getenv("NVTX_TOOL_SLOW")) usleep(20'000);
}

nvtxDomainHandle_t create_domain(const char* name) {
  return reinterpret_cast<nvtxDomainHandle_t>(new std::string(name));
}

nvtxStringHandle_t register_string(nvtxDomainHandle_t domain, const char* text) {
  delay_if_slow();
  std::fprintf(log_file, "{\"call\":\"register\",\"domain\":\"%s\",\"thread\":%d,\"text\":\"%s\"}\n",
               text_of(domain), gettid(), text);
  return reinterpret_cast<nvtxStringHandle_t>(new std::string(text));
}

void name_category(nvtxDomainHandle_t domain, std::uint32_t category, const char* name) {
  delay_if_slow();
  std::fprintf(log_file, "{\"call\":\"category\",\"domain\":\"%s\",\"category\":%u,\"text\":\"%s\"}\n",
               text_of(domain), category, name);
}

void log_event(const char* call, nvtxDomainHandle_t domain, const nvtxEventAttributes_t& event,
               nvtxRangeId_t range) {
  const bool registered = event.messageType == NVTX_MESSAGE_TYPE_REGISTERED;
  const std::string payload =
      event.payloadType == NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 ? std::to_string(event.payload.ullValue) : "null";
  std::fprintf(log_file,
               "{\"call\":\"%s\",\"domain\":\"%s\",\"thread\":%d,\"range\":%lu,\"category\":%u,\"colour\":%u,"
               "\"payload\":%s,\"text\":\"%s\"}\n",
               call, text_of(domain), gettid(), range, event.category,
               event.colorType == NVTX_COLOR_ARGB ? event.color : 0, payload.c_str(),
               registered ? text_of(event.message.registered) : "not registered");
}

void mark(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  log_event("mark", domain, *event, 0);
}

nvtxRangeId_t start_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  const nvtxRangeId_t range = ++last_range;
  log_event("start", domain, *event, range);
  return range;
}

void end_range(nvtxDomainHandle_t domain, nvtxRangeId_t range) { log_event("end", domain, {}, range); }

}  // namespace

// NCCL and Ringside each have a copy of NVTX, and each calls this.
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get_table) {  // NOLINT(readability-identifier-naming)
  if (!log_file) log_file = std::fopen(("nvtx-" + std::to_string(getpid()) + ".jsonl").c_str(), "we");
  if (log_file) std::setvbuf(log_file, nullptr, _IOLBF, 0);  // or a forked child would write the buffer again
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  if (!log_file || !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size)) return 0;
  const auto answer = [table](unsigned id, auto function) {
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  answer(NVTX_CBID_CORE2_DomainCreateA, create_domain);
  answer(NVTX_CBID_CORE2_DomainRegisterStringA, register_string);
  answer(NVTX_CBID_CORE2_DomainNameCategoryA, name_category);
  answer(NVTX_CBID_CORE2_DomainMarkEx, mark);
  answer(NVTX_CBID_CORE2_DomainRangeStartEx, start_range);
  answer(NVTX_CBID_CORE2_DomainRangeEnd, end_range);
  return 1;
}
