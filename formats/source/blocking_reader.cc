#include "formats/source/blocking_reader.h"

#include <algorithm>
#include <memory>
#include <new>
#include <numeric>
#include <optional>
#include <utility>

#include "base/context.h"
#include "base/file.h"
#include "base/numbers.h"
#include "formats/remote/concurrently.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// Splits `places`, which are sorted by their samples, wherever the group changes.
std::vector<std::span<const std::size_t>> split_by_group(const Source& source,
                                                         std::span<const std::int64_t> samples,
                                                         std::span<const std::size_t> places) {
  std::vector<std::span<const std::size_t>> pieces;
  while (!places.empty()) {
    const SampleGroup group = source.group_of(samples[places.front()]);
    std::size_t count = 1;
    while (count < places.size() && group.contains(samples[places[count]])) ++count;
    pieces.push_back(places.first(count));
    places = places.subspan(count);
  }
  return pieces;
}

}  // namespace

std::shared_ptr<void> allocate_blocks(std::size_t bytes) {
  constexpr std::align_val_t kAlignment{File::kBlock};
  return {operator new(bytes, kAlignment),
          [](void* memory) { operator delete(memory, kAlignment); }};
}

BlockingReader::BlockingReader(const Source& source, std::vector<std::size_t> all_fields)
    : source_(source), all_fields_(std::move(all_fields)) {}

Row BlockingReader::read(std::int64_t sample, FieldList fields) {
  Row row;
  source_.locate({&sample, 1}, fields, {&row, 1});
  if (row.is_resident()) return row;

  if (!last_group_.contains(sample)) {
    if (std::optional<HeldRow> single = source_.read_sample(sample, fields)) {
      last_sample_ = std::move(*single);
      return last_sample_.row;
    }
    hold_group_of(sample);
  }
  return last_group_start_.row.after(sample - last_group_.first);
}

void BlockingReader::hold_group_of(std::int64_t sample) {
  const SampleGroup group = source_.group_of(sample);
  last_group_start_ = source_.read_group(group, {all_fields_, allocate_blocks});
  last_group_ = group;
}

std::vector<std::int64_t> measure_samples(const Source& source,
                                          std::span<const std::int64_t> samples, std::size_t field,
                                          const std::function<std::int64_t(const Row&)>& measure) {
  std::vector<std::int64_t> results(samples.size());
  const auto measure_one = [&](BlockingReader& reader, std::size_t place) {
    try {
      results[place] = measure(reader.read(samples[place], {&field, 1}));
    } catch (const FileError&) {
      throw;  // It names the file, and is no fault of this sample.
    } catch (const Error&) {
      source.check_unchanged(samples.subspan(place, 1));
      rethrow_at(source.place_of(samples[place]));
    }
  };

  source.before_reading();
  const Source::Footprint footprint = source.footprint();
  if (footprint.buffered_bytes == 0 && footprint.remote_bytes == 0) {
    BlockingReader reader(source, {field});
    for (std::size_t place = 0; place < samples.size(); ++place) measure_one(reader, place);
  } else {
    std::vector<std::size_t> places(samples.size());
    std::iota(places.begin(), places.end(), 0);
    std::ranges::sort(places, {}, [&](std::size_t place) { return samples[place]; });
    const auto groups = split_by_group(source, samples, places);
    remote::concurrently(groups.size(), [&](std::size_t group) {
      BlockingReader reader(source, {field});
      for (const std::size_t place : groups[group]) measure_one(reader, place);
    });
  }
  source.check_unchanged(samples);
  return results;
}

std::vector<std::int64_t> read_integers(const Source& source, std::span<const std::int64_t> samples,
                                        std::size_t field) {
  const DType stored = source.schema()[field].dtype;
  return measure_samples(source, samples, field, [&](const Row& row) {
    Scratch scratch;
    const ByteSpan bytes = source.array(row, field, scratch).elements;
    std::int64_t value = 0;
    convert_numbers(stored, bytes.data(), DType::kInt64, &value, 1);
    return value;
  });
}

}  // namespace headrace
