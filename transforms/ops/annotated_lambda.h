#pragma once

#include <string>

#include "headrace/op.h"
#include "transforms/plan/nodes.h"

namespace headrace {

// A Lambda that also gets the image's annotations. With `sees_all_fields` it is a SampleLambda.
// node::UserCall describes the arguments.
Op annotated_lambda(node::UserCall::OnAnnotated function, const std::string& name,
                    bool sees_all_fields, bool drops_objects, const std::string& refusal);

}  // namespace headrace
