#include <pwd.h>

#include "cli/fleet/credentials.h"
#include "cli/fleet/hosts.h"
#include "cli/fleet/question.h"
#include "cli/fleet/token.h"
#include "cli/io/output.h"
#include "cli/options/commands.h"
#include "common/base/kernel_file.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

uid_t user_named(const std::string& name) {
  if (const passwd* entry = getpwnam(name.c_str())) return entry->pw_uid;
  const std::optional<std::uint64_t> number = leading_number(name);
  if (!number || *number >= static_cast<uid_t>(-1) || std::to_string(*number) != name)
    throw std::runtime_error("there is no user '" + name + "' here; give the uid");
  return static_cast<uid_t>(*number);
}

}  // namespace

int print_password(const PasswordOptions& options) {
  if (options.watch.empty()) {
    print_line(Token(options.fleet.token_file).password_for(user_named(std::string(trimmed(options.user)))));
    return kDone;
  }
  HttpRequest request{.url = url_of_watch(options.watch) + std::string(kPasswordPath),
                      .timeout = options.fleet.timeout,
                      .most_bytes = 4096};
  Credentials(options.fleet).add_to(request);
  print_line(trimmed(fetch(request)));
  return kDone;
}

}  // namespace ringside::cli
