#include "formats/codecs/raster_formats.h"
#include "headrace/error.h"

#ifdef HEADRACE_HAS_GIF

#include <fmt/format.h>
#include <gif_lib.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <vector>

#include "formats/codecs/byte_fields.h"
#include "formats/codecs/checks.h"

namespace headrace {
namespace {

[[noreturn]] void refuse_gif(int error) {
  if (error == D_GIF_ERR_READ_FAILED) refuse_cut_image();
  const char* reason = GifErrorString(error);
  throw FormatError(
      fmt::format("the GIF cannot be decoded ({})", reason != nullptr ? reason : "it is damaged"));
}

void check_gif(const GifFileType& gif, int status) {
  if (status != GIF_OK) refuse_gif(gif.Error);
}

int read_gif_bytes(GifFileType* gif, GifByteType* to, int wanted) {
  ByteSpan& rest = *static_cast<ByteSpan*>(gif->UserData);
  const std::size_t count = std::min<std::size_t>(wanted, rest.size());
  std::copy_n(rest.data(), count, to);
  rest = rest.subspan(count);
  return static_cast<int>(count);
}

// Reads up to the header of the first frame. Returns its transparent index, or 0 if it has none.
int find_first_gif_frame(GifFileType& gif) {
  int transparent = 0;
  while (true) {
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    check_gif(gif, DGifGetRecordType(&gif, &record));
    if (record == TERMINATE_RECORD_TYPE) throw FormatError("the GIF has no frame");
    if (record == IMAGE_DESC_RECORD_TYPE) break;
    int code = 0;
    GifByteType* block = nullptr;  // Its size, and then its data.
    check_gif(gif, DGifGetExtension(&gif, &code, &block));
    GraphicsControlBlock control{};
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent = std::max(control.TransparentColor, 0);
    }
    while (block != nullptr) check_gif(gif, DGifGetExtensionNext(&gif, &block));
  }
  return transparent;
}

// A few encoders write LZW codes for indices of 9 to 11 bits. Pillow reads those, and datasets hold
// them, but giflib refuses. `blocks` starts at the frame's data. Returns `count` indices.
Bytes decode_wide_lzw(ByteSpan blocks, int index_bits, std::size_t count) {
  constexpr int kMaxCodeBits = 12;
  Bytes stream;
  for (std::size_t at = 0; at < blocks.size() && blocks[at] != 0; at += 1 + blocks[at]) {
    const ByteSpan block = bytes_at(blocks, at + 1, blocks[at]);
    stream.insert(stream.end(), block.begin(), block.end());
  }
  const std::size_t clear_code = std::size_t{1} << index_bits;
  const std::size_t first_string_code = clear_code + 2;
  // Where the output of each code since the last clear code starts. String number i is the output
  // of code number i and one more index.
  std::vector<std::size_t> starts;
  Bytes indices;
  for (std::size_t bit = 0; indices.size() < count;) {
    const std::size_t highest_code = first_string_code + starts.size() - 1;
    const int bits = std::min<int>(std::bit_width(highest_code), kMaxCodeBits);
    const auto bytes = static_cast<int>((bit % 8 + bits + 7) / 8);
    const std::size_t code =
        little_endian_at(stream, bit / 8, bytes) >> bit % 8 & ((1 << bits) - 1);
    bit += bits;
    if (code == clear_code) {
      starts.clear();
      continue;
    }
    if (code == clear_code + 1 || code > highest_code) refuse_gif(D_GIF_ERR_IMAGE_DEFECT);
    starts.push_back(indices.size());
    if (code < clear_code) {
      indices.push_back(code);
    } else {
      const std::size_t string = code - first_string_code;
      for (std::size_t i = starts[string]; i <= starts[string + 1]; ++i)
        indices.push_back(indices[i]);
    }
  }
  return indices;
}

// Calls `read_row` with the start of each row of the frame, in the order of the file.
template <typename ReadRow>
void for_each_gif_row(const GifImageDesc& frame, const Raster& canvas, const ReadRow& read_row) {
  const auto read_rows = [&](int first, int step) {
    for (int y = first; y < frame.Height; y += step)
      read_row(canvas.row(frame.Top + y) + frame.Left);
  };
  if (frame.Interlace) {
    read_rows(0, 8);
    read_rows(4, 8);
    read_rows(2, 4);
    read_rows(1, 2);
  } else {
    read_rows(0, 1);
  }
}

}  // namespace

Raster decode_gif(ByteSpan gif_file, RasterMemory& memory) {
  // A screen of size 0 is allowed, since the frame enlarges it.
  check_image_size(std::max<std::int64_t>(little_endian_at(gif_file, 8, 2), 1),
                   std::max<std::int64_t>(little_endian_at(gif_file, 6, 2), 1));
  ByteSpan rest = gif_file;
  int error = 0;
  const auto close = [](GifFileType* open) { DGifCloseFile(open, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&rest, read_gif_bytes, &error));
  if (!gif) refuse_gif(error);
  const int transparent = find_first_gif_frame(*gif);
  const int status = DGifGetImageDesc(gif.get());
  const int index_bits = gif_file[gif_file.size() - rest.size() - 1];  // The header's last byte.
  const bool has_wide_codes =
      status != GIF_OK && !rest.empty() && index_bits > 8 && index_bits < 12;
  if (!has_wide_codes) check_gif(*gif, status);
  const GifImageDesc& frame = gif->Image;
  check_image_size(frame.Height, frame.Width);

  Raster raster;
  if (const ColorMapObject* map = frame.ColorMap != nullptr ? frame.ColorMap : gif->SColorMap) {
    for (int i = 0; i < map->ColorCount; ++i)
      raster.palette[i] = {map->Colors[i].Red, map->Colors[i].Green, map->Colors[i].Blue};
    raster.use_palette(map->ColorCount);
  }
  // As in Pillow, the screen grows to hold the frame, and is transparent around it.
  memory.allocate(raster, std::max(gif->SHeight, frame.Top + frame.Height),
                  std::max(gif->SWidth, frame.Left + frame.Width));
  std::fill(raster.samples, raster.row(raster.height), transparent);
  if (has_wide_codes) {
    const Bytes indices =
        decode_wide_lzw(rest, index_bits, std::size_t{1} * frame.Height * frame.Width);
    const std::uint8_t* next = indices.data();
    for_each_gif_row(frame, raster, [&](std::uint8_t* row) {
      std::copy_n(next, frame.Width, row);
      next += frame.Width;
    });
  } else {
    for_each_gif_row(frame, raster, [&](std::uint8_t* row) {
      check_gif(*gif, DGifGetLine(gif.get(), row, frame.Width));
    });
  }
  return raster;
}

}  // namespace headrace

#else

namespace headrace {

Raster decode_gif(ByteSpan /*gif*/, RasterMemory& /*memory*/) {
  throw FormatError(
      "the image is a GIF, and this Headrace was built without giflib. Install libgif-dev (Debian "
      "or Ubuntu) or giflib (conda), and build it again");
}

}  // namespace headrace

#endif
