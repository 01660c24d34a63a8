#include "bindings.h"
#include "headrace/op.h"
#include "options.h"
#include "transforms/ops/table.h"

namespace headrace::python {
namespace {

// (group, name, doc, [(parameter, kind, default or None)]) for each op.
nb::list list_ops() {
  nb::list ops;
  for (const OpGroup& group : op_table()) {
    for (const OpEntry& entry : group.ops) {
      nb::list parameters;
      for (const auto& [name, kind, default_value] : entry.parameters) {
        if (!name.empty())
          parameters.append(nb::make_tuple(
              name, kind, default_value != nullptr ? to_str(default_value) : nb::none()));
      }
      ops.append(nb::make_tuple(group.title, entry.name, entry.doc, parameters));
    }
  }
  return ops;
}

}  // namespace

void bind_op(nb::module_& module) {
  module.def("op_table", list_ops);
  nb::class_<Op>(module, "Op", "One step of a pipeline. headrace.transforms makes them.")
      .def(
          "__init__",
          [](Op* self, std::string_view name, const Op::Arguments& arguments,
             const std::vector<Op>& transforms) {
            new (self) Op(Op::make(name, arguments, transforms));
          },
          nb::arg(), nb::arg(), nb::arg() = nb::tuple())
      .def_prop_ro("name", &Op::name)
      .def_prop_ro("arguments", &Op::arguments)
      .def("__repr__", &Op::describe)
      .def("__reduce__", [](const Op& op) {
        return nb::make_tuple(nb::type<Op>(),
                              nb::make_tuple(op.name(), op.arguments(), op.transforms()));
      });
}

}  // namespace headrace::python
