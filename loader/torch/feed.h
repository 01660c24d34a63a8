#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "headrace/torch.h"
#include "loader/schedule/lender.h"
#include "loader/torch/accelerator.h"

namespace headrace {

// Turns a loader's batches into tensors: pinned, and on the device, as asked. As it hands over one
// batch it starts the copy of the next, which then runs beside the training step.
class Feed {
 public:
  // Without an accelerator, tensors are in ordinary memory. With one they are pinned, and `sends`
  // says whether they go to its device.
  Feed(std::unique_ptr<Accelerator> accelerator, bool sends)
      : accelerator_(std::move(accelerator)), sends_(sends) {}

  // The options of a loader whose workers write straight into pinned memory.
  [[nodiscard]] LoaderOptions adjust(LoaderOptions options) const;

  // The loader's next batch, with `arrays`, `tensors` and `lists` filled in.
  std::optional<TorchBatch> next(Loader& loader, const std::function<void()>& poll = {});

 private:
  // A column whose copies have been started.
  struct SentColumn {
    std::vector<at::Tensor> values;  // The column's values, or each of its samples.
    at::Tensor conversion;  // Column::pending's offsets and scales, as two rows. Else undefined.
  };
  struct SentBatch {
    Array indices;  // Its address tells this batch from every other.
    std::vector<SentColumn> columns;
  };

  void restock();
  [[nodiscard]] at::Tensor pinned_copy(const at::Tensor& host);
  [[nodiscard]] at::Tensor on_host(const Array& array);
  [[nodiscard]] SentBatch send(const Batch& batch);
  [[nodiscard]] std::vector<at::Tensor> receive(const Column& column, const SentColumn& sent);

  std::unique_ptr<Accelerator> accelerator_;
  bool sends_;
  std::shared_ptr<Lender> lender_ = std::make_shared<Lender>();
  std::optional<SentBatch> ahead_;
};

}  // namespace headrace
