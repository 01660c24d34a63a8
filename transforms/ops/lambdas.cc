#include "headrace/lambdas.h"

#include <memory>
#include <utility>

#include "headrace/error.h"
#include "transforms/ops/annotated_lambda.h"
#include "transforms/ops/parsed_op.h"

namespace headrace {
namespace {

template <typename Function>
std::shared_ptr<const Function> share_function(const std::string& op_name, Function function) {
  if (!function) throw ArgumentError(op_name + ": its function is empty");
  return std::make_shared<const Function>(std::move(function));
}

}  // namespace

Op Lambda(std::function<void(Array&, Random&)> function, const std::string& name) {
  const node::UserCall call{.on_value = share_function("Lambda", std::move(function))};
  return ParsedOp::make_op("Lambda", name, call);
}

Op SampleLambda(std::function<void(std::map<std::string, Array>&, Random&)> function,
                const std::string& name) {
  const node::UserCall call{.on_sample = share_function("SampleLambda", std::move(function))};
  return ParsedOp::make_op("SampleLambda", name, call);
}

Op annotated_lambda(node::UserCall::OnAnnotated function, const std::string& name,
                    bool sees_all_fields, bool drops_objects, const std::string& refusal) {
  const std::string op_name = sees_all_fields ? "SampleLambda" : "Lambda";
  const node::UserCall call{.on_annotated = share_function(op_name, std::move(function)),
                            .sees_all_fields = sees_all_fields,
                            .drops_objects = drops_objects,
                            .refusal = refusal};
  return ParsedOp::make_op(op_name, name, call);
}

Op BatchLambda(std::function<void(Batch&, Random&)> function, const std::string& name) {
  const node::BatchUserCall call{share_function("BatchLambda", std::move(function))};
  return ParsedOp::make_op("BatchLambda", name, call);
}

}  // namespace headrace
