#pragma once

// Which of the files beside images may be tables of them, where the suffix does not say.

#include <string>
#include <string_view>
#include <vector>

#include "formats/importers/tree.h"

namespace headrace {

// The .txt files among `files`, which lie in `folder`, whose first lines mostly name an image. None
// if there are many .txt files, since those are captions or the labels of single images.
std::vector<std::string> image_lists_among(const Tree& tree, const std::string& folder,
                                           std::vector<std::string> files);

// Kaggle's sample_submission.csv lists the test images, with made-up labels.
bool is_submission_form(std::string_view file);

}  // namespace headrace
