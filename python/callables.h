#pragma once

// Python's callables as ops. Workers call them, so nothing here may need the GIL to be destroyed.

#include <nanobind/nanobind.h>

#include "headrace/error.h"

namespace headrace::python {

// If a callable is the cause of `error`, raises its exception with the error's message. Requires
// the GIL.
void raise_if_from_callable(const Error& error);

}  // namespace headrace::python
