#pragma once

#include "base/file.h"

namespace headrace {

// A whole file, mapped for reading.
//
// Touching a page that the file no longer has, or that fails to read, raises SIGBUS. Our handler
// then turns the mapping into zeros and marks it, so that readers run on to their next check.
// A SIGBUS from anywhere else goes to the handler that was there before ours.
class Mapping {
 public:
  explicit Mapping(const File& file);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] ByteSpan bytes() const { return bytes_; }
  [[nodiscard]] bool has_failed() const;

  // Puts our handler back in front of any that has been installed since, such as Python's
  // faulthandler or that of a PyTorch worker. It costs a system call, so call it once for a batch.
  static void reinstall_handler();

  // What the handler knows of a mapping.
  struct Record;

 private:
  ByteSpan bytes_;
  Record* record_ = nullptr;
};

}  // namespace headrace
