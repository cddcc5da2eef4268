// What an asker shows to an agent or to `watch`, and what must vouch for that server first.
#pragma once

#include "cli/fleet/client.h"
#include "cli/fleet/options.h"

namespace ringside::cli {

class Credentials {
 public:
  // Throws std::runtime_error if the token cannot be read.
  explicit Credentials(const FleetOptions& options);

  // The token, a user's password, or else a MUNGE credential. Throws std::runtime_error if it has none.
  void add_to(HttpRequest& request) const;
  bool has_secret() const { return !secret_.empty(); }

 private:
  FleetOptions options_;
  std::string secret_, authority_;
};

}  // namespace ringside::cli
