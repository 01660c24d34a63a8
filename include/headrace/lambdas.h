#pragma once

// Ops of your own. Workers call the function, several at a time, so it must be safe for that. If
// its only randomness is the stream that it is given, batches are the same at any number of threads
// and across a resume.
//
// What it throws reaches the loader's caller as an Error that names the sample and `name`, with the
// original nested in it (std::rethrow_if_nested).

#include <functional>
#include <map>
#include <string>

#include "headrace/array.h"
#include "headrace/batch.h"
#include "headrace/op.h"
#include "headrace/random.h"

namespace headrace {

// NOLINTBEGIN(readability-identifier-naming)

// Changes or replaces one sample's value in its field. Before ToTensor an image is uint8 H×W×C, and
// any op may follow. After it, the image is as in the batch. Text and bytes are uint8, and stay
// text and bytes while they are.
Op Lambda(std::function<void(Array& value, Random&)> function, const std::string& name = "");

// The same for all of a sample's fields at once, by name. Masks, boxes and keypoints have followed
// the image so far, and the other fields are as stored: their own ops come later.
Op SampleLambda(std::function<void(std::map<std::string, Array>& sample, Random&)> function,
                const std::string& name = "");

// Changes a finished batch. It may replace, add and remove columns.
Op BatchLambda(std::function<void(Batch& batch, Random&)> function, const std::string& name = "");

// NOLINTEND(readability-identifier-naming)

}  // namespace headrace
