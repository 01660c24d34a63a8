// Takes the place of device.cc in a build without nvcc.

#include "base/assert.h"
#include "headrace/error.h"
#include "transforms/gpu/device.h"

namespace headrace::gpu {

bool has_kernels() { return false; }

void check_driver() {
  throw Error(
      "this build of Headrace cannot decode on the GPU, since it was built without nvcc. Build it "
      "again with nvcc 12 or later on the PATH; decode=\"cpu\" gives the same batches");
}

Device::Device(int /*index*/) { check_driver(); }

std::unique_ptr<Launch> Device::launch(const BatchWork& /*work*/, const Memory& /*memory*/,
                                       void* /*stream*/) const {
  assertion_failed("a Device exists", __FILE__, __LINE__);
}

}  // namespace headrace::gpu
