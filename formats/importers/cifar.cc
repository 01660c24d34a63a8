// CIFAR-10 and CIFAR-100, in their binary and their Python versions.

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <sstream>

#include "base/context.h"
#include "base/names.h"
#include "formats/file/layout.h"
#include "formats/importers/option_values.h"
#include "formats/importers/pickle.h"
#include "formats/importers/source.h"

namespace headrace {
namespace {

constexpr int kSide = 32;
constexpr std::size_t kImageBytes = std::size_t{3} * kSide * kSide;

// One kind of label: its place in a binary record, and its names in either version.
struct Labels {
  std::size_t byte;
  int count;
  const char* names_file;
  const char* key;
  const char* names_key;
};
constexpr Labels kTen{0, 10, "batches.meta.txt", "labels", "label_names"};
constexpr Labels kCoarse{0, 20, "coarse_label_names.txt", "coarse_labels", "coarse_label_names"};
constexpr Labels kFine{1, 100, "fine_label_names.txt", "fine_labels", "fine_label_names"};

struct Version {
  std::shared_ptr<Tree> tree;
  std::string folder;
  bool hundred = false;
  bool python = false;

  [[nodiscard]] bool has(const std::string& file) const { return tree->has(folder + file); }
  [[nodiscard]] std::size_t record_size() const { return kImageBytes + (hundred ? 2 : 1); }
  [[nodiscard]] std::string meta(const Labels& labels) const {
    if (!python) return labels.names_file;
    return hundred ? "meta" : "batches.meta";
  }
  [[nodiscard]] std::vector<std::string> batches(bool train) const {
    const std::string ending = python ? "" : ".bin";
    if (hundred) return {(train ? "train" : "test") + ending};
    if (!train) return {"test_batch" + ending};
    std::vector<std::string> names;
    for (int i = 1; i <= 5; ++i) names.push_back(fmt::format("data_batch_{}{}", i, ending));
    return names;
  }
};

std::optional<Version> find_version(const std::shared_ptr<Tree>& tree) {
  for (const char* folder : {"", "cifar-10-batches-bin/", "cifar-100-binary/",
                             "cifar-10-batches-py/", "cifar-100-python/"}) {
    for (const bool python : {false, true}) {
      for (const bool hundred : {false, true}) {
        Version version{tree, folder, hundred, python};
        // That version's batches are named train and test, which alone would prove nothing.
        if (hundred && python && !version.has("meta")) continue;
        if (version.has(version.batches(true)[0]) || version.has(version.batches(false)[0]))
          return version;
      }
    }
  }
  return std::nullopt;
}

// Empty if their file is missing.
std::vector<std::string> class_names(const Version& version, const Labels& labels) {
  if (!version.has(version.meta(labels))) return {};
  const std::string file = version.folder + version.meta(labels);
  const Bytes bytes = version.tree->read(file);
  if (!version.python) {
    std::istringstream text{std::string(text_of(bytes))};
    return {std::istream_iterator<std::string>(text), {}};
  }
  try {
    const Pickle pickle(bytes);
    std::vector<std::string> names;
    const Pickle::Node& list = pickle.root()[labels.names_key];
    for (int i = 0; i < labels.count && i < std::ssize(list.items); ++i)
      names.emplace_back(list.at(i).text);
    return names;
  } catch (const Error&) {
    rethrow_at(version.tree->shown(file));
  }
}

// As the binary version has it: each record is its labels, and then three planes.
Bytes records_of_pickle(const Version& version, ByteSpan bytes, const std::vector<Labels>& wanted) {
  const Pickle pickle(bytes);
  const Pickle::Matrix data = Pickle::matrix(pickle.root()["data"]);
  if (data.columns != kImageBytes) throw FormatError("its images are not 32×32 in colour");
  const std::size_t size = version.record_size();
  Bytes records(data.rows * size);
  for (const Labels& labels : wanted) {
    const Pickle::Node& list = pickle.root()[labels.key];
    for (std::size_t row = 0; row < data.rows; ++row) {
      const Pickle::Node& label = list.at(row);
      if (label.type != Pickle::Node::Type::kInteger || label.integer < 0 || label.integer > 255)
        throw FormatError("its labels are not a list of numbers from 0 to 255");
      records[row * size + labels.byte] = label.integer;
    }
  }
  const std::size_t step = data.column_major ? data.rows : 1;
  for (std::size_t row = 0; row < data.rows; ++row) {
    const std::uint8_t* from = &data.bytes[data.column_major ? row : row * kImageBytes];
    std::uint8_t* to = &records[(row + 1) * size - kImageBytes];
    for (std::size_t i = 0; i < kImageBytes; ++i) to[i] = from[i * step];
  }
  return records;
}

Bytes read_batch(const Version& version, const std::string& batch,
                 const std::vector<Labels>& wanted) {
  Bytes bytes = version.has(batch) ? version.tree->read(version.folder + batch) : Bytes();
  if (version.python && !bytes.empty()) {
    try {
      return records_of_pickle(version, bytes, wanted);
    } catch (const Error&) {
      rethrow_at(version.tree->shown(version.folder + batch));
    }
  }
  if (bytes.empty() || bytes.size() % version.record_size() != 0) {
    throw FormatError(fmt::format("{}: {} is {}. Download or copy it again.",
                                  version.tree->path().string(), batch,
                                  version.has(batch) ? "cut short" : "missing"));
  }
  return bytes;
}

}  // namespace

std::optional<ImportSource> open_cifar(const Place& place, const ImportOptions& options) {
  const auto version = find_version(place.tree);
  if (!version) return std::nullopt;
  constexpr std::string_view kSplits[] = {"train", "test"};
  const std::string split = options.split.empty() ? "train" : options.split;
  const auto batches = version->batches(index_named("split", split, kSplits) == 0);
  ImportSource source{
      .description = fmt::format("CIFAR-{}, {} split", version->hundred ? 100 : 10, split),
      .schema = {Field::image("image", kSide, kSide, 3)},
      .options_used = {"split"}};
  std::vector<Labels> wanted{kTen};
  if (version->hundred) {
    const std::vector<Labels> chosen[] = {{kFine}, {kCoarse}, {kFine, kCoarse}};
    wanted = chosen[index_named("labels", options.labels.empty() ? "fine" : options.labels,
                                kCifarLabelNames)];
    source.options_used.emplace_back("labels");
  }

  for (const std::string& batch : batches) place.tree->want(version->folder + batch);
  for (const Labels& labels : wanted) place.tree->want(version->folder + version->meta(labels));
  const auto contents = std::make_shared<std::vector<Bytes>>();
  for (const std::string& batch : batches) {
    contents->push_back(read_batch(*version, batch, wanted));
    source.units += static_cast<std::int64_t>(contents->back().size() / version->record_size());
  }
  for (const Labels& labels : wanted) {
    const auto names = class_names(*version, labels);
    source.has_made_up_classes |= names.empty();
    source.schema.push_back(Field::label(source.schema.size() == 1 ? "label" : "coarse_label",
                                         names.empty() ? numbered_classes(labels.count) : names));
  }
  source.may_be_held = !place.tree->needs_announcements();
  source.read = [contents, wanted, size = version->record_size()](
                    std::int64_t begin, std::int64_t end, const SampleSink& sink) {
    std::int64_t index = 0;
    for (const Bytes& bytes : *contents) {
      for (std::size_t at = 0; at < bytes.size(); at += size, ++index) {
        if (index < begin || index >= end) continue;
        sink({}, [&] {
          const Array image(DType::kUInt8, {kSide, kSide, 3});
          interleave(Pixels::dense(&bytes[at + size - kImageBytes], 3, kSide, kSide),
                     image.as<std::uint8_t>().data());
          Sample sample{image};
          for (const Labels& labels : wanted)
            sample.emplace_back(std::int64_t{bytes[at + labels.byte]});
          return sample;
        });
      }
    }
  };
  return source;
}

}  // namespace headrace
