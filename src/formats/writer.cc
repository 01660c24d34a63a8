#include "headrace/writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <future>
#include <utility>

#include "base/context.h"
#include "base/workers.h"
#include "formats/file_builder.h"
#include "formats/reader.h"
#include "headrace/error.h"
#include "headrace/random.h"

namespace headrace {
namespace {

constexpr std::uint64_t kRunBytes = 1 << 20;
constexpr std::uint64_t kQueueBytes = 256 << 20;
constexpr std::int64_t kStatsSamples = 512;

// Neighbouring samples, which one worker encodes.
struct Run {
  std::int64_t first = 0;
  std::uint64_t weight = 0;
  std::vector<std::pair<Sample, std::string>> samples;
};

struct EncodedRun {
  std::vector<EncodedValue> values;  // Row by row.
  std::vector<Tally> tallies;
};

// About the memory that a value will take. Images that may be decoded count for more.
std::uint64_t weight_of(const Field& field, const Value& value, const ImageStorage& images) {
  std::uint64_t bytes = 128;
  if (const auto* array = std::get_if<Array>(&value)) return bytes + array->size_bytes();
  if (const auto* text = std::get_if<std::string>(&value)) bytes += text->size();
  if (const auto* blob = std::get_if<Bytes>(&value)) bytes += blob->size();
  if (const auto* file = std::get_if<FileContents>(&value)) {
    std::error_code error;  // The worker reports it.
    const std::uint64_t size = std::filesystem::file_size(file->path, error);
    bytes += error ? 0 : size;
  }
  const bool grows =
      has_fixed_shape(field) || images.encoding != ImageEncoding::kKeep || images.raw_share > 0;
  return field.type == FieldType::kImage && grows ? bytes * 16 : bytes;
}

EncodedRun encode_run(Run run, const Schema& schema, const ImageStorage& images) {
  EncodedRun encoded{{}, std::vector<Tally>(schema.size())};
  std::int64_t index = run.first;
  for (auto& [sample, name] : run.samples) {
    for (std::size_t column = 0; column < sample.size(); ++column) {
      const Field& field = schema[column];
      try {
        encoded.values.push_back(
            encode_value(field, std::move(sample[column]), index, images, encoded.tallies[column]));
      } catch (const Error&) {
        rethrow_at(fmt::format("sample {}{}, field '{}'", index,
                               name.empty() ? "" : " (" + name + ")", field.name));
      }
    }
    encoded.values.push_back({Bytes(name.begin(), name.end()), name.size()});
    ++index;
  }
  return encoded;
}

// Cuts the file into `count` stretches, and tallies one image from every `step`th of them.
Tally sample_pixels(const Reader& reader, std::size_t column, std::int64_t count, int first,
                    int step) {
  Tally tally;
  ImageDecoder decoder;
  Scratch scratch;
  const auto channels = static_cast<int>(reader.metadata().schema[column].shape[2]);
  for (std::int64_t stretch = first; stretch < count; stretch += step) {
    const std::int64_t begin = reader.size() * stretch / count;
    const std::int64_t index =
        begin + Random(stretch).below(reader.size() * (stretch + 1) / count - begin);
    const auto [info, pixels, encoded] = reader.image(reader.find(index), column, scratch);
    tally.add_pixels(info.format == ImageFormat::kRaw
                         ? pixels
                         : decoder.decode(encoded, {0, 0, info.height, info.width}, channels));
  }
  return tally;
}

File create_partial(const std::filesystem::path& path, const Schema& schema,
                    const WriterOptions& options) {
  check_schema(schema);
  check_image_storage(options.images);
  std::ignore = to_json(schema);  // A name that it cannot hold fails now, not hours in.
  std::error_code ignored;
  if (!path.has_filename() || std::filesystem::is_directory(path, ignored))
    throw_file_error(path, "write", EISDIR);
  if (!options.overwrite && std::filesystem::exists(path, ignored)) {
    throw FileError(
        path.string() +
            ": it exists already. Choose another name, or replace it with --force (overwrite).",
        EEXIST);
  }
  return File::create(path.string() + ".partial");
}

// Removes the file unless it has been given its final name.
struct PartialFile {
  File file;
  std::filesystem::path name = file.path();

  ~PartialFile() {
    std::error_code ignored;
    if (file.path() == name && !Workers::lost_in_fork()) std::filesystem::remove(name, ignored);
  }
};

}  // namespace

class Writer::Impl {
 public:
  Impl(const std::filesystem::path& path, Schema schema, const WriterOptions& options)
      : path_(path),
        schema_(std::move(schema)),
        options_(options),
        threads_(resolve_threads(options.threads)),
        workers_(threads_),
        partial_{create_partial(path, schema_, options)},
        builder_(partial_.file, schema_),
        tallies_(schema_.size()) {}

  ~Impl() {
    if (Workers::lost_in_fork()) return;
    for (const Queued& queued : queue_) queued.result.wait();
  }

  void add(Sample sample, std::string name) {
    guarded([&] {
      if (sample.size() != schema_.size()) {
        throw ArgumentError(fmt::format("sample {} has {} values, but the schema has {} fields",
                                        samples_, sample.size(), schema_.size()));
      }
      run_.weight += name.size();
      for (std::size_t i = 0; i < sample.size(); ++i)
        run_.weight += weight_of(schema_[i], sample[i], options_.images);
      run_.samples.emplace_back(std::move(sample), std::move(name));
      ++samples_;
      if (run_.weight >= kRunBytes) submit();
      while (std::ssize(queue_) > 8 * std::int64_t{threads_} || queued_bytes_ > kQueueBytes)
        write_oldest();
    });
  }

  std::int64_t finish() { return finish_as(path_); }

  std::int64_t finish_as(const std::filesystem::path& path) {
    guarded([&] {
      submit();
      while (!queue_.empty()) write_oldest();
      write_directory();
      if (std::ranges::any_of(tallies_, &Tally::has_encoded_images)) {
        sample_encoded_images();
        write_directory();
      }
      partial_.file.publish(path, options_.overwrite);
    });
    failure_ =
        std::make_exception_ptr(ArgumentError(path_.string() + ": this writer has finished"));
    return samples_;
  }

 private:
  struct Queued {
    std::future<EncodedRun> result;
    std::uint64_t weight;
  };

  // After any failure a sample may be missing, so the file must never be finished.
  template <typename Action>
  void guarded(const Action& action) {
    Workers::refuse_after_fork();
    if (failure_) std::rethrow_exception(failure_);
    try {
      action();
    } catch (...) {
      failure_ = std::current_exception();
      throw;
    }
  }

  template <typename Function>
  auto in_background(Function function) {
    auto task = std::make_shared<std::packaged_task<decltype(function())()>>(std::move(function));
    auto result = task->get_future();
    workers_.spawn([task] { (*task)(); });
    return result;
  }

  void submit() {
    const std::uint64_t weight = run_.weight;
    queued_bytes_ += weight;
    queue_.push_back({in_background([this, run = std::exchange(run_, {samples_})]() mutable {
                        return encode_run(std::move(run), schema_, options_.images);
                      }),
                      weight});
  }

  void write_oldest() {
    Queued oldest = std::move(queue_.front());
    queue_.pop_front();
    queued_bytes_ -= oldest.weight;
    const EncodedRun run = oldest.result.get();
    const std::size_t columns = tallies_.size() + 1;
    for (std::size_t at = 0; at < run.values.size(); at += columns)
      builder_.append({&run.values[at], columns});
    for (std::size_t i = 0; i < tallies_.size(); ++i) tallies_[i].merge(run.tallies[i]);
  }

  void write_directory() {
    Metadata metadata{schema_};
    for (const Tally& tally : tallies_) metadata.stats.push_back(tally.result());
    builder_.write_directory(metadata);
  }

  // Only now is the number of samples known, so the sample is drawn from the file itself.
  void sample_encoded_images() {
    const Reader reader({partial_.name});
    const std::int64_t count = std::min(samples_, kStatsSamples);
    for (std::size_t column = 0; column < tallies_.size(); ++column) {
      if (!tallies_[column].has_encoded_images()) continue;
      std::vector<std::future<Tally>> parts(threads_);
      for (int part = 0; part < threads_; ++part) {
        parts[part] = in_background(
            [&, part] { return sample_pixels(reader, column, count, part, threads_); });
      }
      for (const auto& part : parts) part.wait();
      tallies_[column].forget_pixels();
      for (auto& part : parts) tallies_[column].merge(part.get());
    }
  }

  std::filesystem::path path_;
  Schema schema_;
  WriterOptions options_;
  int threads_;
  Workers workers_;
  PartialFile partial_;
  FileBuilder builder_;
  std::vector<Tally> tallies_;

  std::int64_t samples_ = 0;
  Run run_;
  std::deque<Queued> queue_;
  std::uint64_t queued_bytes_ = 0;
  std::exception_ptr failure_;
};

Writer::Writer(const std::filesystem::path& path, Schema schema, const WriterOptions& options)
    : impl_(std::make_unique<Impl>(path, std::move(schema), options)) {}
Writer::Writer(Writer&&) noexcept = default;
Writer& Writer::operator=(Writer&&) noexcept = default;
Writer::~Writer() = default;

void Writer::add(Sample sample, std::string name) {
  impl_->add(std::move(sample), std::move(name));
}
std::int64_t Writer::finish() { return impl_->finish(); }
std::int64_t Writer::finish_as(const std::filesystem::path& path) { return impl_->finish_as(path); }

}  // namespace headrace
