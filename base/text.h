#pragma once

#include <string>
#include <string_view>

namespace headrace {

// Only ASCII's letters change.
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

// Without blanks at either end. The no-break space is one.
std::string_view trimmed(std::string_view text);

// The length of the valid UTF-8 sequence that `text` starts with, or 0.
std::size_t utf8_length(std::string_view text);
void append_utf8(std::string& to, char32_t code);

// With each byte that is not UTF-8 written as in a URL, such as %E9.
std::string as_utf8(std::string_view text);

}  // namespace headrace
