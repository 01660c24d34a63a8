#pragma once

// Arrays cross into Python with no copy: each export shares the Array's memory, and keeps it alive.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "headrace/array.h"

namespace headrace::python {

namespace nb = nanobind;

inline nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const std::string_view name = name_of(dtype);
  const Code code = dtype == DType::kBool       ? Code::Bool
                    : dtype == DType::kBFloat16 ? Code::Bfloat
                    : name.starts_with("float") ? Code::Float
                    : name.starts_with("uint")  ? Code::UInt
                                                : Code::Int;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

// A DLPack capsule. Unlike nanobind's, its deleter needs no GIL, so PyTorch may drop the tensor on
// any thread, and after the interpreter has gone.
inline nb::object to_capsule(const Array& array) {
  struct Managed {  // DLPack's DLManagedTensor.
    nb::dlpack::dltensor tensor;
    void* context;
    void (*deleter)(Managed*);
  };
  struct Export {
    Array array;
    Shape shape;
    Managed managed;
  };
  auto owner = std::make_unique<Export>(Export{array, array.shape(), {}});
  owner->managed = {{.data = array.data(),
                     .device = {nb::device::cpu::value, 0},
                     .ndim = static_cast<std::int32_t>(owner->shape.size()),
                     .dtype = dlpack_type(array.dtype()),
                     .shape = owner->shape.data()},
                    owner.get(),
                    [](Managed* managed) { delete static_cast<Export*>(managed->context); }};
  // A consumer renames the capsule when it takes over.
  PyObject* capsule = PyCapsule_New(&owner->managed, "dltensor", [](PyObject* self) {
    if (PyCapsule_IsValid(self, "dltensor") == 0) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(self, "dltensor"));
    managed->deleter(managed);
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = owner.release();
  return nb::steal(capsule);
}

// NumPy has no bfloat16, so that comes as uint16.
inline nb::ndarray<nb::numpy> to_numpy(const Array& array) {
  const std::vector<std::size_t> shape(array.shape().begin(), array.shape().end());
  const nb::capsule owner(new Array(array),
                          [](void* held) noexcept { delete static_cast<Array*>(held); });
  const DType dtype = array.dtype() == DType::kBFloat16 ? DType::kUInt16 : array.dtype();
  return {array.data(), shape.size(), shape.data(), owner, nullptr, dlpack_type(dtype)};
}

}  // namespace headrace::python
