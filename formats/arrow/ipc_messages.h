#pragma once

// Where the messages of an Arrow IPC file lie. A stream has no directory, and Arrow's readers can
// count its rows only by decoding all of it. But each message starts with its length and its rows:
// https://arrow.apache.org/docs/format/Columnar.html#encapsulated-message-format

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "headrace/array.h"

namespace headrace {

// The file format is the stream between this and a footer.
inline constexpr std::string_view kIpcFileMagic = "ARROW1";

struct IpcMessage {
  enum class Type : std::uint8_t { kSchema = 1, kDictionary = 2, kRecordBatch = 3 };

  Type type = Type::kSchema;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t header_checksum = 0;

  // For a record batch.
  std::int64_t rows = 0;
  bool is_compressed = false;

  // For a dictionary. Unless it is a delta, it replaces all earlier ones of its id.
  std::int64_t dictionary_id = 0;
  bool is_delta = false;
};

// The first message is the schema. `read` gives exactly the bytes asked for. Throws
// std::invalid_argument if the file is damaged or cut short.
[[nodiscard]] std::vector<IpcMessage> list_ipc_messages(
    std::uint64_t file_size,
    const std::function<Bytes(std::uint64_t offset, std::uint64_t size)>& read);

}  // namespace headrace
