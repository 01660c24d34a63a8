// CIFAR-10 and CIFAR-100 in their binary versions, as a folder or an archive.

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <sstream>

#include "base/file.h"
#include "base/names.h"
#include "headrace/error.h"
#include "importers/source.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using Members = std::map<std::string, Bytes>;

constexpr int kSide = 32;
constexpr std::size_t kImageBytes = std::size_t{3} * kSide * kSide;
constexpr std::size_t kMaxMemberBytes = 256 << 20;  // CIFAR-100's train.bin has 154 MB.

const std::vector<std::string> kTenTrain = {"data_batch_1.bin", "data_batch_2.bin",
                                            "data_batch_3.bin", "data_batch_4.bin",
                                            "data_batch_5.bin"};
const std::vector<std::string> kOthers = {
    "test_batch.bin", "batches.meta.txt",     "train.bin",
    "test.bin",       "fine_label_names.txt", "coarse_label_names.txt"};

bool is_member(const std::string& name) {
  return std::ranges::count(kTenTrain, name) + std::ranges::count(kOthers, name) > 0;
}

Members read_folder(const fs::path& path) {
  Members members;
  for (const fs::path& folder : {path, path / "cifar-10-batches-bin", path / "cifar-100-binary"}) {
    if (!members.empty() || !fs::is_directory(folder)) continue;
    for (const auto& entry : entries_of(folder)) {
      const std::string name = entry.path().filename();
      if (is_member(name)) members[name] = read_file(entry, kMaxMemberBytes);
    }
  }
  return members;
}

// The official archives hold the batches out of order, so they are kept in memory.
Members read_archive(const fs::path& path) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  archive_read_support_filter_gzip(reader.get());
  archive_read_support_format_tar(reader.get());
  const auto fail = [&] {
    const char* reason = archive_error_string(reader.get());
    throw FormatError(
        fmt::format("{}: the archive is cut short or damaged ({}). Download or copy it again.",
                    path.string(), reason != nullptr ? reason : "a batch is too large"));
  };
  Members members;
  if (archive_read_open_filename(reader.get(), path.c_str(), 1 << 16) != ARCHIVE_OK) return members;
  archive_entry* entry = nullptr;
  for (int status = 0; (status = archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
    if (status < ARCHIVE_WARN && archive_file_count(reader.get()) <= 1 && members.empty()) break;
    if (status < ARCHIVE_WARN) fail();
    const char* stored = archive_entry_pathname(entry);
    const std::string name = fs::path(stored != nullptr ? stored : "").filename();
    if (!is_member(name)) continue;
    if (static_cast<std::uint64_t>(archive_entry_size(entry)) > kMaxMemberBytes) fail();
    Bytes& bytes = members[name] = Bytes(archive_entry_size(entry));
    if (archive_read_data(reader.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) fail();
  }
  return members;
}

std::vector<std::string> classes_in(const Members& members, const std::string& file, int count) {
  const auto found = members.find(file);
  if (found == members.end()) return numbered_classes(count);
  std::istringstream text(std::string(found->second.begin(), found->second.end()));
  return {std::istream_iterator<std::string>(text), {}};
}

}  // namespace

std::optional<Source> open_cifar(const fs::path& path, const ImportOptions& options) {
  const auto members =
      std::make_shared<Members>(fs::is_directory(path) ? read_folder(path) : read_archive(path));
  if (members->empty()) return std::nullopt;
  constexpr std::string_view kSplits[] = {"train", "test"};
  const std::string split = options.split.empty() ? "train" : options.split;
  const bool train = index_named("split", split, kSplits) == 0;
  const bool hundred = members->contains("train.bin") || members->contains("test.bin");
  const std::vector<std::string> batches = hundred ? std::vector{split + ".bin"}
                                           : train ? kTenTrain
                                                   : std::vector{kOthers[0]};

  // A record is its label, in CIFAR-100 the coarse and then the fine one, and three planes.
  Source source{fmt::format("CIFAR-{}, {} split", hundred ? 100 : 10, split),
                {Field::image("image", kSide, kSide, 3)}};
  std::vector<std::size_t> label_bytes;
  const auto add_label = [&](const char* name, std::size_t byte, const char* file, int count) {
    source.schema.push_back(Field::label(name, classes_in(*members, file, count)));
    label_bytes.push_back(byte);
  };
  if (hundred) {
    constexpr std::string_view kLabels[] = {"fine", "coarse", "both"};
    const std::string_view labels =
        kLabels[index_named("labels", options.labels.empty() ? "fine" : options.labels, kLabels)];
    if (labels != "coarse") add_label("label", 1, "fine_label_names.txt", 100);
    if (labels != "fine")
      add_label(labels == "both" ? "coarse_label" : "label", 0, "coarse_label_names.txt", 20);
  } else {
    add_label("label", 0, "batches.meta.txt", 10);
  }

  const std::size_t record = kImageBytes + (hundred ? 2 : 1);
  for (const std::string& batch : batches) {
    const auto found = members->find(batch);
    if (found == members->end() || found->second.empty() || found->second.size() % record != 0) {
      throw FormatError(fmt::format("{}: {} is {}. Download or copy it again.", path.string(),
                                    batch, found == members->end() ? "missing" : "cut short"));
    }
    source.samples += static_cast<std::int64_t>(found->second.size() / record);
  }
  source.read = [=](const SampleSink& sink) {
    for (const std::string& batch : batches) {
      const Bytes& bytes = members->at(batch);
      for (std::size_t at = 0; at < bytes.size(); at += record) {
        const Array image(DType::kUInt8, {kSide, kSide, 3});
        interleave(Pixels::dense(&bytes[at + record - kImageBytes], 3, kSide, kSide),
                   image.as<std::uint8_t>().data());
        Sample sample{image};
        for (const std::size_t byte : label_bytes)
          sample.emplace_back(std::int64_t{bytes[at + byte]});
        sink(std::move(sample), {});
      }
    }
  };
  return source;
}

}  // namespace headrace
