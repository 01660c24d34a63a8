#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>

#include "headrace/torch.h"

namespace headrace {

at::ScalarType to_torch(DType dtype) {
  constexpr std::array kTypes = {at::kBool,     at::kByte,  at::kChar,   at::kUInt16, at::kShort,
                                 at::kUInt32,   at::kInt,   at::kUInt64, at::kLong,   at::kHalf,
                                 at::kBFloat16, at::kFloat, at::kDouble};
  return kTypes.at(static_cast<std::size_t>(dtype));
}

at::Tensor to_torch(const Array& array) {
  // Naming the device spares LibTorch a look-up of the pointer.
  return at::from_blob(
      array.data(), array.shape(), [array](void*) {}, at::TensorOptions(to_torch(array.dtype())),
      at::Device(at::kCPU));
}

std::optional<TorchBatch> TorchLoader::next(const std::function<void()>& poll) {
  std::optional<Batch> arrays = Loader::next(poll);
  if (!arrays) return std::nullopt;
  TorchBatch batch{.arrays = std::move(*arrays)};
  const std::vector<Column>& columns = batch.arrays.columns;
  if (columns.empty()) return batch;

  auto data = std::ranges::find(columns, FieldType::kImage, &Column::type);
  if (data == columns.end()) data = columns.begin();
  const Column* target = nullptr;
  for (const Column& column : columns) {
    if (&column == &*data) continue;
    const auto field = std::ranges::find(dataset().schema(), column.name, &Field::name);
    const bool is_label = field != dataset().schema().end() && field->role == Role::kLabel;
    if (target == nullptr || is_label) target = &column;
    if (is_label) break;
  }
  batch.data = to_torch(data->values);
  if (target != nullptr) batch.target = to_torch(target->values);
  return batch;
}

}  // namespace headrace
