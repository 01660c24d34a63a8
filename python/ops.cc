#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bindings.h"
#include "gil.h"
#include "headrace/dataset.h"
#include "headrace/op.h"
#include "options.h"
#include "transforms/ops/parsed_op.h"
#include "transforms/ops/table.h"
#include "transforms/plan/fields.h"
#include "transforms/run/single_image.h"

namespace headrace::python {
namespace {

// (name, kind, default or None) for each.
nb::list list_parameters(const OpEntry& entry) {
  nb::list parameters;
  for (const auto& [name, kind, default_value, is_internal] : entry.parameters) {
    if (name.empty() || is_internal) continue;
    const nb::object shown = default_value == nullptr ? nb::none() : to_str(default_value);
    parameters.append(nb::make_tuple(name, kind, shown));
  }
  return parameters;
}

// (group, name, doc, parameters) for each.
nb::list list_ops() {
  nb::list ops;
  for (const OpGroup& group : op_table()) {
    for (const OpEntry& entry : group.ops) {
      ops.append(nb::make_tuple(group.title, entry.name, entry.doc, list_parameters(entry)));
    }
  }
  return ops;
}

// Fields go by their place in the schema, since a name need not be UTF-8.
std::optional<std::size_t> first_image_among(const Dataset& dataset,
                                             const std::vector<std::size_t>& loaded) {
  std::vector<std::string> names;
  names.reserve(loaded.size());
  for (const std::size_t index : loaded) names.push_back(dataset.schema().at(index).name);
  return first_image(dataset.schema(), names);
}

std::vector<LoadedField> sizes_of_planes(const Dataset& dataset) {
  const Schema& schema = dataset.schema();
  std::vector<LoadedField> sizes;
  for (std::size_t index = 0; index < schema.size(); ++index) {
    if (schema[index].shape.size() < 2) continue;
    const FieldStats& stats = dataset.stats(schema[index].name);
    sizes.push_back({index, stats.min_shape, stats.max_shape});
  }
  return sizes;
}

}  // namespace

void bind_op(nb::module_& module) {
  module.def("op_table", list_ops);
  module.def("first_image", first_image_among);
  module.def("first_array_image", [](const Dataset& dataset) {
    const WithoutGil unlocked;
    return first_array_image(dataset.schema(), [&] { return sizes_of_planes(dataset); });
  });
  module.def("is_picture", [](const Dataset& dataset, std::size_t index) {
    return is_picture(dataset.schema().at(index));
  });
  module.def("ends_pixels", ends_pixels);
  module.def("view_name", view_name);
  module.def("transform_image",
             [](const Array& image, const std::vector<Op>& ops, std::uint64_t seed) {
               const WithoutGil unlocked;
               return transform_image(image, ops, Random(seed));
             });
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
      .def("__call__",
           [](nb::handle op, nb::handle image) {
             return nb::module_::import_("headrace._single_image")
                 .attr("run_steps")(nb::make_tuple(op), image);
           })
      .def("__repr__", &Op::describe)
      .def("__reduce__", [](const Op& op) {
        return nb::make_tuple(nb::type<Op>(),
                              nb::make_tuple(op.name(), op.arguments(), op.transforms()));
      });
}

}  // namespace headrace::python
