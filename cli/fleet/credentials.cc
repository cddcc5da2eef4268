#include "cli/fleet/credentials.h"

#include "cli/fleet/munge.h"
#include "cli/fleet/token.h"
#include "common/base/kernel_file.h"

namespace ringside::cli {

Credentials::Credentials(const FleetOptions& options) : options_(options) {
  if (!options.token_file.empty()) secret_ = read_secret(options.token_file);
  if (options.tls || !options.tls_ca.empty()) return;
  authority_ = secret_.empty() || is_password(secret_)
                   ? kernel_text(options.authority)
                   : Token(secret_, options.token_file).authority_certificate();
}

void Credentials::add_to(HttpRequest& request) const {
  if (authority_.empty() && !options_.tls && options_.tls_ca.empty())
    throw std::runtime_error(
        "it needs the token: give its --token-file, or use --exec. To ask as yourself, there must be " +
        options_.authority + ", or --authority");
  request.token = has_secret() ? secret_ : munge_credential(options_.munge_socket);
  request.tls_ca = options_.tls_ca;
  request.token_authority = authority_;
}

}  // namespace ringside::cli
