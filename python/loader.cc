#include "headrace/loader.h"

#include <functional>

#include "bindings.h"
#include "gil.h"
#include "options.h"

namespace headrace::python {

template <>
struct Keywords<LoaderOptions> {
  static void each(LoaderOptions& options, const auto& visit) {
    visit("batch_size", options.batch_size);
    visit("shuffle", options.shuffle);
    visit("seed", options.seed);
    visit("drop_last", options.drop_last);
    visit("threads", options.threads);
    visit("prefetch", options.prefetch);
    visit("fields", options.fields);
    visit("fast_decode", options.fast_decode);
  }
};

namespace {

// Signal handlers run outside the loader and its lock, since one may well ask for its state.
std::optional<Batch> wait_for_batch(Guarded<Loader>& guarded) {
  struct StillWaiting : std::exception {};
  for (;;) {
    try {
      return guarded.use([](Loader& loader) { return loader.next([] { throw StillWaiting(); }); });
    } catch (const StillWaiting&) {
      check_signals();
    }
  }
}

// (name, values, shapes or None). Text and bytes come as lists.
nb::tuple to_tuple(const Column& column, std::int64_t samples) {
  const bool is_text = column.type == FieldType::kText;
  if (is_text || column.type == FieldType::kBytes) {
    nb::list values;
    for (std::int64_t i = 0; i < samples; ++i) {
      const std::string_view value = column.text(i);
      values.append(is_text ? to_str(value) : nb::bytes(value.data(), value.size()));
    }
    return nb::make_tuple(to_str(column.name), values, nb::none());
  }
  const bool padded = column.shapes.size_bytes() > 0;
  return nb::make_tuple(to_str(column.name), column.values,
                        padded ? nb::cast(column.shapes) : nb::none());
}

}  // namespace

void bind_loader(nb::module_& module) {
  using Self = Guarded<Loader>;
  nb::class_<Self>(module, "Loader")
      .def("__init__",
           [](Self* self, const Dataset& dataset, const nb::dict& options,
              const Transforms::ByField& ops) {
             new (self) Self(dataset, options_from<LoaderOptions>(options), Transforms(ops));
           })
      .def("next",
           [](Self& self) -> nb::object {
             const std::optional<Batch> batch = wait_for_batch(self);
             if (!batch) return nb::none();
             nb::list columns;
             for (const Column& column : batch->columns) {
               columns.append(to_tuple(column, batch->size()));
             }
             return nb::make_tuple(columns, batch->indices);
           })
      .def("__len__", [](Self& self) { return self.use(std::mem_fn(&Loader::size)); })
      .def("begin_epoch", [](Self& self) { self.use(std::mem_fn(&Loader::begin_epoch)); })
      .def("epoch", [](Self& self) { return self.use(std::mem_fn(&Loader::epoch)); })
      .def(
          "set_epoch",
          [](Self& self, nb::handle given) {
            std::int64_t epoch = 0;
            assign("epoch", given, epoch);
            self.use([&](Loader& loader) { loader.set_epoch(epoch); });
          },
          nb::arg().none())
      .def("set_transforms",
           [](Self& self, const Transforms::ByField& ops) {
             self.use([&](Loader& loader) { loader.set_transforms(ops); });
           })
      .def("options", [](Self& self) { return to_dict(self.use(std::mem_fn(&Loader::options))); })
      .def("describe", [](Self& self) { return to_str(self.use(std::mem_fn(&Loader::describe))); })
      .def("close", &Self::close);
}

}  // namespace headrace::python
