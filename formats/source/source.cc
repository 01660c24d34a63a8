#include "formats/source/source.h"

#include <fmt/format.h>

#include "base/assert.h"

namespace headrace {

std::vector<Source::Input> Source::inputs() const { return {{0, {path()}}}; }

void Source::locate(std::span<const std::int64_t> /*samples*/, FieldList /*fields*/,
                    std::span<Row> /*rows*/) const {}

std::optional<HeldRow> Source::read_sample(std::int64_t /*sample*/, FieldList /*fields*/) const {
  return std::nullopt;
}

HeldRow Source::read_group(const SampleGroup& /*group*/, const GroupRead& /*read*/) const {
  assertion_failed("the source has a way to read this group", __FILE__, __LINE__);
}

HeldRow Source::copy_sample(const HeldRow& sample, FieldList /*fields*/) const { return sample; }

bool Source::is_cached(std::int64_t sample, FieldList /*fields*/) const {
  return group_of(sample).residence == Residence::kInPlace;
}

void Source::prefetch_sample(std::int64_t /*sample*/, FieldList /*fields*/) const {}

void Source::prefetch_group(const SampleGroup& /*group*/) const {}

std::size_t Source::dense_values(std::span<const Row> /*rows*/, std::size_t /*field*/,
                                 std::span<const std::uint8_t*> /*addresses*/) const {
  return 0;
}

std::uint64_t Source::value_size(const Row& row, std::size_t field) const {
  Scratch scratch;
  return array(row, field, scratch).elements.size();
}

std::string Source::name(const Row& /*row*/) const { return {}; }

std::string Source::place_of(std::int64_t sample) const {
  return fmt::format("{}: sample {}", path().string(), sample);
}

void Source::check_unchanged(std::span<const std::int64_t> /*samples*/) const {}

std::vector<std::int64_t> group_starts(const Source& source) {
  std::vector<std::int64_t> starts;
  for (std::int64_t first = 0; first < source.size();) {
    const SampleGroup group = source.group_of(first);
    HEADRACE_ASSERT(group.contains(first));
    starts.push_back(first);
    first = group.first + group.count;
  }
  return starts;
}

}  // namespace headrace
