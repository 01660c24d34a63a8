// The files of an archive, in any order. A plain tar is read in place. A zip or a compressed tar
// can only be read from front to back, so a member that has been announced by want() and goes by
// before its turn is set aside in a spool file.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <optional>

#include "formats/file/layout.h"
#include "formats/importers/archive_reader.h"
#include "formats/importers/read_limit.h"
#include "formats/importers/tree.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;

class IndexedArchive : public ArchiveTree {
 public:
  IndexedArchive(const fs::path& path, ArchiveReader& reader, fs::path spool_folder,
                 bool enter_wrappers, ReadLimit* limit)
      : ArchiveTree(path), spool_folder_(std::move(spool_folder)) {
    index(reader, "", 0, limit);
    for (std::size_t i = 0; i < members_.size(); ++i) by_name_.push_back(i);
    // Of two members with one name the later counts, as when it is unpacked.
    std::ranges::sort(by_name_, [&](std::size_t a, std::size_t b) {
      const int order = members_[a].name.compare(members_[b].name);
      return order != 0 ? order < 0 : a > b;
    });
    if (enter_wrappers) wrapper_ = wrapper_folder(*this);
  }

  [[nodiscard]] std::vector<std::string> all_files() const override {
    std::vector<std::string> names;
    for (const std::size_t number : by_name_) {
      const std::string& name = members_[number].name;
      if (!name.ends_with('/') && (names.empty() || names.back() != name)) names.push_back(name);
    }
    return names;
  }

  void close_files() override {
    reader_.reset();
    file_.reset();
    spool_.reset();
    for (Member& member : members_) member.spooled_at.reset();
  }

  [[nodiscard]] Listing list(const std::string& folder) const override {
    const std::string prefix = wrapper_ + folder;
    Listing listing;
    for (auto at = first_from(prefix); at != by_name_.end();) {
      if (!members_[*at].name.starts_with(prefix)) break;
      const std::string rest = members_[*at].name.substr(prefix.size());
      const std::string name = rest.substr(0, rest.find('/'));
      const bool is_folder = name.size() < rest.size();
      if (!name.empty() && !is_litter(name))
        (is_folder ? listing.folders : listing.files).push_back(name);
      // On to the first name that is neither this file nor within this folder.
      at = first_from(prefix + name + (is_folder ? static_cast<char>('/' + 1) : '\0'));
    }
    std::ranges::sort(listing.folders);
    return listing;
  }

  [[nodiscard]] bool has(const std::string& file) const override { return find(file).has_value(); }

  void want(const std::string& file) override {
    if (const auto number = find(file)) ++members_[*number].wanted;
  }

  Value value(const std::string& file) override { return read(file); }

  Bytes read(const std::string& file) override {
    const std::size_t number = require(file);
    Member& member = members_[number];
    if (member.size > kMaxValueBytes) {
      throw BadSample(fmt::format("{}: it has {} bytes, and the limit is {}", shown(file),
                                  member.size, kMaxValueBytes));
    }
    member.wanted = std::max(member.wanted - 1, 0);
    if (member.offset == 0 && !member.spooled_at) return read_in_order(number);
    Bytes bytes(member.size);
    if (member.offset != 0) {
      archive_file()->read(member.offset, bytes);
    } else {
      spool_->read(*member.spooled_at, bytes);
    }
    return bytes;
  }

  [[nodiscard]] std::unique_ptr<ByteStream> open(const std::string& file) const override {
    const Member& member = members_[require(file)];
    if (member.offset != 0) return open_range(archive_file(), member.offset, member.size);
    auto reader = reopen();
    for (std::size_t passed = 0; passed <= member.ordinal; ++passed) reader->next();
    return reader;
  }

 private:
  struct Member : ArchiveReader::Member {
    std::size_t ordinal = 0;  // Its place in its archive.
    int wanted = 0;           // The reads that have been announced and not yet made.
    std::optional<std::uint64_t> spooled_at;
  };

  [[nodiscard]] bool has_read_enough(std::uint64_t unpacked_bytes) const {
    if (members_.size() >= ReadLimit::kMaxArchiveMembers) return true;
    return members_.size() >= ReadLimit::kArchiveMembers &&
           unpacked_bytes >= ReadLimit::kUnpackedBytes;
  }

  // A plain tar in a plain tar counts as a folder. ImageNet comes that way.
  void index(ArchiveReader& reader, const std::string& folder, std::uint64_t start,
             ReadLimit* limit) {
    std::uint64_t unpacked_bytes = 0;  // Only a compressed tar is unpacked to list it.
    for (std::size_t ordinal = 0; auto member = reader.next(); ++ordinal) {
      if (limit != nullptr && has_read_enough(unpacked_bytes)) {
        limit->was_reached = true;
        return;
      }
      if (member->offset == 0 && !reader.is_zip()) unpacked_bytes += member->size;
      member->name = folder + member->name;
      if (!member->target.empty()) member->target = folder + member->target;
      if (start != 0 && member->offset == 0) {
        throw FormatError(shown(member->name) +
                          ": it is compressed within an archive. Unpack the outer one.");
      }
      member->offset += start;
      if (start == 0 && member->offset != 0 && member->name.ends_with(".tar") &&
          !is_litter(member->name)) {
        if (const auto inner = ArchiveReader::open(
                open_range(archive_file(), member->offset, member->size), shown(member->name))) {
          index(*inner, member->name.substr(0, member->name.size() - 4) + '/', member->offset,
                limit);
          continue;
        }
      }
      members_.push_back({std::move(*member), ordinal});
    }
  }

  [[nodiscard]] const std::shared_ptr<const File>& archive_file() const {
    if (!file_) file_ = std::make_shared<File>(File::open(path()));
    return file_;
  }

  [[nodiscard]] std::vector<std::size_t>::const_iterator first_from(const std::string& name) const {
    return std::ranges::partition_point(by_name_,
                                        [&](std::size_t i) { return members_[i].name < name; });
  }

  [[nodiscard]] std::optional<std::size_t> find(const std::string& file) const {
    for (std::string name : {wrapper_ + file, file}) {
      for (int links = 0; links < kMaxLinks; ++links) {
        const auto at = first_from(name);
        if (at == by_name_.end() || members_[*at].name != name) break;
        if (members_[*at].target.empty()) return *at;
        name = members_[*at].target;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::size_t require(const std::string& file) const {
    if (const auto number = find(file)) return *number;
    throw BadSample(fmt::format("{}: the archive has no file {}", path().string(), file));
  }

  [[nodiscard]] std::unique_ptr<ArchiveReader> reopen() const {
    auto reader =
        ArchiveReader::open(open_range(archive_file(), 0, archive_file()->size()), path());
    if (!reader) throw FileError(path().string() + ": the file changed while in use", ESTALE);
    return reader;
  }

  Bytes read_in_order(std::size_t number) {
    if (!reader_ || next_ > number) {
      reader_ = reopen();
      next_ = 0;
      passed_ = 0;
    }
    for (;;) {
      Member& member = members_[next_++];
      const bool keeps = member.wanted > 0 && member.offset == 0 && !member.spooled_at &&
                         member.size <= kMaxValueBytes;
      if (!keeps && next_ <= number) continue;
      for (; passed_ <= member.ordinal; ++passed_) reader_->next();
      Bytes bytes = reader_->contents();
      if (keeps) member.spooled_at = set_aside(bytes);
      if (next_ > number) return bytes;
    }
  }

  std::uint64_t set_aside(ByteSpan bytes) {
    if (!spool_) {
      // The output's folder may not have been made yet.
      while (!fs::exists(spool_folder_) && spool_folder_.has_relative_path())
        spool_folder_ = spool_folder_.parent_path();
      std::string name = spool_folder_ / ".headrace-XXXXXX";
      const int descriptor = mkstemp(name.data());
      if (descriptor < 0) throw_file_error(name, "create", errno);
      close(descriptor);
      spool_.emplace(File::create(name));
      unlink(name.c_str());
    }
    const std::uint64_t offset = spool_->size();
    spool_->write(offset, bytes);
    return offset;
  }

  mutable std::shared_ptr<const File> file_;  // Null until it is needed.
  std::vector<Member> members_;
  std::vector<std::size_t> by_name_;
  std::string wrapper_;

  std::unique_ptr<ArchiveReader> reader_;
  std::size_t next_ = 0;    // The first of `members_` that `reader_` has not been asked for.
  std::size_t passed_ = 0;  // The number of headers that `reader_` has read.
  fs::path spool_folder_;
  std::optional<File> spool_;
};

}  // namespace

std::shared_ptr<ArchiveTree> archive_tree(const fs::path& file, const fs::path& spool_folder,
                                          bool enter_wrappers, ReadLimit* limit) {
  const auto reader = ArchiveReader::open(open_stream(file), file);
  if (!reader) return nullptr;
  return std::make_shared<IndexedArchive>(file, *reader, spool_folder, enter_wrappers, limit);
}

}  // namespace headrace
