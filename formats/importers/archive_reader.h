#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "formats/importers/byte_stream.h"

struct archive;

namespace headrace {

// The members of a tar or zip archive, in order. A tar may be compressed by gzip, bzip2, xz or
// zstd. Every error names the archive.
class ArchiveReader : public ByteStream {
 public:
  struct Member {
    std::string name;    // With no "./" in front. A folder's ends in a slash.
    std::string target;  // For a link, the name of the member that it stands for.
    std::uint64_t size = 0;
    std::uint64_t offset = 0;  // Of its bytes, if they lie plainly in the stream; else 0.
  };

  // For kHeaders it reads `kHeaderBytes` at a time, and seeks past the members' bytes. kInPlace
  // does the same, and refuses a tar whose padding is suspect, where the others only warn.
  enum class Use : std::uint8_t { kContents, kHeaders, kInPlace };
  static constexpr std::size_t kHeaderBytes = 4096;

  // Null if the stream is no archive.
  static std::unique_ptr<ArchiveReader> open(std::unique_ptr<ByteStream> stream, std::string name,
                                             Use use = Use::kContents);

  // Nothing at the end, once the archive has proved to be whole.
  std::optional<Member> next();

  [[nodiscard]] Use use() const { return use_; }
  [[nodiscard]] bool is_zip() const;

  // Whether it is a compressed tar, or comes from a stream that cannot seek.
  [[nodiscard]] bool is_compressed() const;

  // These three refer to the present member.
  std::size_t read(std::span<std::uint8_t> to) override;
  [[nodiscard]] std::uint64_t size() const override { return member_size_; }
  Bytes contents();

 private:
  ArchiveReader(std::unique_ptr<ByteStream> stream, std::string name, Use use);
  bool start();
  std::size_t fill_buffer();
  void finish();
  void check_what_follows(std::uint64_t end);
  [[noreturn]] void fail(const char* reason = nullptr);

  std::string name_;
  Use use_;
  std::uint64_t packed_size_;
  std::unique_ptr<ByteStream> stream_;
  bool seekable_;
  Bytes buffer_;
  std::size_t buffered_ = 0;  // The bytes in `buffer_`, which end at `position_`.
  std::uint64_t position_ = 0;
  std::exception_ptr thrown_;  // By the stream, since nothing may unwind through libarchive.
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  std::string member_name_;
  std::uint64_t member_size_ = 0;
  std::uint64_t expanded_ = 0;
};

}  // namespace headrace
