#include "formats/in_place/image_index.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <span>
#include <thread>
#include <utility>

#include "formats/file/layout.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::uint32_t kImageIndexVersion = 1;

// A smaller image is quick to inspect, and its entry would be more than 4% of it.
constexpr std::size_t kMinIndexedBytes = 2560;

// An entry's slot is among this many, from the one that its checksum selects. The table is at most
// half full.
constexpr std::uint64_t kSlotWindow = 32;

// A process that holds the lock for longer may have been suspended.
constexpr std::chrono::seconds kMaxIndexLockWait{1};

struct IndexHeader {
  std::array<char, 12> magic = {'H', 'R', 'C', '-', 'I', 'M', 'A', 'G', 'E', 'S', '\r', '\n'};
  std::uint32_t version = kImageIndexVersion;

  bool operator==(const IndexHeader&) const = default;
};

struct IndexSlot {
  static constexpr int kSizeBits = 24;

  std::uint64_t image_checksum = 0;
  std::uint64_t place = 0;  // The entry's offset, and in the low bits its size. 0 in a free slot.

  [[nodiscard]] std::uint64_t offset() const { return place >> kSizeBits; }
  [[nodiscard]] std::uint64_t size() const { return place % (std::uint64_t{1} << kSizeBits); }
};

// The seek index follows it.
struct IndexEntryHeader {
  std::uint64_t check = 0;  // Of the rest of the entry.
  std::uint32_t height = 0;
  std::uint32_t width = 0;
  ImageFormat format = ImageFormat::kRaw;
  std::uint8_t is_deep = 0;
  std::array<std::uint8_t, 6> reserved = {};
};

using SlotWindow = std::array<IndexSlot, kSlotWindow>;

std::uint64_t slot_offset(std::uint64_t slot) {
  return sizeof(IndexHeader) + slot * sizeof(IndexSlot);
}

// The table goes on past its last slot, so that no window wraps around.
std::uint64_t table_end(std::uint64_t slots) { return slot_offset(slots + kSlotWindow); }

template <typename T>
T read_record(const File& file, std::uint64_t offset) {
  T record;
  file.read(offset, {reinterpret_cast<std::uint8_t*>(&record), sizeof record});
  return record;
}

// The version is in the seed, so an entry of any other version fails its check.
std::uint64_t check_of_entry(ByteSpan entry, std::uint64_t image_checksum) {
  return checksum(entry.subspan(sizeof IndexEntryHeader::check),
                  image_checksum + kImageIndexVersion);
}

Bytes encode_entry(const ImageIndex::Entry& entry, std::uint64_t image_checksum) {
  const IndexEntryHeader header{.height = static_cast<std::uint32_t>(entry.info.height),
                                .width = static_cast<std::uint32_t>(entry.info.width),
                                .format = entry.info.format,
                                .is_deep = static_cast<std::uint8_t>(entry.info.is_deep)};
  Bytes bytes;
  extend(bytes, bytes_of(header));
  extend(bytes, entry.seek_index);
  std::ranges::copy(bytes_of(check_of_entry(bytes, image_checksum)), bytes.begin());
  return bytes;
}

std::optional<ImageIndex::Entry> decode_entry(Bytes bytes, std::uint64_t image_checksum) {
  if (bytes.size() < sizeof(IndexEntryHeader)) return std::nullopt;
  const auto header = load<IndexEntryHeader>(bytes.data());
  const std::uint64_t pixels = std::uint64_t{header.height} * header.width;
  const bool is_sound = header.check == check_of_entry(bytes, image_checksum) && pixels > 0 &&
                        pixels <= kMaxPixels && header.format != ImageFormat::kRaw &&
                        header.format <= ImageFormat::kOther;
  if (!is_sound) return std::nullopt;
  bytes.erase(bytes.begin(), bytes.begin() + sizeof header);
  return ImageIndex::Entry{{header.format, static_cast<int>(header.height),
                            static_cast<int>(header.width), header.is_deep != 0},
                           std::move(bytes)};
}

// The image's own slot, or else a free one. A table that has filled up with the entries of images
// that have since been replaced has neither, and then any slot will do.
std::uint64_t choose_slot(const File& file, std::uint64_t slots, std::uint64_t image_checksum) {
  const std::uint64_t first = image_checksum % slots;
  const auto window = read_record<SlotWindow>(file, slot_offset(first));
  for (std::uint64_t i = 0; i < kSlotWindow; ++i) {
    if (window[i].image_checksum == image_checksum || window[i].place == 0) return first + i;
  }
  return first + file.size() / sizeof(std::uint64_t) % kSlotWindow;
}

// Closing the file would not unlock it, since a child that was forked meanwhile shares the lock.
struct IndexUnlock {
  const File& file;
  ~IndexUnlock() { flock(file.descriptor(), LOCK_UN); }
};

}  // namespace

ImageIndex::ImageIndex(std::shared_ptr<const IndexFolder> folder, std::string_view key,
                       std::int64_t images)
    : folder_(std::move(folder)),
      slots_(std::bit_ceil<std::uint64_t>(2 * images)),
      path_(folder_->path_of(fmt::format("images {} {} {}", kImageIndexVersion, slots_, key))) {
  if (folder_->limit() == 0) return;
  try {
    IndexFolder::mark_as_used(file_.get([&] { return File::open(path_); }));
  } catch (const FileError&) {
    return;  // The first entry makes the file.
  }
}

std::optional<ImageIndex::Entry> ImageIndex::find(const File& file, std::uint64_t slots,
                                                  std::uint64_t image_checksum) try {
  const auto window = read_record<SlotWindow>(file, slot_offset(image_checksum % slots));
  const auto slot = std::ranges::find(window, image_checksum, &IndexSlot::image_checksum);
  if (slot == window.end()) return std::nullopt;
  Bytes bytes(slot->size());
  file.read(slot->offset(), bytes);
  return decode_entry(std::move(bytes), image_checksum);
} catch (const Error&) {
  return std::nullopt;
}

ImageInfo ImageIndex::inspect(ByteSpan image, Bytes* seek_index, ImageDecoder& decoder) const {
  const bool is_indexed = image.size() >= kMinIndexedBytes;
  const std::uint64_t image_checksum = is_indexed ? checksum(image) : 0;
  std::optional<Entry> entry;
  if (const File* file = file_.if_made(); file != nullptr && is_indexed)
    entry = find(*file, slots_, image_checksum);
  if (!entry) {
    const auto start = std::chrono::steady_clock::now();
    entry.emplace();
    entry->info = decoder.inspect(image, &entry->seek_index);
    if (is_indexed && !store(image_checksum, *entry)) ++lost_entries_;
    const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - start;
    indexing_nanoseconds_ += time.count();
  }
  if (seek_index != nullptr) *seek_index = std::move(entry->seek_index);
  return entry->info;
}

// The file is opened anew, since a lock belongs to an opening, and users may delete the cache at
// any time.
bool ImageIndex::store(std::uint64_t image_checksum, const Entry& entry) const try {
  const Bytes bytes = encode_entry(entry, image_checksum);
  if (bytes.size() >> IndexSlot::kSizeBits != 0 || !folder_->make_room(bytes.size(), path_))
    return false;
  File file = File::edit(path_, /*create=*/true).value();
  if (!lock(file)) return false;
  const IndexUnlock unlock{file};
  if (!start_table(file)) return false;
  read_from_now_on(file);
  if (find(file, slots_, image_checksum)) return true;  // Another has just made it.

  const std::uint64_t slot = choose_slot(file, slots_, image_checksum);
  const std::uint64_t offset = file.size();
  if (offset + bytes.size() > folder_->limit()) return false;  // Another took the room.
  file.write(offset, bytes);
  file.write(slot_offset(slot),
             bytes_of(IndexSlot{image_checksum, offset << IndexSlot::kSizeBits | bytes.size()}));
  return true;
} catch (const Error&) {
  return false;
}

// Where the file system has no locks, the checksums still keep the entries right.
bool ImageIndex::lock(const File& file) const {
  const auto deadline = std::chrono::steady_clock::now() + kMaxIndexLockWait;
  while (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (is_lock_stuck_ || std::chrono::steady_clock::now() > deadline) {
      is_lock_stuck_ = true;
      return false;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  is_lock_stuck_ = false;
  return true;
}

// Gives a new or damaged file an empty table. Requires the lock.
bool ImageIndex::start_table(File& file) const {
  const std::uint64_t end = table_end(slots_);
  if (file.size() >= end && read_record<IndexHeader>(file, 0) == IndexHeader()) return true;
  if (!folder_->make_room(end, path_)) return false;
  file.truncate(0);
  file.truncate(end);
  file.write(0, bytes_of(IndexHeader()));
  return true;
}

// Other threads may be reading a file that has been deleted. Their descriptor changes in one step.
void ImageIndex::read_from_now_on(const File& file) const {
  const File& current = file_.get([&] { return File::open(path_); });
  if (!current.is_replaced_at(file.path())) return;
  dup2(File::open(path_).descriptor(), current.descriptor());
  fcntl(current.descriptor(), F_SETFD, FD_CLOEXEC);
}

}  // namespace headrace
