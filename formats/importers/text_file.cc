#include "formats/importers/text_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "formats/file/layout.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

struct Units {
  std::size_t size = 1;
  bool big_endian = false;
};

// Without a mark, the zeros of a first character in ASCII tell.
Units units_of(ByteSpan bytes) {
  const std::string_view text = text_of(bytes);
  if (text.size() < 4) return {};
  if (text.starts_with("\0\0"sv)) return {4, true};
  if (text.substr(2, 2) == "\0\0"sv) return {4, false};
  if (text.starts_with("\xfe\xff") || text[0] == 0) return {2, true};
  return {text.starts_with("\xff\xfe") || text[1] == 0 ? 2U : 1U, false};
}

std::string from_wide(ByteSpan bytes, Units units) {
  std::string text;
  char32_t high = 0;
  for (std::size_t at = 0; at + units.size <= bytes.size(); at += units.size) {
    char32_t code = 0;
    for (std::size_t i = 0; i < units.size; ++i)
      code = code << 8 | bytes[at + (units.big_endian ? i : units.size - 1 - i)];
    const bool is_surrogate = code >= 0xd800 && code < 0xe000;
    if (is_surrogate && code < 0xdc00) {
      high = code;
    } else if (is_surrogate && high != 0) {
      append_utf8(text, 0x10000 + ((std::exchange(high, 0) - 0xd800) << 10) + (code - 0xdc00));
    } else {
      append_utf8(text, is_surrogate || code > 0x10ffff ? 0xfffd : code);
    }
  }
  return text;
}

std::string from_narrow(std::string_view text, std::vector<std::string>& notes) {
  std::size_t first_invalid = std::string_view::npos;
  std::int64_t balance = 0;  // Sequences that are valid, less those that are not.
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t length = (text[at] & 0x80) == 0 ? 1 : utf8_length(text.substr(at));
    if (length == 0) first_invalid = std::min(first_invalid, at);
    balance += length == 0 ? -1 : length > 1 ? 1 : 0;
    at += std::max<std::size_t>(length, 1);
  }
  if (first_invalid == std::string_view::npos) return std::string(text);
  const auto line = std::ranges::count(text.substr(0, first_invalid), '\n') + 1;
  if (balance >= 0)
    throw FormatError(
        fmt::format("line {} is not UTF-8, though others are. Save all of it as UTF-8.", line));
  notes.push_back(
      fmt::format("line {} is not UTF-8, so the file was read as Windows-1252; if that is wrong, "
                  "save it as UTF-8",
                  line));
  constexpr std::u32string_view kFrom128 = U"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(kFrom128.size() == 32);
  std::string decoded;
  for (const unsigned char c : text)
    append_utf8(decoded, c >= 128 && c < 160 ? kFrom128[c - 128] : c);
  return decoded;
}

}  // namespace

bool looks_like_text(ByteSpan start) {
  const Units units = units_of(start);
  std::string text = units.size == 1 ? std::string(text_of(start)) : from_wide(start, units);
  text.erase(text.find_last_not_of('\0') + 1);
  return !text.empty() && std::ranges::none_of(text, [](unsigned char c) { return c < '\t'; });
}

std::string decode_text(ByteSpan bytes, std::vector<std::string>& notes) {
  const Units units = units_of(bytes);
  std::string text = units.size == 1 ? from_narrow(text_of(bytes), notes) : from_wide(bytes, units);
  text.erase(text.find_last_not_of("\0\x1a"sv) + 1);  // Old programs end a file with these.
  std::size_t kept = 0;
  for (std::size_t at = text.starts_with("\xef\xbb\xbf") ? 3 : 0; at < text.size(); ++at) {
    if (text[at] != '\r') {
      text[kept++] = text[at];
    } else if (text[at + 1] != '\n' && text.compare(at + 1, 2, "\r\n") != 0) {
      text[kept++] = '\n';
    }
  }
  text.resize(kept);
  return text;
}

}  // namespace headrace
