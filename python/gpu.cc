// What _decoder.py needs to launch the GPU's part of a batch. Addresses cross as integers.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "bindings.h"
#include "gil.h"
#include "transforms/run/gpu_batch.h"

namespace headrace::python {

void bind_gpu(nb::module_& module) {
  using AddressAndSize = std::pair<std::uintptr_t, std::size_t>;

  module.def("check_gpu_driver", gpu::check_driver);
  nb::class_<gpu::Device>(module, "GpuDevice").def(nb::init<int>());
  const nb::class_<gpu::Launch> launch_type(module, "GpuLaunch");

  nb::class_<GpuTensor>(module, "GpuTensor")
      .def_ro("column", &GpuTensor::column)
      .def_prop_ro("dtype", [](const GpuTensor& self) { return name_of(self.dtype); })
      .def_ro("shape", &GpuTensor::shape)
      .def_ro("checked_values", &GpuTensor::checked_values);

  nb::class_<GpuBatch>(module, "GpuBatch")
      .def_prop_ro("tensors", &GpuBatch::tensors, nb::rv_policy::copy)
      .def_prop_ro("staging", &GpuBatch::staging, nb::rv_policy::copy)
      .def_prop_ro("staged_bytes", &GpuBatch::staged_bytes)
      .def_prop_ro("workspace_bytes", &GpuBatch::workspace_bytes)
      .def_prop_ro("is_checked", &GpuBatch::is_checked)
      // The launch keeps `owners` of the memory alive until after its destructor, which waits.
      .def(
          "launch",
          [](const GpuBatch& self, const gpu::Device& device, AddressAndSize pinned,
             AddressAndSize workspace, const std::vector<gpu::Address>& addresses,
             std::uintptr_t stream, nb::handle /*owners*/) {
            const WithoutGil unlocked;
            return self.launch(device, {std::bit_cast<std::uint8_t*>(pinned.first), pinned.second},
                               {workspace.first, workspace.second}, addresses,
                               std::bit_cast<void*>(stream));
          },
          nb::keep_alive<0, 7>())
      .def("wait",
           [](const GpuBatch& self, gpu::Launch& launch) {
             const WithoutGil unlocked;
             return self.wait(launch);
           })
      .def("check", [](const GpuBatch& self, const std::vector<std::uintptr_t>& found) {
        self.check(found);
      });
}

}  // namespace headrace::python
