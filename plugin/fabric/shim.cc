// libringside-fi.so, which libfabric finds by its name. The hook itself is in the plugin, so that it and
// NCCL's callbacks share one Ringside.
struct fi_provider;

extern "C" {
fi_provider* ringside_fabric_provider();
[[gnu::visibility("default")]] fi_provider* fi_prov_ini() { return ringside_fabric_provider(); }
}
