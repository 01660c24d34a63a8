#include "bindings.h"
#include "headrace/op.h"
#include "options.h"

namespace headrace::python {

void bind_op(nb::module_& module) {
  nb::class_<Op>(module, "Op", "One step of a pipeline. headrace.transforms makes them.")
      .def("__init__",
           [](Op* self, std::string_view name, const Op::Arguments& arguments) {
             new (self) Op(Op::make(name, arguments));
           })
      .def_prop_ro("name", &Op::name)
      .def("__repr__", &Op::describe)
      .def("__reduce__", [](const Op& op) {
        return nb::make_tuple(nb::type<Op>(), nb::make_tuple(op.name(), op.arguments()));
      });
}

}  // namespace headrace::python
