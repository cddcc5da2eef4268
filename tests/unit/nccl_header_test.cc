// Holds our constants to those in NCCL's own header.
#include "tests/catch/catch.h"

#ifdef HAVE_NCCL
#include <nccl.h>

#include "common/model/names.h"
#include "plugin/nccl/abi.h"

using namespace ringside;

TEST_CASE("datatype codes and the success code are those of nccl.h") {
  const auto named = [](ncclDataType_t type) {
    return known_text(name_from_code(type, Name::kInt8, Name::kFloat8e5m2));
  };
  CHECK(named(ncclUint8) == "ncclUint8");
  CHECK(named(ncclInt32) == "ncclInt32");
  CHECK(named(ncclUint64) == "ncclUint64");
  CHECK(named(ncclFloat16) == "ncclFloat16");
  CHECK(named(ncclFloat64) == "ncclFloat64");
  CHECK(nccl::kSuccess == ncclSuccess);
  // A type that NCCL has added needs a size here.
  for (int code = 0; code < ncclNumTypes; ++code)
    CHECK(element_bytes(name_from_code(code, Name::kInt8, Name::kFloat8e5m2)) > 0);
}
#endif
