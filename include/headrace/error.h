#pragma once

#include <stdexcept>
#include <string>

namespace headrace {

// The base of all that Headrace throws. The message is one line: the place, the fault, the cure.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An argument, option or pipeline that cannot work.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

// Bytes that are damaged, cut short or of another format.
class FormatError : public Error {
 public:
  using Error::Error;
};

// The system refused to open, read or write a file.
class FileError : public Error {
 public:
  FileError(const std::string& message, int code) : Error(message), code_(code) {}

  // The errno value.
  [[nodiscard]] int code() const { return code_; }

 private:
  int code_;
};

}  // namespace headrace
