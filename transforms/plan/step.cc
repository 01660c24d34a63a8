#include "transforms/plan/step.h"

#include <fmt/format.h>

#include <utility>

#include "base/context.h"
#include "headrace/error.h"

namespace headrace {
namespace {

template <typename... Arguments>
void append(std::function<void(Arguments...)>& all, const std::function<void(Arguments...)>& next) {
  if (!next) return;
  all = !all ? next : [first = all, next](Arguments... arguments) {
    first(arguments...);
    next(arguments...);
  };
}

}  // namespace

std::string Op::describe() const { return fmt::format("{}({})", name_, step_->shown_arguments); }

bool Op::is_random() const { return step_->is_random; }

void FieldSpec::require_pixels() const {
  if (dtype != DType::kUInt8)
    throw ArgumentError("it works on 8-bit pixels; put it before ToTensor and Normalize");
}

Op Step::wrap(std::string name, Step step) {
  Op op;
  op.name_ = std::move(name);
  op.step_ = std::make_shared<Step>(std::move(step));
  return op;
}

Step Step::simple(std::function<void(FieldSpec&)> plan, Action::OnCanvas apply) {
  return {[plan = std::move(plan), apply = std::move(apply)](FieldSpec& spec) {
    plan(spec);
    return Action{apply};
  }};
}

Step Step::on_pixels(Action::OnCanvas apply) {
  return simple(&FieldSpec::require_pixels, std::move(apply));
}

Action plan_op(const Op& op, FieldSpec& spec) {
  constexpr const char* kBefore[] = {"", "the erasing", "the Lambda", "the ops on the batch"};
  const Step& step = Step::of(op);
  try {
    if (step.images_only && spec.following)
      throw ArgumentError(
          "this field follows its image's geometry; put the op in the image's list");
    if (step.images_only && !spec.is_image)
      throw ArgumentError("it works on images, and this field is not one");
    if (spec.stage > step.latest) {
      throw ArgumentError(fmt::format("it comes too late; put it before {}",
                                      kBefore[static_cast<int>(spec.stage)]));
    }
    const std::shared_ptr<bool> user_is_last = spec.user_is_last;
    Action action = step.plan(spec);
    spec.has_ops = true;
    if (action.on_batch) {
      spec.stage = Stage::kBatch;
    } else if (user_is_last) {
      *user_is_last = false;
    }
    return action;
  } catch (const Error&) {
    rethrow_at(op.transforms().empty() ? op.describe() : op.name());
  }
}

Action plan_ops(const std::vector<Op>& ops, FieldSpec& spec) {
  Action all;
  for (const Op& op : ops) {
    const Action next = plan_op(op, spec);
    append(all.on_canvas, next.on_canvas);
    append(all.on_value, next.on_value);
    append(all.on_batch, next.on_batch);
  }
  return all;
}

}  // namespace headrace
