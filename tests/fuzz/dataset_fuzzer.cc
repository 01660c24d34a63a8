// A dataset file and a writer's journal, with every checksum forged: the linker makes them all 0.

#include <algorithm>

#include "formats/file/file_source.h"
#include "formats/file/journal.h"
#include "headrace/writer.h"
#include "input_folder.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" std::uint64_t __wrap__ZN8headrace8checksumESt4spanIKhLm18446744073709551615EEm(
    headrace::ByteSpan /*bytes*/, std::uint64_t /*seed*/) {
  return 0;
}

// No other program can make a seed with such checksums. The last argument is the corpus.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  using namespace headrace;
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  Writer writer(
      corpus / "seed",
      {Field::image("a", 2, 2, 1), Field::image("b"), Field::label("c", {"x"}), Field::boxes("d"),
       Field::text("e").compressed(), Field::instance_masks("f")},
      {.overwrite = true, .images = {.encoding = ImageEncoding::kJpeg, .raw_share = 0.5}});
  const Array image(DType::kUInt8, {2, 2});
  for (const std::int64_t boxes : {0, 1})
    writer.add({image, image, std::int64_t{0}, Array(DType::kFloat32, {boxes, 4}),
                std::string(50, 'x'), Array::copy_of(DType::kUInt8, {boxes, 2, 2}, "\1\0\1\1")},
               "name");
  writer.finish();
  if (load<Header>(read_file(corpus / "seed", 1 << 20).data()).check != 0) std::abort();
  return 0;
}

// A sound file may hold gigabytes of instance masks in a few bytes, if its statistics say so.
static bool may_expand_greatly(const headrace::Dataset& dataset, const headrace::Field& field) {
  const auto is_large = [](std::int64_t extent) { return extent > 256; };
  return field.role == headrace::Role::kInstanceMasks &&
         std::ranges::any_of(dataset.stats(field.name).max_shape, is_large);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace headrace;
  const std::filesystem::path path = save_input("input", {data, size});
  if (!text_of({data, size}).starts_with(kMagic[0])) {
    WriteProgress progress{.stats = std::vector<StatsAccumulator>(2)};
    const Journal journal(path, 0, File::open(path), progress);
    return 0;
  }
  const Dataset dataset(path);
  for (std::int64_t index = 0; index < std::min<std::int64_t>(dataset.size(), 4); ++index) {
    for (const Field& field : dataset.schema()) {
      if (!may_expand_greatly(dataset, field)) std::ignore = dataset.stored(index, field.name);
    }
    std::ignore = dataset.name(index);
  }
  const Reader& reader = reader_of(dataset);
  std::ignore = reader.parts()[0]->check_directory(reader.layout());
  return 0;
} catch (const headrace::Error&) {
  return 0;
}
