// tests/python/test_cli.py compares the importers with torchvision. These run under sanitizers.

#include <zlib.h>

#include "headrace/import.h"
#include "support/datasets.h"

namespace headrace {
namespace {

const Bytes kIdxImages = {0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 3, 1, 2, 3, 4, 5, 6};
const Bytes kIdxLabels = {0, 0, 8, 1, 0, 0, 0, 2, 7, 0};

TEST(Import, ReadsIdxPlainOrGzipped) {
  const TempDir dir;
  save(dir / "in/t10k-labels-idx1-ubyte", kIdxLabels);
  gzFile zipped = gzopen((dir / "in/t10k-images-idx3-ubyte.gz").c_str(), "wb");
  gzwrite(zipped, kIdxImages.data(), kIdxImages.size());
  gzclose(zipped);
  EXPECT_EQ(import_dataset(dir / "in", dir / "a.hr", {.split = "test"}).samples, 2);
  const Dataset dataset(dir / "a.hr");
  EXPECT_EQ(bytes_in(std::get<Array>(dataset.at(1)[0])), (Bytes{4, 5, 6}));
  EXPECT_EQ(std::get<std::int64_t>(dataset.at(0)[1]), 7);
  EXPECT_THAT([&] { import_dataset(dir / "in", dir / "b.hr", {.split = "train"}); },
              fails_with<ArgumentError>("split 'train'"));
}

TEST(Import, AnyCutOrChangedHeaderOfAnIdxFileIsAnError) {
  const TempDir dir;
  save(dir / "in/train-labels", kIdxLabels);
  for (std::ptrdiff_t at = 0; at < std::ssize(kIdxImages); ++at) {
    Bytes changed = kIdxImages;
    changed[at % 16] ^= 0x40;
    for (const Bytes& bytes : {Bytes(kIdxImages.begin(), kIdxImages.begin() + at), changed}) {
      save(dir / "in/train-images", bytes);
      EXPECT_THROW(import_dataset(dir / "in", dir / "a.hr"), FormatError) << at;
    }
  }
  EXPECT_FALSE(std::filesystem::exists(dir / "a.hr"));
}

TEST(Import, NamesAMissingOrShortCifarBatch) {
  const TempDir dir;
  for (const char* number : {"1", "2", "3", "5"})
    save(dir / (std::string("in/data_batch_") + number + ".bin"), Bytes(3073));
  const auto convert = [&] { return import_dataset(dir / "in", dir / "a.hr").samples; };
  EXPECT_THAT(convert, fails_with<FormatError>("data_batch_4.bin is missing"));
  save(dir / "in/data_batch_4.bin", Bytes(3072));
  EXPECT_THAT(convert, fails_with<FormatError>("data_batch_4.bin is cut short"));
  save(dir / "in/data_batch_4.bin", Bytes(3073));
  EXPECT_EQ(convert(), 5);
}

TEST(Writer, StoresWhatAnArrayHeldAtTheCallInAFolderThatItMakes) {
  const TempDir dir;
  Writer writer(dir / "new/folder/a.hr", {Field::array("x", DType::kInt32, {2})});
  const Array buffer(DType::kInt32, {2});
  for (int i = 0; i < 50; ++i) {
    buffer.as<std::int32_t>()[1] = i;
    writer.add({buffer});
  }
  writer.finish();
  const Dataset dataset(dir / "new/folder/a.hr");
  for (int i = 0; i < 50; ++i) EXPECT_EQ(std::get<Array>(dataset.at(i)[0]).as<int>()[1], i);
}

TEST(Array, IsReadOnlyAsItsOwnTypeOrAsBytes) {
  const Array labels(DType::kInt64, {3});
  EXPECT_EQ(labels.as<const long long>().size(), 3);
  EXPECT_EQ(labels.as<std::uint8_t>().size(), 24);
  EXPECT_THAT([&] { std::ignore = labels.as<int>(); },
              fails_with<ArgumentError>("asks for int32, but the array holds int64"));
  EXPECT_THROW(std::ignore = labels.as<double>(), ArgumentError);
  EXPECT_THROW(std::ignore = labels.as<std::uint64_t>(), ArgumentError);
  EXPECT_EQ(Array(DType::kBFloat16, {3}).as<std::uint16_t>().size(), 3);
  EXPECT_THROW(std::ignore = Array(DType::kFloat16, {3}).as<std::int16_t>(), ArgumentError);
  EXPECT_TRUE(Array().as<float>().empty());
}

}  // namespace
}  // namespace headrace
