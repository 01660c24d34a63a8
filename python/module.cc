// headrace._core: a thin layer over the C++ API. The package beside it is what users see.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>

#include <algorithm>
#include <chrono>
#include <functional>

#include "arrays.h"
#include "gil.h"
#include "headrace/dataset.h"
#include "headrace/import.h"
#include "headrace/loader.h"
#include "headrace/writer.h"
#include "options.h"

namespace headrace::python {
namespace {

using Path = std::filesystem::path;

// File names, and so messages and class names, need not be UTF-8.
nb::object to_str(std::string_view text, const char* errors = "surrogateescape") {
  PyObject* str = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), errors);
  if (str == nullptr) throw nb::python_error();
  return nb::steal(str);
}

nb::object to_object(const Value& value) {
  if (const auto* number = std::get_if<std::int64_t>(&value)) return nb::int_(*number);
  if (const auto* number = std::get_if<double>(&value)) return nb::float_(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return to_str(*text);
  if (const auto* bytes = std::get_if<Bytes>(&value))
    return nb::bytes(bytes->data(), bytes->size());
  return nb::cast(std::get<Array>(value));
}

Value to_value(nb::handle value) {
  if (nb::isinstance<Array>(value)) return nb::cast<Array>(value);
  if (nb::isinstance<nb::int_>(value)) return nb::cast<std::int64_t>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (!nb::isinstance<nb::bytes>(value)) return FileContents{nb::cast<Path>(value)};
  const auto bytes = nb::borrow<nb::bytes>(value);
  return Bytes(bytes.c_str(), bytes.c_str() + bytes.size());
}

void bind_errors(nb::module_& module) {
  PyObject* format_error = PyErr_NewExceptionWithDoc(
      "headrace.FormatError", "A file or an image is damaged, cut short or of another format.",
      PyExc_ValueError, nullptr);
  module.attr("FormatError") = nb::handle(format_error);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* format_type) {
        const auto message = [](const Error& error) {
          return to_str(error.what(), "backslashreplace");
        };
        try {
          std::rethrow_exception(thrown);
        } catch (const FileError& error) {
          // From the code, OSError picks its subclass, such as FileNotFoundError.
          PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code(), message(error)).ptr());
        } catch (const FormatError& error) {
          PyErr_SetObject(static_cast<PyObject*>(format_type), message(error).ptr());
        } catch (const ArgumentError& error) {
          PyErr_SetObject(PyExc_ValueError, message(error).ptr());
        } catch (const Error& error) {
          PyErr_SetObject(PyExc_RuntimeError, message(error).ptr());
        }
      },
      format_error);
}

void bind_array(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def("__init__",
           [](Array* self, std::string_view dtype, const Shape& shape, const nb::bytes& data) {
             if (Array(dtype_named(dtype), shape, nullptr).size_bytes() != data.size()) {
               throw ArgumentError("the array's bytes do not match its shape");
             }
             new (self) Array(Array::copy_of(dtype_named(dtype), shape, data.data()));
           })
      .def_prop_ro("dtype", [](const Array& array) { return name_of(array.dtype()); })
      .def("capsule", &to_capsule)
      .def("numpy", &to_numpy);
}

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

// The keywords of headrace.Field.
nb::dict describe_field(const Dataset& dataset, const Field& field) {
  const FieldStats& stats = dataset.stats(field.name);
  nb::list classes;
  for (const std::string& name : field.classes) classes.append(to_str(name));
  nb::dict all;
  all["name"] = to_str(field.name);
  all["type"] = name_of(field.type);
  all["dtype"] = name_of(field.dtype);
  all["shape"] = field.shape;
  all["classes"] = classes;
  all["mean"] = stats.mean;
  all["std"] = stats.std;
  return all;
}

void bind_dataset(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def(nb::init<const Path&>(), nb::call_guard<WithoutGil>())
      .def("__len__", &Dataset::size)
      .def_prop_ro("content_hash", &Dataset::content_hash)
      .def("fields",
           [](const Dataset& dataset) {
             nb::list fields;
             for (const Field& field : dataset.schema()) {
               fields.append(describe_field(dataset, field));
             }
             return fields;
           })
      .def("at",
           [](const Dataset& dataset, std::int64_t index) {
             Sample sample;
             {
               const WithoutGil unlocked;
               sample = dataset.at(index);
             }
             nb::list values;
             for (const Value& value : sample) values.append(to_object(value));
             return values;
           })
      .def("stored", [](const Dataset& dataset, std::int64_t index,
                        std::string_view field) { return to_object(dataset.stored(index, field)); })
      .def("name",
           [](const Dataset& dataset, std::int64_t index) { return to_str(dataset.name(index)); });
}

void bind_writer(nb::module_& module) {
  nb::class_<Field>(module, "Field")
      .def_static("integer", &Field::integer)
      .def_static("label", &Field::label)
      .def_static("floating",
                  [](const std::string& name, std::string_view dtype) {
                    return Field::floating(name, dtype_named(dtype));
                  })
      .def_static("array",
                  [](const std::string& name, std::string_view dtype, const Shape& shape) {
                    return Field::array(name, dtype_named(dtype), shape);
                  })
      .def_static("bytes", &Field::bytes)
      .def_static("text", &Field::text)
      .def_static("image", nb::overload_cast<std::string, int>(&Field::image))
      .def_static("pixels", nb::overload_cast<std::string, int, int, int>(&Field::image));

  using Self = Guarded<Writer>;
  nb::class_<Self>(module, "Writer")
      .def("__init__",
           [](Self* self, const Path& path, Schema schema, const nb::dict& given) {
             const auto options = options_from<ImportOptions>(given);
             for (const std::string& name : options.compress) {
               const auto field = std::ranges::find(schema, name, &Field::name);
               if (field == schema.end()) {
                 throw ArgumentError(fmt::format("compress: the samples have no field '{}'", name));
               }
               *field = field->compressed();
             }
             new (self) Self(path, schema, options.writer);
           })
      .def("add",
           [](Self& self, const nb::list& values, const std::string& name) {
             Sample sample;
             for (const nb::handle value : values) sample.push_back(to_value(value));
             self.use([&](Writer& writer) { writer.add(std::move(sample), name); });
           })
      .def("finish", [](Self& self) { self.use([](Writer& writer) { writer.finish(); }); })
      .def("finish_as",
           [](Self& self, const Path& path) {
             self.use([&](Writer& writer) { writer.finish_as(path); });
           })
      .def("close", &Self::close);

  module.def("import_dataset", [](const Path& source, const Path& path, const nb::dict& given,
                                  const nb::callable& progress) {
    using Clock = std::chrono::steady_clock;
    auto options = options_from<ImportOptions>(given);
    WithoutGil unlocked;
    options.progress = [&, due = Clock::now()](std::int64_t done, std::int64_t total) mutable {
      if (Clock::now() < due) return;
      unlocked.with_gil([&] {
        check_signals();
        progress(done, total);
      });
      due = Clock::now() + std::chrono::milliseconds(50);
    };
    import_dataset(source, path, options);
  });
}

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

}  // namespace
}  // namespace headrace::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace python = headrace::python;
  nanobind::set_leak_warnings(false);  // A loader may well be alive at exit.
  module.attr("version") = HEADRACE_VERSION;
  python::bind_errors(module);
  python::bind_array(module);
  python::bind_op(module);
  python::bind_dataset(module);
  python::bind_writer(module);
  python::bind_loader(module);
}
