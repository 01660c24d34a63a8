#pragma once

#include <atomic>
#include <memory>

#include "formats/source/source.h"
#include "loader/source/group_fetcher.h"
#include "loader/source/sample_reader.h"

namespace headrace {

// A reader that finds samples in place where it can, and else asks `fetcher` for them. While
// `is_cold`, it expects page faults, and counts them as reading. All arguments must outlive it.
[[nodiscard]] std::unique_ptr<SampleReader> make_run_reader(const Source& source, FieldList fields,
                                                            GroupFetcher& fetcher,
                                                            const std::atomic<bool>& is_cold);

}  // namespace headrace
