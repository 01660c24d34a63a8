#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/batch.h"

namespace headrace {

// Makes a column's values of its samples; if it is `padded`, its shapes too. Throws ArgumentError
// if they do not go together, which only a user's function can cause.
void collate(const std::vector<Array>& samples, bool padded, Column& column,
             const std::function<std::shared_ptr<void>(std::size_t bytes)>& allocate,
             const std::function<std::string(std::size_t sample)>& place_of);

}  // namespace headrace
