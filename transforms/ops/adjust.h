#pragma once

// Changes to an image once their draws are made: torchvision's functions of the same names, as they
// are on PIL images. The ops and the policies share them.

#include <array>
#include <optional>

#include "transforms/run/canvas.h"

namespace headrace {

void adjust_brightness(Canvas& image, double factor);
void adjust_contrast(Canvas& image, double factor);
void adjust_saturation(Canvas& image, double factor);
void adjust_sharpness(Canvas& image, double factor);
void posterize(Canvas& image, double bits);
void solarize(Canvas& image, double threshold);
void brighten_dark_half(Canvas& image, int by);  // timm's SolarizeAdd.
void invert(Canvas& image);
void autocontrast(Canvas& image);
void equalize(Canvas& image);

struct Point {
  double x = 0;
  double y = 0;
};

struct Sampler {
  Filter filter = Filter::kNearest;
  std::array<std::uint8_t, 3> fill = {};
};

// Angles are in degrees. With no centre, it is the image's.
struct Affine {
  double angle = 0;
  Point translate;
  double scale = 1;
  Point shear;
  std::optional<Point> centre;
};

void affine(Canvas& image, const Affine& affine, const Sampler& sampler);
void rotate(Canvas& image, double angle, const Sampler& sampler, bool expand = false,
            std::optional<Point> centre = {});

}  // namespace headrace
