#include "headrace/lambdas.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <exception>
#include <set>

#include "base/context.h"
#include "base/timed.h"
#include "headrace/error.h"
#include "transforms/plan/step.h"

namespace headrace {
namespace {

// The copies of an op share the function, and so its state. It gets a stream of its own: what it
// draws moves no later op's draws.
template <typename Subject>
auto caller_of(const char* kind, std::function<void(Subject&, Random&)> function) {
  if (!function) throw ArgumentError(fmt::format("{}: its function is empty", kind));
  return [shared = std::make_shared<decltype(function)>(std::move(function))](
             Subject& subject, Random& random, std::chrono::nanoseconds& time) {
    Random own(random.bits());
    const Timed timed(time);
    try {
      (*shared)(subject, own);
    } catch (const std::exception& error) {
      std::throw_with_nested(Error(error.what()));
    } catch (...) {
      std::throw_with_nested(Error("it threw something that is not a std::exception"));
    }
  };
}

template <typename... Arguments>
std::function<void(Arguments...)> placed(const std::string& place,
                                         const std::function<void(Arguments...)>& action) {
  return [=](Arguments... arguments) {
    try {
      action(arguments...);
    } catch (const Error&) {
      rethrow_at(place);
    }
  };
}

Op user_op(const char* kind, const std::string& name, Stage latest,
           const std::function<Action(FieldSpec&)>& plan) {
  const auto named = [=, place = fmt::format("{}({})", kind, name)](FieldSpec& spec) {
    Action action = plan(spec);
    if (action.on_canvas) action.on_canvas = placed(place, action.on_canvas);
    if (action.on_value) action.on_value = placed(place, action.on_value);
    if (action.on_batch) action.on_batch = placed(place, action.on_batch);
    return action;
  };
  return Step::wrap(
      kind, {.plan = named, .latest = latest, .images_only = false, .shown_arguments = name});
}

// `change` takes an image as uint8 H×W×C for as long as it is pixels.
Action plan_change(FieldSpec& spec, const Action::OnValue& change, bool moves_followers) {
  spec.calls_user_on_samples = true;
  if (!spec.is_image || spec.dtype != DType::kUInt8) {
    spec.stage = Stage::kValues;
    spec.values_are_open = true;
    return {.on_value = change};
  }
  spec.size_is_open = true;
  spec.user_is_last = std::make_shared<bool>(true);
  return {[=, is_last = spec.user_is_last](Canvas& image, Random& random) {
    Scene& scene = *image.scene();
    const Size before{image.height(), image.width()};
    Array value = image.to_array();
    change(value, scene, random);
    if (*is_last && channels_in(value) == 0) {
      scene.result = value;
      return;
    }
    if (!*is_last) check_image(value, image.channels());
    image.start(value, &scene);
    const Size after{image.height(), image.width()};
    if (moves_followers) scene.size = after;
    if (!moves_followers && scene.is_followed && after != before)
      throw ArgumentError(
          "it changed the size of an image that other fields follow; use a SampleLambda");
  }};
}

std::set<std::string> names_in(const std::map<std::string, Array>& sample) {
  std::set<std::string> names;
  for (const auto& [name, value] : sample) names.insert(name);
  return names;
}

void check_batch(const Batch& batch, const Array& indices) {
  if (batch.indices.shape() != indices.shape() || batch.indices.dtype() != indices.dtype())
    throw ArgumentError("it changed the number of indices; leave those as they are");
  for (const Column& column : batch.columns) {
    const Shape& shape = column.values.shape();
    if (shape.empty() || shape[0] != batch.size()) {
      throw ArgumentError(
          fmt::format("it gave '{}' the shape [{}]; give a row for each of the {} samples",
                      column.name, fmt::join(shape, ", "), batch.size()));
    }
  }
}

}  // namespace

int channels_in(const Array& value) {
  const Shape& shape = value.shape();
  if (value.dtype() != DType::kUInt8 || value.size_bytes() == 0) return 0;
  if (shape.size() == 2) return 1;
  return shape.size() == 3 && (shape[2] == 1 || shape[2] == 3) ? static_cast<int>(shape[2]) : 0;
}

void check_image(const Array& value, int channels) {
  if (channels_in(value) == channels) return;
  throw ArgumentError(
      fmt::format("it gave {} [{}], and the ops after it need uint8 [height, width, {}]; give "
                  "that, or put it last",
                  name_of(value.dtype()), fmt::join(value.shape(), ", "), channels));
}

Op Lambda(std::function<void(Array&, Random&)> function, const std::string& name) {
  const auto call = caller_of("Lambda", std::move(function));
  return user_op("Lambda", name, Stage::kValues, [=](FieldSpec& spec) {
    const auto change = [=](Array& value, Scene& scene, Random& random) {
      call(value, random, scene.user_time);
    };
    return plan_change(spec, change, /*moves_followers=*/false);
  });
}

Op SampleLambda(std::function<void(std::map<std::string, Array>&, Random&)> function,
                const std::string& name) {
  const auto call = caller_of("SampleLambda", std::move(function));
  return user_op("SampleLambda", name, Stage::kValues, [=](FieldSpec& spec) {
    const auto change = [=, own = spec.field->name](Array& value, Scene& scene, Random& random) {
      std::map<std::string, Array>& sample = scene.fields();
      sample[own] = value;
      const std::set<std::string> names = names_in(sample);
      call(sample, random, scene.user_time);
      if (names_in(sample) != names) {
        throw ArgumentError(
            fmt::format("it gave the fields [{}] for [{}]; only a BatchLambda adds or removes one",
                        fmt::join(names_in(sample), ", "), fmt::join(names, ", ")));
      }
      value = sample.extract(own).mapped();
    };
    return plan_change(spec, change, /*moves_followers=*/true);
  });
}

Op BatchLambda(std::function<void(Batch&, Random&)> function, const std::string& name) {
  const auto call = caller_of("BatchLambda", std::move(function));
  return user_op("BatchLambda", name, Stage::kBatch, [=](FieldSpec& spec) {
    spec.calls_user_on_batches = true;
    return Action{.on_batch = [=](BatchScene& scene, Random& random) {
      const Array indices = scene.batch.indices;
      call(scene.batch, random, scene.user_time);
      check_batch(scene.batch, indices);
    }};
  });
}

}  // namespace headrace
