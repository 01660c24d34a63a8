#include "loader/source/source_changes.h"

#include <algorithm>
#include <vector>

#include "formats/file/layout.h"
#include "formats/source/changing_source.h"
#include "headrace/error.h"

namespace headrace {

std::uint64_t hash_for_states(const Source& source) {
  const ChangingSource* changing = as_changing(source);
  const std::uint64_t values = changing != nullptr ? changing->values_hash() : 0;
  return values == 0 ? source.content_hash() : checksum(bytes_of(values), source.content_hash());
}

std::uint64_t count_changes(const Source& source, const Order& order, Cursor cursor, int batches) {
  const ChangingSource* changing = as_changing(source);
  if (changing == nullptr) return 0;
  std::vector<std::int64_t> samples;
  for (int batch = 0; batch < batches && order.steps() > 0; ++batch) {
    try {
      const Slice slice = order.slice(cursor);
      std::vector<std::int64_t> own(slice.size);
      slice.samples(0, own);
      samples.insert(samples.end(), own.begin(), own.end());
    } catch (const Error&) {
      break;  // Sorting for `bucket_by` reads values. The batch will report the fault.
    }
    cursor = order.after(cursor);
  }
  std::ranges::sort(samples);
  samples.erase(std::ranges::unique(samples).begin(), samples.end());
  return changing->count_changes(samples);
}

}  // namespace headrace
