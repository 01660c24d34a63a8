#pragma once

// What we call of libtiff.so.6, for a system that has the library and not its header.

#include <cstdarg>
#include <cstddef>
#include <cstdint>

struct TIFF;
struct TIFFOpenOptions;
using thandle_t = void*;
using tmsize_t = std::ptrdiff_t;
using toff_t = std::uint64_t;
using TiffMessageHandler = int (*)(TIFF*, void*, const char*, const char*, va_list);
using TiffTransfer = tmsize_t (*)(thandle_t, void*, tmsize_t);

inline constexpr int COMPRESSION_JPEG = 7;
inline constexpr int COMPRESSION_NONE = 1;
inline constexpr int COMPRESSION_OJPEG = 6;
inline constexpr int EXTRASAMPLE_ASSOCALPHA = 1;
inline constexpr int EXTRASAMPLE_UNASSALPHA = 2;
inline constexpr int JPEGCOLORMODE_RGB = 1;
inline constexpr int ORIENTATION_TOPLEFT = 1;
inline constexpr int PHOTOMETRIC_CIELAB = 8;
inline constexpr int PHOTOMETRIC_LOGL = 32844;
inline constexpr int PHOTOMETRIC_LOGLUV = 32845;
inline constexpr int PHOTOMETRIC_MINISBLACK = 1;
inline constexpr int PHOTOMETRIC_MINISWHITE = 0;
inline constexpr int PHOTOMETRIC_PALETTE = 3;
inline constexpr int PHOTOMETRIC_RGB = 2;
inline constexpr int PHOTOMETRIC_SEPARATED = 5;
inline constexpr int PHOTOMETRIC_YCBCR = 6;
inline constexpr int PLANARCONFIG_SEPARATE = 2;
inline constexpr int SAMPLEFORMAT_IEEEFP = 3;
inline constexpr int SAMPLEFORMAT_INT = 2;
inline constexpr int SAMPLEFORMAT_UINT = 1;
inline constexpr int SAMPLEFORMAT_VOID = 4;
inline constexpr int TIFFTAG_BITSPERSAMPLE = 258;
inline constexpr int TIFFTAG_COLORMAP = 320;
inline constexpr int TIFFTAG_COMPRESSION = 259;
inline constexpr int TIFFTAG_EXTRASAMPLES = 338;
inline constexpr int TIFFTAG_IMAGELENGTH = 257;
inline constexpr int TIFFTAG_IMAGEWIDTH = 256;
inline constexpr int TIFFTAG_JPEGCOLORMODE = 65538;
inline constexpr int TIFFTAG_ORIENTATION = 274;
inline constexpr int TIFFTAG_PHOTOMETRIC = 262;
inline constexpr int TIFFTAG_PLANARCONFIG = 284;
inline constexpr int TIFFTAG_ROWSPERSTRIP = 278;
inline constexpr int TIFFTAG_SAMPLEFORMAT = 339;
inline constexpr int TIFFTAG_SAMPLESPERPIXEL = 277;
inline constexpr int TIFFTAG_TILELENGTH = 323;
inline constexpr int TIFFTAG_TILEWIDTH = 322;
inline constexpr int TIFFTAG_XMLPACKET = 700;

extern "C" {
TIFFOpenOptions* TIFFOpenOptionsAlloc();
void TIFFOpenOptionsFree(TIFFOpenOptions*);
void TIFFOpenOptionsSetErrorHandlerExtR(TIFFOpenOptions*, TiffMessageHandler, void*);
void TIFFOpenOptionsSetWarningHandlerExtR(TIFFOpenOptions*, TiffMessageHandler, void*);
TIFF* TIFFClientOpenExt(const char* name, const char* mode, thandle_t, TiffTransfer read,
                        TiffTransfer write, toff_t (*seek)(thandle_t, toff_t, int),
                        int (*close)(thandle_t), toff_t (*size)(thandle_t),
                        int (*map)(thandle_t, void**, toff_t*),
                        void (*unmap)(thandle_t, void*, toff_t), TIFFOpenOptions*);
void TIFFClose(TIFF*);

int TIFFGetField(TIFF*, std::uint32_t, ...);
int TIFFSetField(TIFF*, std::uint32_t, ...);
int TIFFIsTiled(TIFF*);
std::uint64_t TIFFGetStrileByteCount(TIFF*, std::uint32_t);
tmsize_t TIFFTileSize(TIFF*);
std::uint32_t TIFFComputeStrip(TIFF*, std::uint32_t, std::uint16_t);
std::uint32_t TIFFComputeTile(TIFF*, std::uint32_t, std::uint32_t, std::uint32_t, std::uint16_t);

tmsize_t TIFFReadEncodedStrip(TIFF*, std::uint32_t, void*, tmsize_t);
tmsize_t TIFFReadEncodedTile(TIFF*, std::uint32_t, void*, tmsize_t);
int TIFFReadRGBAImageOriented(TIFF*, std::uint32_t, std::uint32_t, std::uint32_t*, int, int);
}
