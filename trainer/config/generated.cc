#include "trainer/config/generated.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "headrace/random.h"
#include "headrace/writer.h"
#include "trainer/checkpoint/files.h"

namespace headrace::trainer {
namespace {

// Draws what all samples share: the colours of each class, or the regression's weights.
constexpr Random kTask(0);

// A standard normal value, by the Box-Muller transform.
float normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
  return static_cast<float>(radius * std::cos(2 * std::numbers::pi * random.uniform()));
}

// A class is a coarse grid of colours, which survives small shifts. Each sample adds a stronger
// grid of its own and noise, so that the task can be learnt but not perfectly.
Sample fake_image(const DataConfig& config, Random random) {
  constexpr std::int64_t kCells = 4;
  const std::int64_t label = random.below(config.classes);
  Random class_random = kTask.fork(label);
  std::array<int, kCells * kCells * 3> grid{};
  for (int& cell : grid) cell = static_cast<int>(class_random.below(72) + random.below(120));

  const std::int64_t side = config.image_size;
  const Array image(DType::kUInt8, {side, side, config.channels});
  std::uint8_t* out = image.as<std::uint8_t>().data();
  for (std::int64_t y = 0; y < side; ++y) {
    for (std::int64_t x = 0; x < side; ++x) {
      const std::int64_t cell = (y * kCells / side * kCells + x * kCells / side) * 3;
      std::uint64_t noise = random.bits();
      for (std::int64_t c = 0; c < config.channels; ++c) {
        *out++ = grid[cell + c] + (noise & 63);
        noise >>= 6;
      }
    }
  }
  return {image, label};
}

Sample regression_point(const DataConfig& config, Random random) {
  const Array x(DType::kFloat32, {config.features});
  Random weights = kTask;
  double y = config.noise * normal(random);
  for (float& feature : x.as<float>()) {
    feature = normal(random);
    y += feature * normal(weights);
  }
  return {x, y};
}

Schema schema_of(const DataConfig& config) {
  if (config.source == DataSource::kRegression) {
    return {Field::array("x", DType::kFloat32, {config.features}),
            Field::floating("y", DType::kFloat32)};
  }
  std::vector<std::string> classes(config.classes);
  for (std::size_t i = 0; i < classes.size(); ++i) classes[i] = std::to_string(i);
  const auto side = static_cast<int>(config.image_size);
  return {Field::image("image", side, side, static_cast<int>(config.channels)),
          Field::label("label", classes)};
}

}  // namespace

Dataset generate(const DataConfig& config, bool validation) {
  const ScratchFolder folder;
  const auto path = folder.path() / "generated.hr";
  const auto make = config.source == DataSource::kFake ? fake_image : regression_point;
  const Random split(validation ? 2 : 1);
  Writer writer(path, schema_of(config));
  const std::int64_t samples = validation ? config.validation_samples : config.samples;
  for (std::int64_t i = 0; i < samples; ++i) {
    writer.add(make(config, split.fork(i)));
  }
  writer.finish();
  return path;
}

}  // namespace headrace::trainer
