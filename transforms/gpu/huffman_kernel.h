#pragma once

// Huffman decoding, with a thread for each segment.
//
// A block first builds the image's tables in shared memory, and zeroes its coefficients. Each
// thread then removes the stuffed zeros from its segment, decodes it, and adds up the DC
// differences. These are three loops and not one because a warp runs every branch that any of its
// 32 threads takes: in the loop over symbols, a case that is rare for one thread is paid for at
// most turns.
//
// The bytes may be anything. A thread reads only its own segment and writes only its own blocks,
// and each turn of a loop uses up a byte or a coefficient. A segment must end at the very bit, and
// with the very predictors, at which the next one starts. So a row that passes is what the CPU's
// decoder gives, which reads on from the row's first entry.

#include <algorithm>
#include <array>
#include <cstdint>

#include "transforms/gpu/block.h"

namespace headrace::gpu {

// What a Huffman code stands for, in 16 bits. Zero is no code.
class Symbol {
 public:
  // The advance of the code that ends a block. A run of zeros cannot come this far.
  static constexpr int kEndOfBlock = 127;

  Symbol() = default;

  // `byte` is the file's: a run of zeros, and then a number of value bits.
  HEADRACE_DEVICE Symbol(int code_bits, int byte, bool is_dc) {
    const int value_bits = byte & 15;
    const int zeros = byte >> 4;
    const bool ends_block = !is_dc && value_bits == 0 && zeros != 15;
    const int advance = ends_block ? kEndOfBlock : zeros + 1;
    bits_ = static_cast<std::uint16_t>(advance << 9 | value_bits << 5 | code_bits);
  }

  [[nodiscard]] HEADRACE_DEVICE bool is_valid() const { return bits_ != 0; }
  [[nodiscard]] HEADRACE_DEVICE int code_bits() const { return bits_ & 31; }
  [[nodiscard]] HEADRACE_DEVICE int value_bits() const { return bits_ >> 5 & 15; }

  // How many coefficients it covers. Its value is the last of them.
  [[nodiscard]] HEADRACE_DEVICE int advance() const { return bits_ >> 9; }

  // `window` starts with the code. A value whose first bit is 0 is negative.
  [[nodiscard]] HEADRACE_DEVICE int value(std::uint32_t window) const {
    const std::uint32_t rest = window << code_bits();
    const auto magnitude = static_cast<int>(rest >> 1 >> (31 - value_bits()));
    return rest >> 31 == 0 ? magnitude + 1 - (1 << value_bits()) : magnitude;
  }

 private:
  std::uint16_t bits_;
};

struct CodeTable {
  // A bit more would double both the shared memory and the time to build the table.
  static constexpr int kLookupBits = 10;
  static constexpr int kLongestCode = 16;

  Symbol lookup[1 << kLookupBits];  // Not valid for a longer code.
  int ends[kLongestCode + 1];       // By length: the first 16 bits beyond its codes.
  int offsets[kLongestCode + 1];    // By length: from a code to its place in `symbols`.
  std::uint8_t symbols[256];

  // Takes the counts and symbols of the file. Returns whether they are valid. Even if they are not,
  // search() stays within `symbols`.
  HEADRACE_DEVICE bool read(const Span<const std::uint8_t>& codes, bool is_dc) {
    bool is_valid = true;
    int code = 0;
    int count = 0;
    for (int length = 1; length <= kLongestCode; ++length) {
      offsets[length] = count - code;
      code += codes[length - 1];
      count += codes[length - 1];
      ends[length] = code << (kLongestCode - length);
      if (code >= 1 << length) is_valid = false;  // No code may be all ones.
      code *= 2;
    }
    for (int i = 0; i < count; ++i) {
      symbols[i] = codes[kLongestCode + i];
      if (is_dc && symbols[i] > 15) is_valid = false;
    }
    return is_valid;
  }

  // The symbol whose code starts the 16 `bits`, given that none shorter than kShortest does.
  // Counting the lengths that are passed, instead of stopping at the right one, keeps a warp
  // together.
  template <int kShortest, int kLongest>
  [[nodiscard]] HEADRACE_DEVICE Symbol search(int bits, bool is_dc) const {
    int length = kShortest;
    HEADRACE_UNROLL
    for (int i = kShortest; i <= kLongest; ++i) length += bits >= ends[i] ? 1 : 0;
    if (length > kLongest) return {};
    const int code = bits >> (kLongestCode - length);
    return {length, symbols[offsets[length] + code], is_dc};
  }
};

struct HuffmanShared {
  CodeTable tables[6];  // DC and AC of each component.
  std::uint32_t costs[kBlockThreads];
  int segment_of_thread[kBlockThreads];
};

// Reads unstuffed data from the highest bit down. Beyond the data it repeats the last word.
class WordReader {
 public:
  HEADRACE_DEVICE WordReader(const Span<std::uint32_t>& words, std::uint32_t bytes, int first_bit)
      : words_(words), last_word_(bytes / 4), position_(first_bit) {
    high_ = word(0);
    low_ = word(1);
    ahead_ = word(2);
  }

  // The next 32 bits, which hold any code together with its value.
  [[nodiscard]] HEADRACE_DEVICE std::uint32_t window() const {
    return static_cast<std::uint32_t>((std::uint64_t{high_} << 32 | low_) << position_ % 32 >> 32);
  }

  HEADRACE_DEVICE void skip(int bits) {
    const bool leaves_word = position_ % 32 + bits >= 32;
    position_ += bits;
    high_ = leaves_word ? low_ : high_;
    low_ = leaves_word ? ahead_ : low_;
    // Mostly it loads the same word again. Under a condition, nvcc would wait for the load at once,
    // to merge the two values; this way nothing needs it before the next symbol's end.
    ahead_ = word(position_ / 32 + 2);
  }

  // It cannot wrap around: 8,188 MCUs of 6 blocks take at most 10^8 bits.
  [[nodiscard]] HEADRACE_DEVICE std::uint32_t position() const { return position_; }

 private:
  [[nodiscard]] HEADRACE_DEVICE std::uint32_t word(std::uint32_t index) const {
    return words_[index < last_word_ ? index : last_word_];
  }

  Span<std::uint32_t> words_;
  std::uint32_t last_word_;
  std::uint32_t position_;  // In bits.
  std::uint32_t high_ = 0;  // The word that `position_` is in, and the two after it.
  std::uint32_t low_ = 0;
  std::uint32_t ahead_ = 0;
};

using StreamChunk = Vector<std::uint8_t, kAlignment>;

// Entropy-coded data, up to a marker or the end of its segment.
struct UnstuffedRun {
  int bytes = 0;
  int marker = 0;     // The byte after its 0xff. 0 if the segment ended first.
  int next_byte = 0;  // In the stream.
};

// Copies the stream's bytes from `first` to `end` into big-endian words, without the stuffed zeros.
// It writes up to one word more than the bytes fill.
HEADRACE_DEVICE UnstuffedRun unstuff(const Span<const StreamChunk>& stream, int first, int end,
                                     const Span<std::uint32_t>& words) {
  constexpr int kChunkBytes = sizeof(StreamChunk);
  int marker = 0;
  unsigned count = 0;
  std::uint32_t word = 0;
  bool follows_ff = false;
  // A load for each byte would make the warp wait for one thread's cache miss at most bytes.
  for (int start = first / kChunkBytes * kChunkBytes; start < end; start += kChunkBytes) {
    const StreamChunk chunk = stream[start / kChunkBytes];
    HEADRACE_UNROLL
    for (int i = 0; i < kChunkBytes; ++i) {
      if (start + i < first || start + i >= end) continue;
      const int byte = chunk.values[i];
      if (!follows_ff) {
        word = word << 8 | byte;
        if (++count % 4 == 0) words[count / 4 - 1] = word;
      } else if (byte != 0) {
        marker = byte;
        end = start + i + 1;
      }
      follows_ff = byte == 0xff;
    }
  }
  words[count / 4] = word << 8 << (24 - count % 4 * 8);
  const int marker_bytes = marker == 0 ? 0 : 1;  // Its 0xff was taken for data.
  return {static_cast<int>(count) - marker_bytes, marker, end};
}

// Decodes whole MCUs into `out`, which is zeroed, with a DC difference first in each block. Returns
// false for an invalid code, and for a run of zeros that leaves its block.
//
// It is one loop with a symbol to a turn. With a loop for each block, all of a warp's threads would
// wait for the longest block each time. A branch at a block's end lets nvcc make just that of it,
// so the step to the next block is arithmetic. Some thread of the warp needs it at most turns
// anyway.
HEADRACE_DEVICE bool decode_symbols(const DecodeJob& job, const CodeTable* tables, int mcus,
                                    WordReader& reader, const Span<std::int16_t>& out) {
  const int mcu_blocks = job.mcu_blocks;
  const int last_luma_block = mcu_blocks - job.components;
  const int end = mcus * mcu_blocks * 64;
  int at = 0;     // The coefficients so far.
  int block = 0;  // Within its MCU.
  bool is_sound = true;
  while (at < end && is_sound) {
    const int k = at & 63;
    const int component = std::max(block - last_luma_block, 0);
    const CodeTable& table = tables[2 * component + std::min(k, 1)];
    const std::uint32_t window = reader.window();
    Symbol symbol = table.lookup[window >> (32 - CodeTable::kLookupBits)];
    if (!symbol.is_valid()) {
      symbol = table.search<CodeTable::kLookupBits + 1, CodeTable::kLongestCode>(
          static_cast<int>(window >> 16), k == 0);
    }
    reader.skip(symbol.code_bits() + symbol.value_bits());

    // The end of a block advances to its last coefficient, and sets that to the 0 that it is.
    const int room = 64 - k;
    const int advance = symbol.advance();
    is_sound = symbol.is_valid() && (advance <= room || advance == Symbol::kEndOfBlock);
    at += std::min(advance, room);
    if (is_sound) out[at - 1] = static_cast<std::int16_t>(symbol.value(window));
    block += advance >= room ? 1 : 0;
    block = block == mcu_blocks ? 0 : block;
  }
  return is_sound;
}

using Predictors = std::array<std::int16_t, 3>;

// The stream holds each DC coefficient as the difference from its component's last one.
HEADRACE_DEVICE void add_up_dc(const DecodeJob& job, int mcus, Predictors& predictors,
                               const Span<std::int16_t>& out) {
  const int luma_blocks = job.mcu_blocks - job.components + 1;
  const bool has_chroma = job.components == 3;
  int block_start = 0;
  const auto add_next = [&](std::int16_t& predictor) {
    predictor = static_cast<std::int16_t>(predictor + out[block_start]);
    out[block_start] = predictor;
    block_start += 64;
  };
  for (int mcu = 0; mcu < mcus; ++mcu) {
    for (int block = 0; block < luma_blocks; ++block) add_next(predictors[0]);
    if (!has_chroma) continue;
    add_next(predictors[1]);
    add_next(predictors[2]);
  }
}

// The number of decoded MCUs before a segment.
HEADRACE_DEVICE int mcus_before(const DecodeJob& job, int segment) {
  const int row = segment / job.segments_per_row;
  return row * job.columns() + segment % job.segments_per_row * job.spacing;
}

class SegmentDecoder {
 public:
  HEADRACE_DEVICE SegmentDecoder(const Block& block, const Placed<DecodeJob>& placed)
      : job_(placed.job),
        segments_(block.view<Segment>(job_.segments)),
        stream_(block.view<StreamChunk>(job_.stream)),
        unstuffed_(block.view<std::uint32_t>(placed.scratch, job_.unstuffed)),
        coefficients_(block.view<std::int16_t>(placed.scratch, job_.coefficients)) {}

  // In proportion to the time that decode() takes, roughly.
  [[nodiscard]] HEADRACE_DEVICE std::uint32_t cost_of(int index) const {
    const Segment& segment = segments_[index];
    const int mcus = mcus_before(job_, index + 1) - mcus_before(job_, index);
    return (segment.end_bit - segment.first_bit) / job_.spacing * mcus;
  }

  // Returns false if the segment is damaged.
  [[nodiscard]] HEADRACE_DEVICE bool decode(int index, const CodeTable* tables) const {
    const Segment segment = segments_[index];
    const int end_byte = static_cast<int>((segment.end_bit + 7) / 8);
    int next_byte = static_cast<int>(segment.first_bit / 8);
    int first_bit = static_cast<int>(segment.first_bit % 8);
    const Span<std::uint32_t> words = unstuffed_.subspan(
        next_byte / 4 + kSpareWordsPerSegment * index, (end_byte - next_byte) / 4 + 1);
    Predictors predictors = segment.predictors;

    // `mcu` counts the decoded MCUs, and `image_mcu` those of the whole image.
    int mcu = mcus_before(job_, index);
    const int end_mcu = mcus_before(job_, index + 1);
    const int row = job_.layout.first_row + mcu / job_.columns();
    int image_mcu = row * job_.mcu_columns + job_.layout.first_column + mcu % job_.columns();
    const int interval = job_.restart_interval;
    const int mcu_values = job_.mcu_blocks * 64;

    // Without restart markers, this loop has one turn.
    while (true) {
      int mcus = end_mcu - mcu;
      if (interval != 0) mcus = std::min(mcus, interval - image_mcu % interval);
      const Span<std::int16_t> out =
          coefficients_.subspan(std::int64_t{mcu} * mcu_values, mcus * mcu_values);
      const UnstuffedRun run = unstuff(stream_, next_byte, end_byte, words);
      WordReader reader(words, run.bytes, first_bit);
      if (!decode_symbols(job_, tables, mcus, reader, out)) return false;
      const std::int64_t unread_bits = std::int64_t{run.bytes} * 8 - reader.position();
      if (unread_bits < 0) return false;
      add_up_dc(job_, mcus, predictors, out);
      mcu += mcus;
      image_mcu += mcus;

      const bool ends_row = mcu == end_mcu && (index + 1) % job_.segments_per_row == 0;
      if (ends_row) return true;
      const int bits_of_next_segment = static_cast<int>(8 * end_byte - segment.end_bit);
      if (interval == 0 || image_mcu % interval != 0) {
        return run.marker == 0 && unread_bits == bits_of_next_segment &&
               continues_with(index + 1, predictors);
      }

      const bool is_restart_marker = run.marker >= 0xd0 && run.marker <= 0xd7;
      if (!is_restart_marker || unread_bits >= 8) return false;
      next_byte = run.next_byte;
      first_bit = 0;
      predictors = {};
      if (mcu == end_mcu) {
        return next_byte == end_byte && bits_of_next_segment == 0 &&
               continues_with(index + 1, predictors);
      }
    }
  }

 private:
  [[nodiscard]] HEADRACE_DEVICE bool continues_with(int index, const Predictors& found) const {
    const Predictors& listed = segments_[index].predictors;
    return found[0] == listed[0] && found[1] == listed[1] && found[2] == listed[2];
  }

  const DecodeJob& job_;
  Span<const Segment> segments_;
  Span<const StreamChunk> stream_;
  Span<std::uint32_t> unstuffed_;
  Span<std::int16_t> coefficients_;
};

// Sets `is_damaged` if the codes are not valid.
HEADRACE_DEVICE void build_tables(const Block& block, const DecodeJob& job, CodeTable* tables,
                                  std::uint8_t& is_damaged) {
  const int table_count = 2 * job.components;
  block.each_thread([&](int thread) {
    if (thread >= table_count) return;
    const bool is_dc = thread % 2 == 0;
    const auto codes = block.view<std::uint8_t>(job.huffman_codes[thread]);
    if (!tables[thread].read(codes, is_dc)) is_damaged = 1;
  });
  block.each_thread([&](int thread) {
    constexpr int kBits = CodeTable::kLookupBits;
    for (int index = 0; index < table_count; ++index) {
      CodeTable& table = tables[index];
      for (int prefix = thread; prefix < 1 << kBits; prefix += kBlockThreads) {
        table.lookup[prefix] = table.search<1, kBits>(prefix << (16 - kBits), index % 2 == 0);
      }
    }
  });
}

HEADRACE_DEVICE void decode_huffman(const Block& block) {
  const Placed<DecodeJob>& placed = block.job<DecodeJob>();
  const DecodeJob& job = placed.job;
  if (block.part * kBlockThreads >= job.segment_count()) return;
  auto& shared = block.shared<HuffmanShared>();
  std::uint8_t& is_damaged = block.view<std::uint8_t>(placed.out)[0];
  build_tables(block, job, shared.tables, is_damaged);

  using Eight = Vector<std::int16_t, 8>;
  const Span<Eight> coefficients = block.view<Eight>(placed.scratch, job.coefficients);
  const SegmentDecoder decoder(block, placed);
  for (int first = block.part * kBlockThreads; first < job.segment_count();
       first += block.parts * kBlockThreads) {
    const int count = std::min(job.segment_count() - first, int{kBlockThreads});

    // The stream leaves out the zeros.
    block.each_thread([&](int thread) {
      const int per_mcu = job.mcu_blocks * 8;
      const int end = mcus_before(job, first + count) * per_mcu;
      for (int i = mcus_before(job, first) * per_mcu + thread; i < end; i += kBlockThreads) {
        coefficients[i] = {};
      }
      if (thread < count) shared.costs[thread] = decoder.cost_of(first + thread);
    });

    // A warp takes as long as its longest segment, so those of like cost go together.
    block.each_thread([&](int thread) {
      if (thread >= count) return;
      const std::uint32_t own = shared.costs[thread];
      int rank = 0;
      for (int other = 0; other < count; ++other) {
        const std::uint32_t cost = shared.costs[other];
        rank += cost > own || (cost == own && other < thread) ? 1 : 0;
      }
      shared.segment_of_thread[rank] = first + thread;
    });

    block.each_thread([&](int thread) {
      if (thread >= count) return;
      if (!decoder.decode(shared.segment_of_thread[thread], shared.tables)) is_damaged = 1;
    });
  }
}

}  // namespace headrace::gpu
