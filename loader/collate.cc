#include "loader/collate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "headrace/error.h"

namespace headrace {
namespace {

// Copies an array into the corner of a larger one.
void copy_padded(const std::uint8_t*& from, std::span<const std::int64_t> shape, std::uint8_t* to,
                 std::span<const std::int64_t> padded, std::size_t element) {
  const std::size_t stride =
      std::accumulate(padded.begin() + 1, padded.end(), element, std::multiplies<>());
  if (std::ranges::equal(shape.subspan(1), padded.subspan(1))) {
    std::copy_n(from, shape[0] * stride, to);
    from += shape[0] * stride;
    return;
  }
  for (std::int64_t i = 0; i < shape[0]; ++i)
    copy_padded(from, shape.subspan(1), to + i * stride, padded.subspan(1), element);
}

std::string form_of(const Array& array) {
  return fmt::format("{} [{}]", name_of(array.dtype()), fmt::join(array.shape(), ", "));
}

}  // namespace

void collate(const std::vector<Array>& samples, bool padded, Column& column,
             const std::function<std::shared_ptr<void>(std::size_t bytes)>& allocate,
             const std::function<std::string(std::size_t sample)>& place_of) {
  const auto filled =
      std::ranges::find_if(samples, [](const Array& a) { return a.size_bytes() > 0; });
  const Array& model = filled != samples.end() ? *filled : samples.front();
  Shape largest = model.shape();
  padded &= !largest.empty();
  if (padded) column.shapes = Array(DType::kInt64, {std::ssize(samples), std::ssize(largest)});
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const Shape& shape = samples[i].shape();
    const bool same_axes = shape.size() == largest.size();
    // An empty list has no type and no further axes to go by.
    if (padded ? samples[i].size_bytes() > 0 && (!same_axes || samples[i].dtype() != model.dtype())
               : shape != largest || samples[i].dtype() != model.dtype()) {
      throw ArgumentError(
          fmt::format("{}: field '{}' is {} after the Lambda, and {} in another sample of the "
                      "batch; give them one type and {}",
                      place_of(i), column.name, form_of(samples[i]), form_of(model),
                      padded ? "number of axes" : "shape, as a resize does"));
    }
    if (!padded || !same_axes) continue;
    std::ranges::transform(largest, shape, largest.begin(),
                           [](auto a, auto b) { return std::max(a, b); });
    std::ranges::copy(shape, &column.shapes.as<std::int64_t>()[i * shape.size()]);
  }

  Shape all = largest;
  all.insert(all.begin(), std::ssize(samples));
  column.values =
      Array(model.dtype(), all, allocate(Array(model.dtype(), all, nullptr).size_bytes()));
  const auto bytes = column.values.as<std::uint8_t>();
  const std::size_t each = bytes.size() / samples.size();
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const std::uint8_t* from = samples[i].as<std::uint8_t>().data();
    std::uint8_t* to = bytes.data() + i * each;
    if (samples[i].size_bytes() == each) {
      std::copy_n(from, each, to);
      continue;
    }
    std::fill_n(to, each, 0);
    if (samples[i].size_bytes() > 0)
      copy_padded(from, samples[i].shape(), to, largest, size_of(model.dtype()));
  }
}

}  // namespace headrace
