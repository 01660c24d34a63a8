// The input is a file of the side index. A checksum guards each entry, so the fuzzer seals the one
// that it looks up, to reach what lies behind that.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <tuple>

#include "formats/file/layout.h"
#include "formats/in_place/image_index.h"
#include "fuzz/input_folder.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace hr = headrace;
  constexpr std::uint64_t kSlots = 8;
  constexpr std::size_t kSlotBytes = 16;
  hr::Bytes bytes(data, data + size);
  for (std::size_t at = kSlotBytes; at + kSlotBytes <= std::min(size, kSlots * kSlotBytes);
       at += kSlotBytes) {
    const auto key = hr::load<std::uint64_t>(data + at);
    const auto place = hr::load<std::uint64_t>(data + at + 8);
    const std::uint64_t offset = place >> 24;
    const std::uint64_t length = place % (1 << 24);
    if (length > 8 && hr::fits(offset, length, size)) {
      const std::uint64_t check = hr::checksum({&bytes[offset + 8], length - 8}, key + 1);
      std::ranges::copy(hr::bytes_of(check), &bytes[offset]);
    }
    const auto entry =
        hr::ImageIndex::find(hr::File::open(hr::save_input("index", bytes)), kSlots, key);
    if (entry && (entry->info.height < 1 || entry->info.width < 1)) std::abort();
  }
  return 0;
}
