#include "cli/fleet/munge.h"

#include <dlfcn.h>

#include <memory>
#include <stdexcept>

namespace ringside::cli {
namespace {

// So that a credential that was meant for another service is not taken.
constexpr std::string_view kMungePurpose = "ringside: my own jobs";

class Munge {
 public:
  explicit Munge(const std::string& socket)
      : library_(dlopen("libmunge.so.2", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
    constexpr int kSocketOption = 8;
    if (!library_) throw std::runtime_error("there is no libmunge.so.2");
    context_ = function<void*()>("munge_ctx_create")();
    if (!context_) throw std::bad_alloc();
    if (!socket.empty())
      function<int(void*, int, ...)>("munge_ctx_set")(context_, kSocketOption, socket.c_str());
  }
  Munge(const Munge&) = delete;
  Munge& operator=(const Munge&) = delete;
  ~Munge() { function<void(void*)>("munge_ctx_destroy")(context_); }

  template <typename Signature>
  Signature* function(const char* name) const {
    return reinterpret_cast<Signature*>(dlsym(library_, name));
  }
  void* context() const { return context_; }

  void expect_success(int result) const {
    if (result == 0) return;
    const char* text = function<const char*(void*)>("munge_ctx_strerror")(context_);
    throw std::runtime_error(std::string("MUNGE: ") + (text ? text : "it failed"));
  }

 private:
  void *library_, *context_ = nullptr;
};

}  // namespace

std::string munge_credential(const std::string& socket) {
  const Munge munge(socket);
  char* credential = nullptr;
  munge.expect_success(munge.function<int(char**, void*, const void*, int)>("munge_encode")(
      &credential, munge.context(), kMungePurpose.data(), kMungePurpose.size()));
  return std::unique_ptr<char, decltype(&free)>(credential, free).get();
}

uid_t user_of_munge_credential(const std::string& credential, const std::string& socket) {
  const Munge munge(socket);
  void* payload = nullptr;
  int bytes = 0;
  uid_t user = 0;
  const int result = munge.function<int(const char*, void*, void**, int*, uid_t*, gid_t*)>("munge_decode")(
      credential.c_str(), munge.context(), &payload, &bytes, &user, nullptr);
  const std::unique_ptr<void, decltype(&free)> held(payload, free);
  munge.expect_success(result);
  if (std::string_view(static_cast<const char*>(payload), bytes) != kMungePurpose)
    throw std::runtime_error("that MUNGE credential is not for Ringside");
  return user;
}

}  // namespace ringside::cli
