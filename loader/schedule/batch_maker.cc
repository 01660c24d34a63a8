#include "loader/schedule/batch_maker.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/context.h"
#include "base/numbers.h"
#include "base/timed.h"
#include "headrace/error.h"
#include "loader/collate.h"
#include "loader/sample_maker.h"
#include "loader/schedule/prefetch_depth.h"
#include "loader/schedule/scheduler.h"

namespace headrace {
namespace {

// Far enough ahead to hide the memory's latency, and near enough to stay in the first-level cache.
constexpr std::size_t kLookAheadBytes = 3072;

std::size_t bytes_in(DType dtype, const Shape& shape) {
  return Array(dtype, shape, nullptr).size_bytes();
}

Shape batched(std::int64_t size, Shape shape) {
  shape.insert(shape.begin(), size);
  return shape;
}

}  // namespace

struct BatchMaker::Workspace {
  std::unique_ptr<SampleReader> reader;
  Canvas canvas;
  Scratch scratch;
  SampleMaker sample_maker;
  std::array<const std::uint8_t*, PendingBatch::kMaxRunLength> addresses{};
  std::chrono::nanoseconds read_time{};
};

class BatchMaker::Pending final : public PendingBatch {
 public:
  Pending(std::shared_ptr<BatchMaker> maker, Draft draft)
      : maker_(std::move(maker)), draft_(std::move(draft)) {}

  [[nodiscard]] std::int64_t sample_count() const override { return draft_.slice.size; }

  bool work_on(Run run, int worker, StageTimes& times) override {
    return maker_->work_on(draft_, run, worker, times);
  }

  std::int64_t end_phase(int /*worker*/, StageTimes& times) override {
    maker_->finish(draft_, times);
    return 0;
  }

  FinishedBatch& result() override { return draft_.result; }

 private:
  std::shared_ptr<BatchMaker> maker_;
  Draft draft_;
};

class BatchMaker::Sequence final : public BatchSequence {
 public:
  Sequence(std::shared_ptr<BatchMaker> maker, const Cursor& cursor)
      : maker_(std::move(maker)), cursor_(cursor) {}

  [[nodiscard]] Traits traits() const override { return maker_->traits(); }

  std::unique_ptr<PendingBatch> open_next(bool streaming_stores) override {
    ReadAhead& read_ahead = *maker_->read_ahead_;
    const Cursor opened = std::exchange(cursor_, read_ahead.order().after(cursor_));
    read_ahead.step(cursor_);
    Draft draft = maker_->start(read_ahead.order().slice(opened));
    draft.may_stream = streaming_stores;
    return std::make_unique<Pending>(maker_, std::move(draft));
  }

 private:
  std::shared_ptr<BatchMaker> maker_;
  Cursor cursor_;
};

BatchMaker::BatchMaker(Dataset dataset, LoaderOptions given, const Transforms& transforms,
                       std::shared_ptr<ReadAhead> read_ahead)
    : dataset_(std::move(dataset)),
      options_(std::move(given)),
      read_ahead_(std::move(read_ahead)),
      full_batch_(read_ahead_->order().longest_batch()),
      plan_(dataset_, options_.fields, transforms,
            {(full_batch_ + options_.threads - 1) / options_.threads, options_.defer_conversion}),
      workspaces_(Scheduler::worker_count(options_.threads)) {
  bool has_label = false;
  for (const ColumnPlan& plan : plan_.columns) {
    if (!options_.padding_label || plan.field->role != Role::kLabel) continue;
    has_label = true;
    try {  // Fails now, not at the epoch's end.
      std::int64_t label = 0;
      convert_numbers(DType::kInt64, &*options_.padding_label, plan.pipeline.spec().dtype, &label,
                      1);
    } catch (const Error&) {
      rethrow_at(fmt::format("{}: field '{}'", dataset_.path().string(), plan.name));
    }
  }
  if (options_.padding_label && !has_label) {
    throw ArgumentError(
        "padding_label needs a label among the fields; use each batch's count of padding instead");
  }
  const int max_batches = PrefetchDepth(traits(), options_.threads).max() + 4;
  const auto new_pool = [&] { return std::make_shared<BufferPool>(max_batches); };
  pools_.resize(plan_.columns.size());
  std::ranges::generate(pools_, new_pool);
  index_pool_ = new_pool();
}

BatchMaker::~BatchMaker() = default;

BatchSequence::Traits BatchMaker::traits() const {
  std::size_t sample_bytes = sizeof(std::int64_t);
  for (const ColumnPlan& column : plan_.columns) sample_bytes += column.bytes;
  const bool size_is_known = std::ranges::none_of(plan_.columns, &ColumnPlan::gathered);
  return {.batch_size = std::max<std::int64_t>(full_batch_, 1),
          .batch_bytes = size_is_known ? sample_bytes * full_batch_ : 0,
          .prefetch = options_.prefetch,
          .may_block = read_ahead_->is_remote() || plan_.calls_user};
}

std::shared_ptr<BatchSequence> BatchMaker::batches_from(const Cursor& cursor) {
  return std::make_shared<Sequence>(shared_from_this(), cursor);
}

std::shared_ptr<void> BatchMaker::allocate(BufferPool& pool, std::size_t bytes) const {
  auto memory =
      options_.allocate && &pool != index_pool_.get() ? options_.allocate(bytes) : nullptr;
  return memory ? memory : pool.take(bytes);
}

Draft BatchMaker::start(Slice slice) const {
  const std::int64_t size = slice.size;
  // A short batch takes a full buffer, so that all of a pool's are alike.
  const auto take = [&](BufferPool& pool, DType dtype, const Shape& shape) {
    return Array(dtype, batched(size, shape),
                 allocate(pool, bytes_in(dtype, batched(full_batch_, shape))));
  };
  Draft draft{std::move(slice)};
  draft.result.batch.indices = take(*index_pool_, DType::kInt64, {});
  draft.result.batch.padding = draft.slice.padding;
  draft.result.skipped.resize(options_.skip_bad_samples ? size : 0);
  draft.result.batch.columns.reserve(plan_.columns.size());
  draft.gathered.reserve(plan_.columns.size());
  for (const ColumnPlan& plan : plan_.columns) {
    const FieldSpec& spec = plan.pipeline.spec();
    BufferPool& pool = *pools_[draft.gathered.size()];
    draft.result.batch.columns.push_back(
        {plan.name,
         spec.following ? FieldType::kArray : plan.field->type,
         plan.gathered ? Array() : take(pool, spec.dtype, plan.shape),
         {},
         plan.pending});
    draft.gathered.emplace_back(plan.gathered ? size : 0);
  }
  return draft;
}

void BatchMaker::load_arrays(const ColumnPlan& plan, Run run, Array* out, Workspace& workspace) {
  const DType stored = plan.field->dtype;
  for (std::int64_t i = 0; i < run.count; ++i) {
    const auto [shape, elements] = workspace.reader->array(i, plan.source, workspace.scratch);
    out[i] = Array(plan.pipeline.spec().dtype, shape);
    convert_numbers(stored, elements.data(), out[i].dtype(), out[i].data(),
                    elements.size() / size_of(stored));
  }
}

void BatchMaker::load_numbers(const ColumnPlan& plan, Run run, std::uint8_t* out,
                              Workspace& workspace) {
  const DType stored = plan.field->dtype;
  const DType dtype = plan.pipeline.spec().dtype;
  const std::size_t count = plan.bytes / size_of(dtype);
  const std::span addresses(workspace.addresses.data(), run.count);
  const bool is_dense = workspace.reader->dense_values(plan.source, addresses) > 0;
  for (std::int64_t i = 0; i < run.count; ++i, out += plan.bytes) {
    const std::uint8_t* elements =
        is_dense ? addresses[i]
                 : workspace.reader->array(i, plan.source, workspace.scratch).elements.data();
    if (dtype == stored && plan.bytes == 8) {
      std::memcpy(out, elements, 8);  // A label: too small for a call.
    } else {
      convert_numbers(stored, elements, dtype, out, count);
    }
  }
}

void BatchMaker::load_images(const ColumnPlan& plan, Run run, std::uint8_t* out, const Draft& draft,
                             Workspace& workspace) const {
  const std::span addresses(workspace.addresses.data(), run.count);
  const std::size_t dense_bytes = workspace.reader->dense_values(plan.source, addresses);
  const std::size_t ahead = 1 + kLookAheadBytes / (dense_bytes + 1);
  const auto channels = static_cast<int>(plan.field->shape[2]);
  StoredImage image;
  for (std::size_t i = 0; i < addresses.size(); ++i, out += plan.bytes) {
    if (dense_bytes > 0 && i > 0) {  // Dense images differ only in their place.
      image.pixels.data = addresses[i];
    } else {
      const Timed reading(workspace.read_time);
      image = workspace.reader->image(i, plan.source, workspace.scratch);
    }
    workspace.canvas.start(image, channels, options_.fast_decode);
    if (plan.pipeline.changes_canvas()) {
      Random draws = draft.slice.draws(run.first + std::int64_t(i)).fork(plan.source);
      plan.pipeline.apply(workspace.canvas, draws);
    }
    plan.pipeline.write(workspace.canvas, out,
                        {addresses[std::min(i + ahead, addresses.size() - 1)], dense_bytes},
                        draft.may_stream);
  }
}

void BatchMaker::load_samples(Draft& draft, Run run, Workspace& workspace,
                              StageTimes& times) const {
  std::vector<SampleMaker::Target> targets(plan_.columns.size());
  for (std::int64_t i = 0; i < run.count; ++i) {
    const std::int64_t slot = run.first + i;
    for (std::size_t number = 0; number < targets.size(); ++number) {
      if (plan_.columns[number].gathered) {
        targets[number].array = &draft.gathered[number][slot];
      } else {
        targets[number].bytes =
            draft.result.batch.columns[number].values.as<std::uint8_t>().data() +
            slot * plan_.columns[number].bytes;
      }
    }
    workspace.sample_maker.make(
        {plan_, *workspace.reader, static_cast<std::size_t>(i), draft.slice.draws(slot),
         options_.fast_decode, draft.may_stream, targets},
        times);
  }
}

// Requires that the workspace's reader has opened the run.
void BatchMaker::load(Draft& draft, Run run, Workspace& workspace, StageTimes& times) const {
  for (std::size_t number = 0; number < plan_.columns.size(); ++number) {
    const ColumnPlan& plan = plan_.columns[number];
    if (!plan.plain) continue;
    if (plan.gathered) {
      load_arrays(plan, run, &draft.gathered[number][run.first], workspace);
      continue;
    }
    auto* out = static_cast<std::uint8_t*>(draft.result.batch.columns[number].values.data()) +
                run.first * plan.bytes;
    if (plan.field->type == FieldType::kImage) {
      load_images(plan, run, out, draft, workspace);
    } else {
      load_numbers(plan, run, out, workspace);
    }
  }
  if (!plan_.all_plain) load_samples(draft, run, workspace, times);
  flush_streams();
  times.read += std::exchange(workspace.read_time, {});
  times.decode += workspace.canvas.take_decode_time();
}

bool BatchMaker::work_on(Draft& draft, Run run, int worker, StageTimes& times) {
  if (!workspaces_[worker]) {
    workspaces_[worker] = std::make_unique<Workspace>();
    workspaces_[worker]->reader = read_ahead_->make_reader();
  }
  Workspace& workspace = *workspaces_[worker];
  const auto indices = draft.result.batch.indices.as<std::int64_t>().subspan(run.first, run.count);
  draft.slice.samples(run.first, indices);
  // After an error a run is made again, and a user's function must not be.
  bool one_by_one = run.count == 1 || (plan_.calls_user && !plan_.all_plain);
  try {
    if (!workspace.reader->try_open(indices, times.read)) return false;
    if (!one_by_one) load(draft, run, workspace, times);
  } catch (const Error&) {
    one_by_one = true;  // To find which sample it was.
  }
  if (one_by_one) fill_one_by_one(draft, run, workspace, times);
  workspace.reader->close();
  return true;
}

void BatchMaker::fill_one_by_one(Draft& draft, Run run, Workspace& workspace,
                                 StageTimes& times) const {
  for (std::int64_t slot = run.first; slot < run.first + run.count; ++slot) {
    const auto index = draft.result.batch.indices.as<std::int64_t>().subspan(slot, 1);
    try {
      workspace.reader->open(index, times.read);
      load(draft, {slot, 1}, workspace, times);
    } catch (const Error& error) {
      read_ahead_->source().check_unchanged(index);
      const bool is_bad_sample = dynamic_cast<const FormatError*>(&error) != nullptr;
      if (!options_.skip_bad_samples || !is_bad_sample)
        rethrow_at(read_ahead_->source().place_of(index[0]));
      draft.result.skipped[slot] = read_ahead_->source().place_of(index[0]) + ": " + error.what();
      replace(draft, slot, workspace, times);
    }
  }
}

void BatchMaker::replace(Draft& draft, std::int64_t slot, Workspace& workspace,
                         StageTimes& times) const {
  constexpr int kAttempts = 100;
  const auto index = draft.result.batch.indices.as<std::int64_t>().subspan(slot, 1);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    index[0] = draft.slice.replacement(slot, attempt);
    try {
      workspace.reader->open(index, times.read);
      load(draft, {slot, 1}, workspace, times);
      return;
    } catch (const FormatError&) {
      continue;
    }
  }
  throw FormatError(fmt::format("{} So are {} others that were tried in its place.",
                                draft.result.skipped[slot], kAttempts));
}

void BatchMaker::mark_padding(const Slice& slice, const Array& labels) const {
  if (labels.shape().size() != 1) return;
  for (std::int64_t slot = slice.size - slice.padding; slot < slice.size; ++slot) {
    convert_numbers(DType::kInt64, &*options_.padding_label, labels.dtype(),
                    &labels.as<std::uint8_t>()[slot * size_of(labels.dtype())], 1);
  }
}

void BatchMaker::change_batch(Draft& draft, StageTimes& times) const {
  const std::int64_t first = draft.result.batch.indices.as<std::int64_t>()[0];
  BatchScene scene{draft.result.batch, times.lambdas,
                   options_.padding_label ? draft.slice.padding : 0};
  try {
    for (const ColumnPlan& plan : plan_.columns) {
      // Each view has the same ops on the batch. Their stream is apart from every sample's.
      if (plan.view == 0) plan.pipeline.finish(scene, draft.slice.draws(0).fork(~plan.source));
    }
  } catch (const Error&) {
    rethrow_at(read_ahead_->source().place_of(first) + ", or another in its batch");
  }
}

void BatchMaker::finish(Draft& draft, StageTimes& times) const {
  const auto indices = draft.result.batch.indices.as<std::int64_t>();
  read_ahead_->source().check_unchanged(indices);
  for (std::size_t number = 0; number < plan_.columns.size(); ++number) {
    const ColumnPlan& plan = plan_.columns[number];
    Column& column = draft.result.batch.columns[number];
    if (plan.gathered) {
      collate(
          std::exchange(draft.gathered[number], {}), plan.padded, column,
          [&](std::size_t bytes) { return allocate(*pools_[number], bytes); },
          [&](std::size_t sample) { return read_ahead_->source().place_of(indices[sample]); });
      // A user's function may have made numbers of text, or an array of a number.
      const std::size_t axes = column.values.shape().size();
      const bool same =
          is_string(*plan.field) ? column.values.dtype() == DType::kUInt8 && axes == 2 : axes == 1;
      if (!same && column.type != FieldType::kImage) column.type = FieldType::kArray;
    }
    if (options_.padding_label && plan.field->role == Role::kLabel)
      mark_padding(draft.slice, column.values);
  }
  if (plan_.changes_batches) change_batch(draft, times);
  std::erase(draft.result.skipped, "");
}

}  // namespace headrace
