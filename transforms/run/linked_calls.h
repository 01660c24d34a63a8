#pragma once

// Calls a user's function that sees more than one column: a SampleLambda, or an op of another
// library that moves annotations.

#include <chrono>

#include "headrace/array.h"
#include "headrace/random.h"
#include "transforms/plan/plan.h"
#include "transforms/run/linked_values.h"

namespace headrace {

struct LinkedCaller {
  const Plan& plan;
  LinkedValues& linked;      // Up to date with the edits of `column`.
  const ColumnPlan& column;  // The one whose list has the function.
};

// `value` is that of the caller's column. The other results go back into `caller.linked`.
void call_user_with_linked_values(const node::UserCall& call, const LinkedCaller& caller,
                                  Array& value, Random& random, std::chrono::nanoseconds& time);

}  // namespace headrace
