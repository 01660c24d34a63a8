#pragma once

// What we call of libwebp.so.7, for a system that has the library and not its header.

#include <cstddef>
#include <cstdint>

extern "C" {
int WebPGetInfo(const std::uint8_t*, std::size_t, int* width, int* height);
std::uint8_t* WebPDecodeRGBInto(const std::uint8_t*, std::size_t, std::uint8_t*, std::size_t, int);
}
