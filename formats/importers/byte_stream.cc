#include "formats/importers/byte_stream.h"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include "formats/remote/client.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::size_t kPiece = 1 << 16;

class BufferedRange : public ByteStream {
 public:
  BufferedRange(RangeReader read, std::uint64_t start, std::uint64_t size, std::size_t buffer_bytes)
      : read_(std::move(read)), start_(start), size_(size), buffer_bytes_(buffer_bytes) {}

  std::size_t read(std::span<std::uint8_t> to) override {
    to = to.first(std::min<std::uint64_t>(to.size(), size_ - at_));
    if (to.size() >= buffer_bytes_ / 4) {
      read_(start_ + at_, to);
    } else if (!to.empty()) {
      if (at_ < buffer_start_ || at_ + to.size() > buffer_start_ + buffer_.size()) refill();
      std::copy_n(&buffer_[at_ - buffer_start_], to.size(), to.data());
    }
    at_ += to.size();
    return to.size();
  }
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  bool seek(std::uint64_t offset) override {
    at_ = std::min(offset, size_);
    return true;
  }

 private:
  void refill() {
    buffer_start_ = at_;
    buffer_.resize(std::min<std::uint64_t>(buffer_bytes_, size_ - at_));
    read_(start_ + at_, buffer_);
  }

  RangeReader read_;
  std::uint64_t start_;
  std::uint64_t size_;
  std::size_t buffer_bytes_;
  std::uint64_t at_ = 0;
  Bytes buffer_;  // So that small reads do not each cost a system call.
  std::uint64_t buffer_start_ = 0;
};

class RemoteObject : public ByteStream {
 public:
  explicit RemoteObject(const std::filesystem::path& url) : reply_(remote::Client().request(url)) {}

  std::size_t read(std::span<std::uint8_t> to) override { return reply_.read(to); }
  [[nodiscard]] std::uint64_t size() const override { return reply_.object_size().value_or(0); }

 private:
  remote::Download reply_;
};

// Some bytes, and then those of `rest` if there is one.
class Prefixed : public ByteStream {
 public:
  Prefixed(Bytes bytes, std::unique_ptr<ByteStream> rest)
      : bytes_(std::move(bytes)), rest_(std::move(rest)) {}

  std::size_t read(std::span<std::uint8_t> to) override {
    const std::size_t count = std::min(to.size(), bytes_.size() - at_);
    std::copy_n(bytes_.data() + at_, count, to.data());
    at_ += count;
    if (!rest_ || count == to.size()) return count;
    return count + rest_->read(to.subspan(count));
  }
  [[nodiscard]] std::uint64_t size() const override {
    return rest_ ? rest_->size() : bytes_.size();
  }

 private:
  Bytes bytes_;
  std::unique_ptr<ByteStream> rest_;
  std::size_t at_ = 0;
};

class Gunzip : public ByteStream {
 public:
  Gunzip(std::unique_ptr<ByteStream> packed, std::string name)
      : packed_(std::move(packed)), name_(std::move(name)) {
    if (inflateInit2(&zlib_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() override { inflateEnd(&zlib_); }

  std::size_t read(std::span<std::uint8_t> to) override {
    std::size_t done = 0;
    while (done < to.size()) {
      if (zlib_.avail_in == 0) {
        zlib_.next_in = input_.data();
        zlib_.avail_in = packed_->read(input_);
      }
      // More members may follow the first, or zeros that pad the file.
      if (is_between_members_ && (zlib_.avail_in == 0 || *zlib_.next_in == 0)) break;
      zlib_.next_out = &to[done];
      zlib_.avail_out = std::min<std::size_t>(to.size() - done, 1 << 30);
      const int status = inflate(&zlib_, Z_NO_FLUSH);
      done = zlib_.next_out - to.data();
      is_between_members_ = status == Z_STREAM_END;
      if (is_between_members_) inflateReset(&zlib_);
      if (!is_between_members_ && status != Z_OK)
        throw FormatError(name_ + ": it is cut short or damaged. Download or copy it again.");
    }
    return done;
  }

 private:
  std::unique_ptr<ByteStream> packed_;
  std::string name_;
  Bytes input_ = Bytes(kPiece);
  z_stream zlib_{};
  bool is_between_members_ = false;
};

}  // namespace

Bytes ByteStream::read_up_to(std::uint64_t max_bytes) {
  Bytes bytes;
  std::size_t done = 0;
  while (done == bytes.size() && done < max_bytes) {
    const auto next_size = std::max<std::uint64_t>({2 * done, kPiece, size() + 1});
    bytes.resize(std::min(max_bytes, next_size));
    done += read(std::span(bytes).subspan(done));
  }
  bytes.resize(done);
  return bytes;
}

void ByteStream::skip(std::uint64_t count) {
  for (Bytes piece(std::min<std::uint64_t>(count, kPiece)); count > 0; count -= piece.size()) {
    piece.resize(std::min<std::uint64_t>(count, piece.size()));
    if (read(piece) < piece.size()) return;
  }
}

std::unique_ptr<ByteStream> open_stream(const std::filesystem::path& path) {
  if (remote::is_url(path)) return std::make_unique<RemoteObject>(path);
  const auto file = std::make_shared<File>(File::open(path));
  return open_range(file, 0, file->size());
}

std::string shown_name(const std::filesystem::path& path) { return remote::shown(path); }

std::unique_ptr<ByteStream> open_range(std::shared_ptr<const File> file, std::uint64_t offset,
                                       std::uint64_t size) {
  const auto read = [file = std::move(file)](std::uint64_t at, std::span<std::uint8_t> to) {
    file->read(at, to);
  };
  return open_range(read, offset, size);
}

std::unique_ptr<ByteStream> open_range(RangeReader read, std::uint64_t offset, std::uint64_t size,
                                       std::size_t buffer_bytes) {
  return std::make_unique<BufferedRange>(std::move(read), offset, size, buffer_bytes);
}

std::unique_ptr<ByteStream> open_bytes(Bytes bytes) {
  return std::make_unique<Prefixed>(std::move(bytes), nullptr);
}

std::unique_ptr<ByteStream> gunzipped(std::unique_ptr<ByteStream> stream, std::string name) {
  const Bytes magic = stream->read_up_to(3);
  if (!stream->seek(0)) stream = std::make_unique<Prefixed>(magic, std::move(stream));
  if (magic != Bytes{0x1f, 0x8b, 8}) return stream;
  return std::make_unique<Gunzip>(std::move(stream), std::move(name));
}

}  // namespace headrace
