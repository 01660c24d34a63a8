#pragma once

// What Ultralytics' data.yaml and Darknet's obj.data say of a dataset.

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/importers/tree.h"

namespace headrace {

struct YoloSettings {
  std::string file;  // In the tree. Empty if there is none.
  std::string path;  // The folder that the splits count from, as it is written.

  // For each split's key, its folders of images or its lists of them, as they are written.
  std::map<std::string, std::vector<std::string>> splits;

  std::vector<std::string> classes;
  std::string classes_file;  // Darknet names this instead.

  int keypoints = 0;  // For each object.
  int keypoint_columns = 0;
  std::vector<std::array<int, 2>> flip_pairs;
};

// Nothing if the file is of another kind. Throws FormatError, which names the file and the line.
[[nodiscard]] std::optional<YoloSettings> read_yolo_settings(Tree& tree, const std::string& file);

}  // namespace headrace
