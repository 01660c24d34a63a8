#include "headrace/loader.h"

#include <fmt/format.h>

#include <utility>

#include "base/workers.h"
#include "headrace/error.h"
#include "loader/scheduler.h"

namespace headrace {
namespace {

constexpr std::int64_t kMaxBatch = std::int64_t{1} << 31;
constexpr std::int64_t kMaxEpoch = std::int64_t{1} << 62;

void check_range(const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most)
    throw ArgumentError(fmt::format("{} is {}; give {} to {}", name, value, least, most));
}

LoaderOptions resolve(LoaderOptions options, const Dataset& dataset) {
  check_range("batch_size", options.batch_size, 1, kMaxBatch);
  check_range("prefetch", options.prefetch, 0, 4096);
  options.threads = resolve_threads(options.threads);
  if (options.fields.empty()) {
    for (const Field& field : dataset.schema()) options.fields.push_back(field.name);
  }
  return options;
}

}  // namespace

class Loader::Impl {
 public:
  Impl(Dataset source, const LoaderOptions& given, const Transforms& transforms)
      : dataset(std::move(source)),
        options(resolve(given, dataset)),
        order(std::make_shared<Order>(dataset.size(), options)),
        maker(std::make_shared<BatchMaker>(dataset, options, transforms)),
        scheduler(std::make_shared<Scheduler>(options.threads)) {
    options.prefetch = maker->prefetch();
  }
  ~Impl() { scheduler->stop(); }

  // Work starts with the first loop, so that setting the epoch before it wastes none.
  void move_to(const Cursor& to) {
    if (to == cursor) return;
    cursor = to;
    if (started) restart();
  }

  void restart() {
    Workers::refuse_after_fork();
    started = true;
    if (order->steps() > 0) scheduler->restart(order, maker, cursor);
  }

  Dataset dataset;
  LoaderOptions options;
  std::shared_ptr<const Order> order;
  std::shared_ptr<const BatchMaker> maker;
  std::shared_ptr<Scheduler> scheduler;

  Cursor cursor;  // Of the next batch to hand over.
  bool started = false;
  bool epoch_ended = false;
  bool mid_loop = false;
};

Loader::Loader(Dataset dataset, const LoaderOptions& options, const Transforms& transforms)
    : impl_(std::make_unique<Impl>(std::move(dataset), options, transforms)) {}
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;

Loader::~Loader() {
  // After a fork its threads are gone, and its locks may be held for ever.
  if (Workers::lost_in_fork())
    std::ignore = impl_.release();  // NOLINT(bugprone-unused-return-value)
}

std::int64_t Loader::size() const { return impl_->order->steps(); }
std::int64_t Loader::epoch() const { return impl_->cursor.epoch; }
const Dataset& Loader::dataset() const { return impl_->dataset; }
const LoaderOptions& Loader::options() const { return impl_->options; }
std::string Loader::describe() const { return impl_->maker->describe(); }

void Loader::begin_epoch() {
  if (impl_->mid_loop) impl_->move_to({epoch() + 1, 0});
  impl_->mid_loop = false;
  impl_->epoch_ended = false;
  if (!impl_->started) impl_->restart();
}

std::optional<Batch> Loader::next(const std::function<void()>& poll) {
  Workers::refuse_after_fork();
  if (impl_->epoch_ended || size() == 0) return std::nullopt;
  if (!impl_->started) impl_->restart();
  auto [batch, error] = impl_->scheduler->take(poll);
  impl_->cursor = impl_->order->after(impl_->cursor);
  impl_->epoch_ended = impl_->cursor.position == 0;
  impl_->mid_loop = !impl_->epoch_ended;
  if (error) std::rethrow_exception(error);
  return std::move(batch);
}

void Loader::set_epoch(std::int64_t epoch) {
  check_range("epoch", epoch, 0, kMaxEpoch);
  impl_->move_to({epoch, 0});
  impl_->mid_loop = false;
  impl_->epoch_ended = false;
}

void Loader::set_transforms(const Transforms& transforms) {
  impl_->maker = std::make_shared<BatchMaker>(impl_->dataset, impl_->options, transforms);
  if (impl_->started) impl_->restart();
}

}  // namespace headrace
