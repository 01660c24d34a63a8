#pragma once

// A source of windows over another source, whose samples are pieces of one stream of tokens.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "formats/source/source.h"

namespace headrace {

// Where each piece lies in the stream. Neighbours of one length share an entry, so a stream that
// was cut evenly takes no memory.
class PieceIndex {
 public:
  // Adds `count` pieces of `length` tokens each.
  void append(std::int64_t count, std::int64_t length);

  [[nodiscard]] std::int64_t token_count() const { return token_count_; }

  // The place of the piece's first token. For the piece after the last, it is token_count().
  [[nodiscard]] std::int64_t start_of(std::int64_t piece) const;

  // Requires 0 <= token < token_count().
  [[nodiscard]] std::int64_t piece_at(std::int64_t token) const;

 private:
  struct Run {
    std::int64_t first_piece = 0;
    std::int64_t first_token = 0;
    std::int64_t length = 0;
  };

  std::vector<Run> runs_;
  std::int64_t piece_count_ = 0;
  std::int64_t token_count_ = 0;
};

struct TokenStream {
  std::shared_ptr<const Source> pieces;
  std::size_t field = 0;  // An array of integers with one dimension.
  PieceIndex index;
};

struct WindowShape {
  std::int64_t length = 0;
  std::int64_t stride = 0;
};

struct Windows {
  std::shared_ptr<const Source> source;
  std::int64_t tokens_left_out = 0;  // Those that follow the last window of each input.
};

// The samples have one int64 field, "tokens". No window spans two of the source's inputs.
// `content_hash` must cover the stream and the shape. Throws ArgumentError if an input is shorter
// than a window.
[[nodiscard]] Windows make_windows(TokenStream stream, WindowShape shape,
                                   std::uint64_t content_hash);

}  // namespace headrace
