// Any bytes convert or give an Error, and each sample has a value for each field. It is built once
// for each kind of source, so that each has its own time and corpus.

#include <algorithm>
#include <initializer_list>

#include "formats/file/layout.h"
#include "formats/importers/manifest.h"
#include "formats/importers/source.h"
#include "input_folder.h"

namespace headrace {
namespace {

// The input is these files, with a NUL between each two. They lie beside one small image.
ImportSource open_beside_image(std::initializer_list<const char*> files, ByteSpan bytes) {
  save_input("a.pgm", bytes_of_text("P5 4 3 255\n0123456789ab"));
  for (const char* file : files) {
    const std::size_t size = std::ranges::find(bytes, 0) - bytes.begin();
    save_input(file, bytes.first(size));
    bytes = bytes.subspan(std::min(size + 1, bytes.size()));
  }
  return open_source(input_folder(), {{}, input_folder()});
}

std::optional<ImportSource> open_as(std::string_view kind, ByteSpan bytes) {
  const auto tree = folder_tree(input_folder());
  if (kind == "cifar") {
    save_input("test_batch", bytes);
    save_input("batches.meta", bytes);
    return open_cifar({tree}, {.split = "test"});
  }
  if (kind == "idx") {  // Two labels and their header come first.
    save_input("labels", bytes.first(std::min<std::size_t>(bytes.size(), 10)));
    save_input("images", bytes.subspan(std::min<std::size_t>(bytes.size(), 10)));
    return open_idx({tree}, {});
  }
  if (kind == "coco") return open_beside_image({"a.json"}, bytes);
  if (kind == "yolo")
    return open_beside_image({"a.txt", "data.yaml", "obj.data", "train.txt"}, bytes);
  if (kind == "voc") {
    for (const char* folder : {"ImageSets", "SegmentationObject"})
      std::filesystem::create_directory(input_folder() / folder);
    return open_beside_image(
        {"a.xml", "ImageSets/train.txt", "labelmap.txt", "SegmentationObject/a.pgm"}, bytes);
  }
  const std::filesystem::path path = save_input("input", bytes);
  if (kind == "manifest") return open_manifest({tree, "input"}, tree, {});
  if (kind == "numpy") return open_numpy({tree, "input"}, {});
  if (kind == "tokens") return open_tokens(path, {.types = {{"tokens", "uint16"}}});
  if (kind == "beton") return open_beton({tree, "input"}, {});
  if (kind == "shards") {  // The two halves are two tars in a folder.
    save_input("a-train.tar", bytes.first(bytes.size() / 2));
    save_input("b-train.tar", bytes.subspan(bytes.size() / 2));
    return open_source(input_folder(), {{}, input_folder()});
  }
  return open_source(path, {{}, input_folder()});
}

}  // namespace
}  // namespace headrace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace headrace;
  const auto source = open_as(HEADRACE_FUZZ_KIND, {data, size});
  if (!source) return 0;
  check_schema(source->schema);
  source->read(0, std::min<std::int64_t>(source->units, 100),
               [&](const std::string&, const auto& make) {
                 try {
                   if (make().size() != source->schema.size()) std::abort();
                 } catch (const BadSample&) {
                   return;
                 }
               });
  return 0;
} catch (const headrace::Error&) {
  return 0;
}
