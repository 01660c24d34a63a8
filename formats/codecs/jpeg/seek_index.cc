#include "formats/codecs/jpeg/seek_index.h"

#include <algorithm>
#include <utility>

#include "headrace/error.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace headrace::jpeg {
namespace {

constexpr std::uint16_t kVersion = 1;
constexpr std::size_t kHeaderBytes = 8;
constexpr std::size_t kEntryBytes = 8;
constexpr int kPositionBits = 31;
constexpr int kPredictorBits = 11;
constexpr int kPredictorBias = 1 << (kPredictorBits - 1);

template <typename T>
T read_at(ByteSpan bytes, std::size_t at) {
  static_assert(std::endian::native == std::endian::little);
  T value{};
  std::memcpy(&value, &bytes[at], sizeof value);
  return value;
}

template <typename T>
void write_at(Bytes& bytes, std::size_t at, T value) {
  std::memcpy(&bytes[at], &value, sizeof value);
}

std::uint32_t checksum(ByteSpan index, ByteSpan scan) {
  const std::uint64_t seed = scan.size() << 16 | read_at<std::uint16_t>(index, 2);
  const ByteSpan entries = index.subspan(kHeaderBytes);
  return static_cast<std::uint32_t>(XXH3_64bits_withSeed(entries.data(), entries.size(), seed));
}

// The first entry is all zeros, and is not stored.
std::size_t index_bytes(const Header& header, int spacing) {
  const std::size_t per_row = divide_up(header.mcu_columns(), spacing);
  return kHeaderBytes + (per_row * header.mcu_rows() - 1) * kEntryBytes;
}

std::size_t count_up_to(const std::vector<std::size_t>& offsets, std::size_t offset) {
  return std::ranges::upper_bound(offsets, offset) - offsets.begin();
}

// Where a byte of the stream lay before unstuffing.
std::size_t stuffed_offset(const Unstuffed& stream, std::size_t offset) {
  return offset + count_up_to(stream.zeros, offset) + 2 * count_up_to(stream.restarts, offset);
}

}  // namespace

bool SeekIndex::is_known(ByteSpan bytes) {
  return bytes.size() == 1 || (!bytes.empty() && read_at<std::uint16_t>(bytes, 0) <= kVersion);
}

void SeekIndex::seal(Bytes& bytes, ByteSpan jpeg_scan) {
  write_at(bytes, 4, checksum(bytes, jpeg_scan));
}

SeekIndex::SeekIndex(ByteSpan bytes, const Header& header)
    : spacing_(bytes.size() < kHeaderBytes ? 0 : read_at<std::uint16_t>(bytes, 2)),
      scan_bits_(header.scan.size() * 8) {
  if (spacing_ == 0 || read_at<std::uint16_t>(bytes, 0) != kVersion ||
      bytes.size() != index_bytes(header, spacing_) ||
      read_at<std::uint32_t>(bytes, 4) != checksum(bytes, header.scan)) {
    throw FormatError("the JPEG or its seek index is damaged: they do not match");
  }
  entries_ = bytes.subspan(kHeaderBytes);
  per_row_ = divide_up(header.mcu_columns(), spacing_);
}

SeekEntry SeekIndex::entry(int row, int i) const {
  const std::size_t end = (row * per_row_ + i) * kEntryBytes;
  if (end == 0) return {};
  if (end > entries_.size()) return {.bit = scan_bits_};
  auto word = read_at<std::uint64_t>(entries_, end - kEntryBytes);
  const auto take = [&](int bits) {
    return static_cast<int>(std::exchange(word, word >> bits) % (std::uint64_t{1} << bits));
  };
  SeekEntry entry{.bit = static_cast<std::size_t>(take(kPositionBits))};
  for (int& predictor : entry.predictors) predictor = take(kPredictorBits) - kPredictorBias;
  return entry;
}

int affordable_spacing(const Header& header, std::size_t jpeg_bytes) {
  constexpr std::int64_t kContainerBytes = 128;
  // Closer entries than these would save next to nothing.
  constexpr int kLeastSpacing = 2, kMostPerRow = 32;
  if (index_bytes(header, header.mcu_columns()) > jpeg_bytes / 40) return 0;
  const std::int64_t budget = static_cast<std::int64_t>(jpeg_bytes) * 29 / 1000 - kContainerBytes;
  const auto per_row = std::clamp<std::int64_t>(
      budget / std::int64_t{kEntryBytes} / header.mcu_rows(), 1, kMostPerRow);
  return std::max(divide_up(header.mcu_columns(), static_cast<int>(per_row)), kLeastSpacing);
}

bool SeekIndexBuilder::scan_ends_image(const Header& header) const {
  constexpr int kEndOfImage = 0xd9;
  return header.scan[stuffed_offset(stream_, stream_.size) + 1] == kEndOfImage;
}

Bytes SeekIndexBuilder::build(const Header& header, int spacing) {
  // Overruns are noticed after each MCU, whose six blocks may take 31 bits a coefficient.
  stream_.reset(memory_, header.scan.size() + std::size_t{6} * 64 * 4);
  if (header.scan.size() >> (kPositionBits - 3) != 0 || !tables_.build(header) ||
      !stream_.append(header.scan)) {
    return {};
  }
  for (int c = 0; c < header.channels; ++c) {
    const int dc = tables_.dc_of[c];
    strides_[dc / 2].build(header.components[c].ac_codes);
    checkers_[c].start(header.components[c], &tables_.tables[dc], strides_[dc / 2]);
  }
  for (BlockChecker& checker : checkers_) checker.predictor = 0;
  Bytes index(index_bytes(header, spacing));
  write_at(index, 0, kVersion);
  write_at(index, 2, static_cast<std::uint16_t>(spacing));

  ScanReader reader{stream_.data};
  std::size_t written = kHeaderBytes, restarts = 0;
  const auto interval_end = [&] {
    return restarts < stream_.restarts.size() ? stream_.restarts[restarts] : stream_.size;
  };
  const auto restart = [&] {
    const std::size_t end = interval_end();
    if (restarts == stream_.restarts.size() || (reader.bits_since(stream_.data) + 7) / 8 != end ||
        count_up_to(stream_.restarts, end) != restarts + 1 ||
        header.scan[stuffed_offset(stream_, end) - 1] % 8 != restarts % 8) {
      return false;
    }
    ++restarts;
    reader = {stream_.data + end};
    for (BlockChecker& checker : checkers_) checker.predictor = 0;
    return true;
  };
  const auto note_entry = [&] {
    const std::size_t bit = reader.bits_since(stream_.data);
    std::uint64_t word = stuffed_offset(stream_, bit / 8) * 8 + bit % 8;
    for (int c = 0; c < 3; ++c) {
      const auto biased = static_cast<std::uint64_t>(checkers_[c].predictor) + kPredictorBias;
      if (biased >> kPredictorBits != 0) return false;
      word |= biased << (kPositionBits + c * kPredictorBits);
    }
    write_at(index, std::exchange(written, written + kEntryBytes), word);
    return true;
  };

  const int rows = header.mcu_rows(), columns = header.mcu_columns();
  for (int row = 0, mcu = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column, ++mcu) {
      if (mcu > 0) {
        if (header.restart_interval != 0 && mcu % header.restart_interval == 0 && !restart())
          return {};
        if (column % spacing == 0 && !note_entry()) return {};
      }
      if (!BlockChecker::check_mcu(header, checkers_, reader)) return {};
      if (reader.bits_since(stream_.data) > interval_end() * 8) return {};
    }
  }
  SeekIndex::seal(index, header.scan);
  return index;
}

}  // namespace headrace::jpeg
