// ArrowLibrary over the user's pyarrow, through _arrow.py. Any thread may call it, and holds the
// GIL only around pyarrow's own work, which frees it. Also the tables that Python holds.

#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <new>
#include <optional>
#include <stdexcept>
#include <tuple>

#include "bindings.h"
#include "formats/arrow/arrow_source.h"
#include "formats/arrow/leaves.h"
#include "formats/arrow/library.h"
#include "formats/file/dataset_access.h"
#include "formats/in_place/in_place_source.h"
#include "gil.h"
#include "headrace/error.h"
#include "interpreter.h"
#include "tools/cli/program.h"

namespace headrace::python {
namespace {

// Runs `work` with the GIL, and throws what pyarrow raises as the contract has it.
auto with_pyarrow(const auto& work) {
  const AnyThreadGil gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
    if (!error.matches(PyExc_Exception)) throw;  // Such as KeyboardInterrupt.
    throw std::invalid_argument(nb::str(error.value()).c_str());
  }
}

template <typename... Arguments>
nb::object call_method(nb::handle object, const char* name, const Arguments&... arguments) {
  return WorkerGil::call(object.attr(name), nb::make_tuple(arguments...));
}

// Releasing pyarrow's structs needs the GIL. So they stay in their capsules, which any thread may
// drop.
template <typename Struct>
std::shared_ptr<const Struct> content_of(nb::handle capsule, const char* name) {
  if (capsule.is_none()) return nullptr;
  const void* content = PyCapsule_GetPointer(capsule.ptr(), name);
  if (content == nullptr) throw nb::python_error();
  return {share(capsule), static_cast<const Struct*>(content)};
}

RecordBatch to_record_batch(nb::handle capsules) {
  return {content_of<ArrowSchema>(capsules[0], "arrow_schema"),
          content_of<ArrowArray>(capsules[1], "arrow_array")};
}

std::uintptr_t address_of(std::span<const std::uint8_t> bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

nb::list to_pieces(const std::vector<FilePiece>& pieces) {
  nb::list list;
  for (const FilePiece& piece : pieces)
    list.append(nb::make_tuple(piece.offset, address_of(piece.bytes), piece.bytes.size()));
  return list;
}

class PyarrowDecoder : public ParquetDecoder {
 public:
  explicit PyarrowDecoder(SharedObject decoder) : decoder_(std::move(decoder)) {}

  [[nodiscard]] std::shared_ptr<const ArrowSchema> schema() const override {
    return with_pyarrow([&] {
      return content_of<ArrowSchema>(call_method(decoder_.get(), "schema"), "arrow_schema");
    });
  }

  [[nodiscard]] std::vector<ParquetRowGroup> row_groups() const override {
    using Chunk = std::tuple<std::string, std::int64_t, std::int64_t, std::int64_t>;
    return with_pyarrow([&] {
      std::vector<ParquetRowGroup> groups;
      for (const nb::handle group : call_method(decoder_.get(), "row_groups")) {
        groups.push_back({.rows = nb::cast<std::int64_t>(group[0])});
        for (const Chunk& chunk : nb::cast<std::vector<Chunk>>(group[1])) {
          const auto& [column, offset, size, decoded_size] = chunk;
          groups.back().chunks.push_back({column, offset, size, decoded_size});
        }
      }
      return groups;
    });
  }

  [[nodiscard]] std::vector<RecordBatch> decode(int row_group, const std::vector<int>& chunks,
                                                const std::vector<FilePiece>& pieces,
                                                std::uint64_t file_size,
                                                std::int64_t max_batch_rows) const override {
    return with_pyarrow([&] {
      const nb::object decoded = call_method(decoder_.get(), "decode", row_group, chunks,
                                             to_pieces(pieces), file_size, max_batch_rows);
      std::vector<RecordBatch> batches;
      for (const nb::handle capsules : decoded) batches.push_back(to_record_batch(capsules));
      return batches;
    });
  }

 private:
  SharedObject decoder_;
};

class Pyarrow : public ArrowLibrary {
 public:
  explicit Pyarrow(SharedObject module) : module_(std::move(module)) {}

  [[nodiscard]] std::unique_ptr<ParquetDecoder> open_parquet(
      std::span<const std::uint8_t> tail) const override {
    return with_pyarrow([&] {
      return std::make_unique<PyarrowDecoder>(
          share(call_method(module_.get(), "ParquetDecoder", address_of(tail), tail.size())));
    });
  }

  [[nodiscard]] RecordBatch decode_ipc(const std::vector<FilePiece>& messages) const override {
    return with_pyarrow([&] {
      return to_record_batch(call_method(module_.get(), "decode_ipc", to_pieces(messages)));
    });
  }

 private:
  SharedObject module_;
};

// pyarrow comes first, so that a process that has it loads no second Arrow.
std::shared_ptr<const ArrowLibrary> find_arrow_library() {
  std::string fault;
  std::filesystem::path package;
  {
    const AnyThreadGil gil;
    try {
      return std::make_shared<Pyarrow>(share(nb::module_::import_("headrace._arrow")));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ImportError)) throw;
      fault = nb::str(error.value()).c_str();
    }
    package =
        nb::cast<std::filesystem::path>(nb::module_::import_("headrace._core").attr("__file__"));
  }
  try {
    return load_arrow_module(package.parent_path() / "bin");
  } catch (const Error&) {
    throw Error(fmt::format("Install it with: pip install pyarrow ({})", fault));
  }
}

// Each of `batches` has its two capsules and its size in bytes. `features` is the JSON that
// `datasets` keeps in a schema's metadata.
Dataset open_rows(const std::string& name, const std::string& fingerprint, const nb::list& batches,
                  const std::string& features, const std::map<std::string, std::string>& types) {
  TableInMemory rows{name, fingerprint};
  for (const nb::handle batch : batches)
    rows.batches.push_back({to_record_batch(batch), nb::cast<std::uint64_t>(batch[2])});
  SourceOptions options;
  options.types = types;
  options.is_in_place = true;
  const WithoutGil unlocked;
  ImportSource source =
      open_arrow_rows(std::move(rows), parse_declarations(features, name), options);
  return DatasetAccess::make(make_listed_source(
      {std::move(source)}, {.shown_path = name, .absolute_path = name, .index_key = name}));
}

// The keywords of a _hugging_face._Leaf for each field of a table's schema, and notes.
nb::tuple table_leaves(nb::handle schema, const std::string& features,
                       const std::map<std::string, std::string>& types) {
  const CellType row(*content_of<ArrowSchema>(schema, "arrow_schema"));
  ImportOptions options;
  options.types = types;
  Notes notes;
  nb::list leaves;
  for (const Leaf& leaf :
       leaves_of(row.children, parse_declarations(features, "the dataset"), options, notes)) {
    nb::dict keywords;
    keywords["name"] = leaf.name;
    keywords["keys"] = leaf.keys;
    keywords["depth"] = leaf.depth;
    keywords["is_text"] = leaf.form == Leaf::Form::kText || leaf.form == Leaf::Form::kJson;
    keywords["note_on_nulls"] = note_on_nulls(leaf);
    if (leaf.form == Leaf::Form::kNumbers) {
      keywords["dtype"] = name_of(leaf.dtype);
      if (const std::optional<Array> stand_in = stand_in_for_null(leaf))
        keywords["stand_in"] = *stand_in;
    }
    leaves.append(keywords);
  }
  return nb::make_tuple(leaves, notes);
}

}  // namespace

void bind_arrow(nb::module_& module) {
  set_arrow_library_finder(find_arrow_library);
  module.def("open_rows", open_rows);
  module.def("table_leaves", table_leaves);
#ifdef HEADRACE_HAS_COMMANDS
  module.def("run_command", [](const nb::list& words) {
    std::vector<std::string> arguments;
    for (const nb::handle word : words) arguments.emplace_back(nb::cast<nb::bytes>(word).c_str());
    std::vector<char*> argv;
    argv.reserve(arguments.size() + 1);
    for (std::string& argument : arguments) argv.push_back(argument.data());
    argv.push_back(nullptr);
    const WithoutGil unlocked;
    return run_headrace(static_cast<int>(arguments.size()), argv.data());
  });
#endif
}

}  // namespace headrace::python
