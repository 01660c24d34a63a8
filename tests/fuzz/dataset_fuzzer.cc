// A dataset file and a writer's journal, with every checksum forged: the linker makes them all 0.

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
       Field::text("e").compressed()},
      {.overwrite = true, .images = {.encoding = ImageEncoding::kJpeg, .raw_share = 0.5}});
  const Array image(DType::kUInt8, {2, 2});
  for (const std::int64_t boxes : {0, 1})
    writer.add(
        {image, image, std::int64_t{0}, Array(DType::kFloat32, {boxes, 4}), std::string(50, 'x')},
        "name");
  writer.finish();
  if (load<Header>(read_file(corpus / "seed", 1 << 20).data()).check != 0) std::abort();
  return 0;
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
    for (const Field& field : dataset.schema()) std::ignore = dataset.stored(index, field.name);
    std::ignore = dataset.name(index);
  }
  const Reader& reader = reader_of(dataset);
  std::ignore = reader.parts()[0]->check_directory(reader.layout());
  return 0;
} catch (const headrace::Error&) {
  return 0;
}
