// The libfabric hook. See docs/libfabric.md.
#pragma once

struct fi_provider;

namespace ringside::fabric {

// `start` is called before an endpoint is first watched, to start Ringside.
fi_provider* hook_provider(void (*start)() noexcept);

}  // namespace ringside::fabric
