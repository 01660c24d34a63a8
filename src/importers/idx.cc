// MNIST and its relatives: a file of images and one of labels, each plain or gzipped.

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <memory>
#include <utility>

#include "base/file.h"
#include "base/names.h"
#include "headrace/error.h"
#include "importers/source.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kImagesMagic = 0x803;
constexpr std::uint32_t kLabelsMagic = 0x801;

class IdxFile {
 public:
  explicit IdxFile(fs::path path)
      : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb"), gzclose) {
    if (!file_) throw_file_error(path_, "open", errno);
    std::array<std::uint8_t, 4> bytes{};
    if (gzfread(bytes.data(), 4, 1, file_.get()) == 1) magic_ = big_endian(bytes);
  }

  [[nodiscard]] std::uint32_t magic() const { return magic_; }

  std::uint32_t number() {
    std::array<std::uint8_t, 4> bytes{};
    read(bytes);
    return big_endian(bytes);
  }

  void read(std::span<std::uint8_t> to) {
    if (gzfread(to.data(), 1, to.size(), file_.get()) != to.size())
      fail("it is cut short or damaged");
  }

  // Only reading on to the end makes zlib compare its checksum.
  void expect_end() {
    if (gzgetc(file_.get()) != -1) fail("it holds more than its header says");
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status != Z_OK) fail("it is cut short or damaged");
  }

  [[noreturn]] void fail(std::string_view fault) const {
    throw FormatError(fmt::format("{}: {}. Download or copy it again.", path_.string(), fault));
  }

 private:
  static std::uint32_t big_endian(const std::array<std::uint8_t, 4>& bytes) {
    std::uint32_t value = 0;
    for (const std::uint8_t byte : bytes) value = value << 8 | byte;
    return value;
  }

  fs::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::uint32_t magic_ = 0;
};

// "train-" for train-images-idx3-ubyte.gz, and for its labels too.
std::string set_of(const fs::path& file) {
  const std::string name = file.filename();
  return name.substr(0, std::min({name.find("images"), name.find("labels"), name.find('.')}));
}

std::string split_of(const std::string& set) {
  if (set.find("train") != std::string::npos) return "train";
  return set.find("t10k") != std::string::npos || set.find("test") != std::string::npos ? "test"
                                                                                        : "";
}

// By set. Where a file is there both plain and gzipped, the plain one.
std::map<std::string, fs::path> files_with(std::uint32_t magic, const fs::path& folder) {
  std::map<std::string, fs::path> files;
  if (!fs::is_directory(folder)) return files;
  for (const auto& entry : entries_of(folder)) {
    if (entry.is_regular_file() && IdxFile(entry).magic() == magic)
      files.emplace(set_of(entry), entry);
  }
  return files;
}

std::optional<fs::path> find_images(const fs::path& path, const std::string& split) {
  if (!fs::is_directory(path)) {
    const std::uint32_t magic = IdxFile(path).magic();
    if (magic == kLabelsMagic)
      throw ArgumentError(path.string() +
                          ": it holds labels only; give the file of images, or their folder");
    if (magic != kImagesMagic) return std::nullopt;
    if (!split.empty() && split != split_of(set_of(path))) {
      throw ArgumentError(
          fmt::format("{}: it is not the {} split; give its folder", path.string(), split));
    }
    return path;
  }
  for (const fs::path& folder :
       {path, path / "raw", path / "MNIST/raw"}) {  // torchvision's places.
    auto sets = files_with(kImagesMagic, folder);
    if (sets.empty()) continue;
    if (sets.size() == 1 && split.empty()) return sets.begin()->second;
    const std::string wanted = split.empty() ? "train" : split;
    std::erase_if(sets, [&](const auto& set) { return split_of(set.first) != wanted; });
    if (sets.size() == 1) return sets.begin()->second;
    throw ArgumentError(
        fmt::format("{}: it has {} files of images for the split '{}'; give the one that you want, "
                    "or the split train or test",
                    folder.string(), sets.size(), wanted));
  }
  return std::nullopt;
}

Bytes read_labels(const fs::path& images, std::uint32_t count) {
  const auto sets = files_with(kLabelsMagic, fs::absolute(images).parent_path());
  const auto found = sets.find(set_of(images));
  if (found == sets.end()) {
    throw FormatError(
        fmt::format("{}: its labels are missing or damaged; put {}labels-idx1-ubyte beside it",
                    images.string(), set_of(images)));
  }
  IdxFile file(found->second);
  if (const std::uint32_t labels = file.number(); labels != count) {
    file.fail(fmt::format("it has {} labels for {} images", labels, count));
  }
  Bytes labels;
  while (labels.size() < count) {  // Piecewise, since the header may promise more than is there.
    const std::size_t more = std::min<std::size_t>(count - labels.size(), 1 << 20);
    labels.resize(labels.size() + more);
    file.read(std::span(labels).last(more));
  }
  file.expect_end();
  return labels;
}

}  // namespace

std::optional<Source> open_idx(const fs::path& path, const ImportOptions& options) {
  const auto images = find_images(path, options.split);
  if (!images) return std::nullopt;
  const auto file = std::make_shared<IdxFile>(*images);
  const std::uint32_t count = file->number();
  const std::uint32_t height = file->number();
  const std::uint32_t width = file->number();
  if (height == 0 || width == 0 || std::uint64_t{height} * width > kMaxPixels)
    file->fail("its header gives an impossible size");
  const Bytes labels = read_labels(*images, count);
  return Source{
      "IDX images, " + images->filename().string(),
      {Field::image("image", static_cast<int>(height), static_cast<int>(width), 1),
       Field::label("label", numbered_classes(labels.empty() ? 0 : std::ranges::max(labels) + 1))},
      count,
      [=](const SampleSink& sink) {
        for (const std::uint8_t label : labels) {
          const Array image(DType::kUInt8, {height, width});
          file->read(image.as<std::uint8_t>());
          sink({image, std::int64_t{label}}, {});
        }
        file->expect_end();
      }};
}

}  // namespace headrace
