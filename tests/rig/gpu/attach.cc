#include "attach.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cctype>
#include <cstring>
#include <span>
#include <unordered_map>

#include "fatal.h"
#include "symbols.h"

#ifndef __x86_64__
#error "redirect() writes x86-64 instructions"
#endif

namespace cpugpu {
namespace {

const Layout* activeLayout;
bool cuda11 = true;
std::span<const std::string_view> functionNames;

[[noreturn]] void reportMissing(const char* name) {
  fatal(std::string("NCCL called ") + name + ", which has no stand-in");
}

void appendLoad(std::string& code, const char* opcode, const void* value) {
  code.append(opcode).append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Overwrites the start of `function`, in this process's private copy of the page, with a jump
// to its stand-in. One without a stand-in ends the process if called, so the real never runs.
void redirect(const Symbol& function) {
  std::string code;
  void* target = findStandIn(function.name.data());
  if (!target) {
    appendLoad(code, "\x48\xbf", function.name.data());  // movabs rdi, name
    target = reinterpret_cast<void*>(reportMissing);
  }
  appendLoad(code, "\x48\xb8", target);  // movabs rax, target
  code += "\xff\xe0";                    // jmp rax
  if (function.size < code.size()) fatal(std::string(function.name) + " is too short to redirect");

  size_t intoPage = reinterpret_cast<uintptr_t>(function.address) % getpagesize();
  auto protect = [&](int access) {
    if (mprotect(function.address - intoPage, intoPage + code.size(), access) != 0)
      fatal("cannot change the protection of libnccl's code");
  };
  protect(PROT_READ | PROT_WRITE);
  std::memcpy(function.address, code.data(), code.size());
  protect(PROT_READ | PROT_EXEC);
}

bool isRuntimeApi(const Symbol& symbol) {
  std::string_view name = symbol.name;
  return symbol.isFunction && name.size() > 4 && name.starts_with("cuda") && std::isupper(name[4]) &&
         name.find('.') == name.npos;
}

// The host side of libnccl holds a twin of the GPU's dispatch table. Its entries point at
// placeholder functions, whose mangled names say what each function id means.
void readFunctionNames(const std::vector<Symbol>& symbols) {
  constexpr std::string_view prefix = "ncclDevFunc_";
  std::unordered_map<const std::byte*, std::string_view> nameAt;
  std::span<std::byte*> table;
  for (const Symbol& symbol : symbols) {
    if (symbol.name == "ncclDevFuncTable")
      table = {reinterpret_cast<std::byte**>(symbol.address), symbol.size / sizeof(void*)};
    size_t found = symbol.name.find(prefix);
    if (!symbol.isFunction || found == symbol.name.npos) continue;
    std::string_view name = symbol.name.substr(found + prefix.size());
    name.remove_suffix(1);  // the mangled empty parameter list
    nameAt[symbol.address] = name;
  }
  if (table.empty()) fatal("libnccl has no ncclDevFuncTable");
  auto* names = new std::string_view[table.size()];  // stream threads may outlive exit()
  for (size_t id = 0; id < table.size(); id++) names[id] = nameAt[table[id]];
  functionNames = {names, table.size()};
}

__attribute__((constructor)) void attach() {
  void* nccl = dlopen("libnccl.so.2", RTLD_NOW | RTLD_GLOBAL);
  if (!nccl) fatal(dlerror());
  int version = 0;
  reinterpret_cast<int (*)(int*)>(dlsym(nccl, "ncclGetVersion"))(&version);
  activeLayout = findLayout(version);
  if (!activeLayout) fatal("no structure layout for NCCL version code " + std::to_string(version));

  std::vector<Symbol> symbols = readSymbols(nccl);
  for (const Symbol& symbol : symbols) {
    if (isRuntimeApi(symbol)) redirect(symbol);
    if (symbol.name == "cudaStreamGetId") cuda11 = false;  // new in CUDA 12.0
  }
  readFunctionNames(symbols);
}

}  // namespace

const Layout& layout() { return *activeLayout; }

bool builtForCuda11() { return cuda11; }

std::string_view deviceFunctionName(unsigned id) {
  return id < functionNames.size() ? functionNames[id] : "";
}

void* findStandIn(const char* name) {
  static void* self = dlopen("libcpugpu.so", RTLD_NOW | RTLD_NOLOAD);
  return dlsym(self, name);
}

}  // namespace cpugpu
