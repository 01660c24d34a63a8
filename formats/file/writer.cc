#include "headrace/writer.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <future>
#include <optional>
#include <utility>

#include "base/workers.h"
#include "formats/file/file_builder.h"
#include "formats/file/journal.h"
#include "formats/file/reader.h"
#include "formats/file/writer_access.h"
#include "headrace/error.h"
#include "headrace/random.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kRunBytes = 1 << 20;
constexpr std::uint64_t kQueueBytes = 256 << 20;
constexpr std::int64_t kStatsSamples = 512;

// A sample on its way through a worker.
struct Item {
  Sample sample;
  std::string name;
  std::optional<std::string> fault;
  std::int64_t position = 0;
  std::uint64_t fingerprint = 0;  // Of the source up to here.
  EncodedSample encoded;
};

// Neighbouring samples, which one worker encodes.
using Run = std::vector<Item>;

// A value's size. It also goes into `fingerprint`, a file by its name, size and time.
std::uint64_t measure(const Value& value, std::uint64_t& fingerprint) {
  const auto note = [&](ByteSpan bytes) {
    fingerprint = checksum(bytes, fingerprint + value.index());
    return bytes.size();
  };
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return note(bytes_of(*integer));
  if (const auto* real = std::get_if<double>(&value))
    return note(bytes_of(std::bit_cast<std::uint64_t>(*real)));
  if (const auto* text = std::get_if<std::string>(&value)) return note(bytes_of_text(*text));
  if (const auto* blob = std::get_if<Bytes>(&value)) return note(*blob);
  if (const auto* array = std::get_if<Array>(&value)) {
    for (const std::int64_t extent : array->shape()) note(bytes_of(extent));
    return note(array->as<const std::uint8_t>());
  }
  const fs::path& path = std::get<FileContents>(value).path;
  struct stat status{};
  stat(path.c_str(), &status);  // The worker reports a failure.
  note(bytes_of_text(path.native()));
  note(bytes_of(status.st_size));
  note(bytes_of(status.st_mode));
#ifdef __APPLE__
  note(bytes_of(status.st_mtimespec));
#else
  note(bytes_of(status.st_mtim));
#endif
  return status.st_size;
}

// About the memory that a value will take. Images that may be decoded count for more.
std::uint64_t weight_of(const Field& field, std::uint64_t size, const ImageStorage& images) {
  const bool grows =
      has_fixed_shape(field) || images.encoding != ImageEncoding::kKeep || images.raw_share > 0;
  return 512 + (field.type == FieldType::kImage && grows ? size * 16 : size);
}

// Skipping is for what is wrong with a sample, and not with the machine.
bool is_the_samples(const Error& error) {
  const auto* refusal = dynamic_cast<const FileError*>(&error);
  constexpr int kPassing[] = {EMFILE, ENFILE, ENOMEM, EIO, ESTALE};
  return refusal == nullptr || std::ranges::count(kPassing, refusal->code()) == 0;
}

void encode_item(Item& item, const Schema& schema, const WriterOptions& options) try {
  if (item.fault) throw FormatError(describe_sample(item.position, item.name) + ": " + *item.fault);
  item.encoded =
      encode_sample(schema, std::move(item.sample), item.name, item.position, options.images);
} catch (const Error& error) {
  if (options.on_error == OnError::kStop || !is_the_samples(error)) throw;
  if (!item.fault) item.fault = error.what();
}

// Quoted, and so that no spreadsheet takes it for a formula.
std::string csv_cell(std::string_view text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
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

fs::path final_path(const fs::path& path, const WriterOptions& options) {
  if (options.part < 0 || options.parts < 0 || options.part >= std::max(options.parts, 1)) {
    throw ArgumentError(fmt::format("there is no part {}/{}; the parts of N count from 0 to N-1",
                                    options.part, options.parts));
  }
  if (options.parts == 0 || path.extension() == ".hr") return path;
  std::error_code ignored;  // Making the file reports it.
  fs::create_directories(path, ignored);
  return path / fmt::format("part-{:05}-of-{:05}.hr", options.part, options.parts);
}

File create_partial(const fs::path& path, const Schema& schema, const WriterOptions& options) {
  check_schema(schema);
  check_image_storage(options.images);
  std::ignore = to_json(schema);  // A name that it cannot hold fails now, not hours in.
  std::error_code ignored;
  if (!path.has_filename() || fs::is_directory(path, ignored))
    throw_file_error(path, "write", EISDIR);
  check_replaceable(path, options.overwrite);
  if (path.has_parent_path() && !fs::exists(path.parent_path(), ignored)) {
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (error) throw_file_error(path.parent_path(), "create", error.value());
  }
  return File::create(path.string() + ".partial", options.resume);
}

// All beside the samples that the groups' bytes depend on.
std::uint64_t identity_of(const Schema& schema, const WriterOptions& options) {
  const ImageStorage& images = options.images;
  return checksum(bytes_of_text(fmt::format(
      "{} {} {} {} {} {} {} {} {}", kFormatVersion, to_json(schema),
      static_cast<int>(images.encoding), images.max_side, images.quality, images.raw_share,
      images.seek_index, static_cast<int>(images.exif), static_cast<int>(options.on_error))));
}

// Removes the file and its journal, unless it has been given its final name or is to be kept.
struct PartialFile {
  File file;
  fs::path name = file.path();
  fs::path journal = name.string() + ".journal";
  bool keep = false;
  HomeProcess home;

  ~PartialFile() {
    if (keep || file.path() != name || home.is_inherited()) return;
    unlink(journal.c_str());
    unlink(name.c_str());
  }
};

}  // namespace

class Writer::Impl {
 public:
  Impl(const fs::path& path, Schema schema, const WriterOptions& options)
      : path_(final_path(path, options)),
        schema_(std::move(schema)),
        options_(options),
        threads_(resolve_threads(options.threads)),
        workers_(threads_),
        partial_{create_partial(path_, schema_, options)},
        builder_(partial_.file, schema_),
        ledger_{.tallies = std::vector<Tally>(schema_.size())} {
    if (!options.resume) return;
    partial_.keep = true;
    journal_.emplace(partial_.journal, identity_of(schema_, options), partial_.file, ledger_);
    builder_.resume(journal_->restored());
    resumed_ = stored();
  }

  ~Impl() {
    if (workers_.home().is_inherited()) return;
    for (const Queued& queued : queue_) queued.result.wait();
    partial_.keep = journal_ && !journal_->empty();
  }

  void add(Item item) {
    guarded([&] {
      if (!item.fault && item.sample.size() != schema_.size()) {
        throw ArgumentError(fmt::format("sample {} has {} values, but the schema has {} fields",
                                        position_, item.sample.size(), schema_.size()));
      }
      std::uint64_t weight = sizeof item + item.name.size();
      fingerprint_ = checksum(bytes_of_text(item.name + item.fault.value_or("")), fingerprint_);
      for (std::size_t i = 0; i < item.sample.size(); ++i)
        weight += weight_of(schema_[i], measure(item.sample[i], fingerprint_), options_.images);
      item.position = position_++;
      item.fingerprint = fingerprint_;
      if (is_replaying()) {
        if (!journal_->agrees(position_, fingerprint_)) start_over();
        return;
      }
      run_.push_back(std::move(item));
      run_weight_ += weight;
      if (run_weight_ >= kRunBytes) submit();
      while (std::ssize(queue_) > 8 * std::int64_t{threads_} || queued_bytes_ > kQueueBytes)
        write_oldest();
    });
  }

  // Under the writer's own name if `other` is null.
  std::int64_t finish(const fs::path* other) {
    const fs::path& path = other != nullptr ? *other : path_;
    guarded([&] {
      if (is_replaying()) start_over();
      submit();
      while (!queue_.empty()) write_oldest();
      write_rejects(path.string() + ".rejects.csv", /*need_samples=*/other == nullptr);
      write_directory();
      if (std::ranges::any_of(ledger_.tallies, &Tally::has_encoded_images)) {
        sample_encoded_images();
        write_directory();
      }
      // The journal lasts through the slow step, and never outlives the partial file.
      if (fsync(partial_.file.descriptor()) != 0) throw_file_error(partial_.name, "write", errno);
      journal_.reset();
      unlink(partial_.journal.c_str());
      partial_.file.publish(path, options_.overwrite);
    });
    failure_ =
        std::make_exception_ptr(ArgumentError(path_.string() + ": this writer has finished"));
    return stored();
  }

  [[nodiscard]] WriteSummary summary() const {
    return {path_, stored(), ledger_.counts.rejected, ledger_.counts.oriented, resumed_};
  }

 private:
  struct Queued {
    std::future<Run> result;
    std::uint64_t weight;
  };

  [[nodiscard]] std::int64_t stored() const {
    return ledger_.counts.position - ledger_.counts.rejected;
  }

  [[nodiscard]] bool is_replaying() const { return journal_ && journal_->is_replaying(); }

  [[noreturn]] void start_over() {
    journal_->forget_unconfirmed();
    throw SourceChanged(partial_.name.string() +
                        ": the source has changed since this was written. Start the write again.");
  }

  // After any failure a sample may be missing, so the file must never be finished.
  template <typename Action>
  void guarded(const Action& action) {
    workers_.home().refuse_if_inherited("writer");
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
    queued_bytes_ += run_weight_;
    queue_.push_back({in_background([this, run = std::exchange(run_, {})]() mutable {
                        for (Item& item : run) encode_item(item, schema_, options_);
                        return std::move(run);
                      }),
                      std::exchange(run_weight_, 0)});
  }

  void write_oldest() {
    Queued oldest = std::move(queue_.front());
    queue_.pop_front();
    queued_bytes_ -= oldest.weight;
    for (const Item& item : oldest.result.get()) write(item);
  }

  void write(const Item& item) {
    ledger_.counts.position = item.position + 1;
    ledger_.counts.fingerprint = item.fingerprint;
    if (item.fault) {
      ++ledger_.counts.rejected;
      ledger_.rejects +=
          fmt::format("{},{},{}\n", item.position, csv_cell(item.name), csv_cell(*item.fault));
      return;
    }
    ledger_.counts.oriented += item.encoded.oriented;
    for (std::size_t i = 0; i < schema_.size(); ++i)
      ledger_.tallies[i].merge(item.encoded.tallies[i]);
    const GroupEntry* ended = builder_.append(item.encoded.values);
    if (ended != nullptr && journal_) journal_->append(*ended, ledger_);
  }

  void write_rejects(const fs::path& path, bool need_samples) {
    if (ledger_.rejects.empty()) {
      unlink(path.c_str());  // It would describe an earlier file.
      return;
    }
    File::create(path).write(0, bytes_of_text("position,name,reason\n" + ledger_.rejects));
    if (need_samples && stored() == 0)
      throw FormatError(fmt::format("every sample is bad; {} has the reasons", path.string()));
  }

  void write_directory() {
    Metadata metadata{schema_, {}, options_.part, std::max(options_.parts, 1)};
    for (const Tally& tally : ledger_.tallies) metadata.stats.push_back(tally.result());
    builder_.write_directory(metadata);
  }

  // Only now is the number of samples known, so the sample is drawn from the file itself.
  void sample_encoded_images() {
    const Reader reader(Dataset::Sources{{partial_.name}});
    const std::int64_t count = std::min(stored(), kStatsSamples);
    for (std::size_t column = 0; column < schema_.size(); ++column) {
      if (!ledger_.tallies[column].has_encoded_images()) continue;
      std::vector<std::future<Tally>> parts(threads_);
      for (int part = 0; part < threads_; ++part) {
        parts[part] = in_background(
            [&, part] { return sample_pixels(reader, column, count, part, threads_); });
      }
      for (const auto& part : parts) part.wait();
      ledger_.tallies[column].forget_pixels();
      for (auto& part : parts) ledger_.tallies[column].merge(part.get());
    }
  }

  std::filesystem::path path_;
  Schema schema_;
  WriterOptions options_;
  int threads_;
  Workers workers_;
  PartialFile partial_;
  FileBuilder builder_;
  Ledger ledger_;
  std::optional<Journal> journal_;
  std::int64_t resumed_ = 0;

  // Of the samples added, which the ledger trails.
  std::int64_t position_ = 0;
  std::uint64_t fingerprint_ = 0;
  Run run_;
  std::uint64_t run_weight_ = 0;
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
  for (Value& value : sample) {
    if (auto* array = std::get_if<Array>(&value))
      *array = Array::copy_of(array->dtype(), array->shape(), array->data());
  }
  WriterAccess::add_without_copying(*this, std::move(sample), std::move(name));
}
void WriterAccess::add_without_copying(Writer& writer, Sample sample, std::string name) {
  writer.impl_->add({std::move(sample), std::move(name)});
}
void Writer::reject(std::string name, std::string reason) {
  impl_->add({{}, std::move(name), std::move(reason)});
}
std::int64_t Writer::finish() { return impl_->finish(nullptr); }
void WriterAccess::finish_as(Writer& writer, const fs::path& path) { writer.impl_->finish(&path); }
WriteSummary Writer::summary() const { return impl_->summary(); }

}  // namespace headrace
