#include "formats/codecs/jpeg/huffman.h"

#include <algorithm>

namespace headrace::jpeg {

bool HuffmanTable::build(ByteSpan codes, bool dc) {
  if (dc == dc_ && std::ranges::equal(codes, codes_)) return true;
  codes_.clear();
  dc_ = dc;
  Symbol* next = lookup_.data();
  int code = 0, at = 16;
  for (int length = 1; length <= 16; ++length, code *= 2) {
    const int end = code + codes[length - 1];
    if (end >= 1 << length) return false;  // No code may be all ones.
    ends_[length] = end << (16 - length);
    offsets_[length] = at - code;
    for (; code < end; ++code) {
      const int symbol = codes[at++];
      if (dc && symbol > 15) return false;
      if (length >= kLookupBits) continue;
      // The look-up takes in the first bit of the value too, which is its sign.
      const bool fits = length + (symbol & 15) <= kLongestSymbol;
      for (const bool negative : {true, false}) {
        next = std::fill_n(next, 1 << (kLookupBits - length - 1),
                           fits ? describe(symbol, code, length, negative) : Symbol{});
      }
    }
  }
  std::fill(next, lookup_.data() + lookup_.size(), Symbol{});
  codes_.assign(codes.begin(), codes.end());
  return true;
}

bool HuffmanTables::build(const Header& header) {
  const Component* previous = nullptr;
  int dc = -2;
  for (int c = 0; c < header.channels; ++c) {
    const Component& component = header.components[c];
    if (previous == nullptr || previous->dc_codes.data() != component.dc_codes.data() ||
        previous->ac_codes.data() != component.ac_codes.data()) {
      dc += 2;
      if (!tables[dc].build(component.dc_codes, true) ||
          !tables[dc + 1].build(component.ac_codes, false)) {
        return false;
      }
    }
    dc_of[c] = dc;
    previous = &component;
  }
  return true;
}

}  // namespace headrace::jpeg
