#include "formats/importers/numerals.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "formats/file/layout.h"

namespace headrace {
namespace {

// Up to here, a double holds every whole number.
constexpr double kMaxExactInteger = 1LL << 53;

bool is_digits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
}

void replace_all(std::string& text, std::string_view from, char to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; ++at)
    text.replace(at, from.size(), 1, to);
}

// Removes the marks between thousands. False unless one stands before each three digits.
bool remove_grouping(std::string& text, char decimal) {
  for (const std::string_view mark :
       {decimal == '.' ? "," : ".", "'", "\u2019", "\u00a0", "\u202f"})
    replace_all(text, mark, ' ');
  const std::size_t first = text.find(' ');
  if (first == std::string::npos) return true;
  const std::size_t sign = text[0] == '-' ? 1 : 0;
  const std::size_t end = std::min(text.find(decimal), text.size());
  if (first > sign + 3 || text[sign] == '0' || !is_digits(text.substr(sign, first - sign)) ||
      text.rfind(' ') > end)
    return false;
  for (std::size_t at = first; at != end; at += 4) {
    if (at + 4 > end || text[at] != ' ' || !is_digits(text.substr(at + 1, 3))) return false;
  }
  std::erase(text, ' ');
  return true;
}

}  // namespace

std::optional<Numeral> parse_numeral(std::string_view text, char decimal) {
  constexpr std::size_t kLongest = 400;
  if (text.starts_with('+')) text.remove_prefix(1);
  if (text.empty() || text.size() > kLongest) return std::nullopt;
  std::string plain(text);
  if (plain.find_first_not_of(decimal == '.' ? "0123456789-." : "0123456789-") !=
      std::string::npos) {
    replace_all(plain, "\u2212", '-');
    if (!remove_grouping(plain, decimal)) return std::nullopt;
    std::ranges::replace(plain, decimal, '.');
  }
  const char* end = plain.data() + plain.size();
  Numeral numeral;
  if (const std::string_view digits = std::string_view(plain).substr(plain[0] == '-' ? 1 : 0);
      is_digits(digits)) {
    if (std::from_chars(plain.data(), end, numeral.integer.emplace()).ec != std::errc())
      return std::nullopt;
    numeral.value = static_cast<double>(*numeral.integer);
    numeral.is_padded = digits.size() > 1 && digits[0] == '0';
    return numeral;
  }
  const auto result = std::from_chars(plain.data(), end, numeral.value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  numeral.has_fraction = true;
  if (std::abs(numeral.value) <= kMaxExactInteger && numeral.value == std::floor(numeral.value))
    numeral.integer = static_cast<std::int64_t>(numeral.value);
  return numeral;
}

std::optional<NumberList> parse_list(std::string_view text) {
  const std::string wrapped =
      text.find_first_of("[(") == 0 ? std::string(text) : "[" + std::string(text) + "]";
  NumberList list;
  Shape counts;          // The elements so far of each list that is open.
  std::size_t rank = 0;  // The depth at which the numbers lie.
  for (std::size_t at = 0; (at = wrapped.find_first_not_of(", ;\t\n", at)) != std::string::npos;) {
    const char c = wrapped[at];
    if (counts.empty() && at > 0) return std::nullopt;
    if (c == ']' || c == ')') {
      std::int64_t& extent = list.shape[counts.size() - 1];
      if (extent != kVariable && extent != counts.back()) return std::nullopt;
      extent = counts.back();
      counts.pop_back();
      ++at;
      continue;
    }
    if (!counts.empty()) ++counts.back();
    if (c == '[' || c == '(') {
      counts.push_back(0);
      if (counts.size() > kMaxDimensions) return std::nullopt;
      if (counts.size() > list.shape.size()) list.shape.push_back(kVariable);
      ++at;
      continue;
    }
    const std::size_t end = std::min(wrapped.find_first_of(", ;\t\n[]()", at), wrapped.size());
    const auto number = parse_numeral(std::string_view(wrapped).substr(at, end - at), '.');
    if (!number || (rank != 0 && rank != counts.size()) ||
        (!number->has_fraction && std::abs(number->value) >= kMaxExactInteger))
      return std::nullopt;
    rank = counts.size();
    list.values.push_back(number->value);
    list.has_fraction |= number->has_fraction;
    at = end;
  }
  if (!counts.empty() || (rank != 0 && rank != list.shape.size())) return std::nullopt;
  return list;
}

}  // namespace headrace
