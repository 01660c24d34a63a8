#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file/byte_cursor.h"
#include "formats/importers/archive_reader.h"
#include "formats/importers/tree.h"

namespace headrace {

// The members of an archive in their stored order. A dataset has millions, so they are packed.
class ArchiveMembers {
 public:
  // A plain tar in a plain tar is followed by its own members. ImageNet comes that way.
  enum class Nesting : std::uint16_t { kNone, kInnerTar, kInInnerTar };

  // As in ArchiveReader::Member.
  struct Member {
    std::string_view name;
    std::string_view target;
    std::uint64_t size = 0;
    std::uint64_t offset = 0;
    Nesting nesting = Nesting::kNone;
  };

  // Opens a range of the archive, for an inner tar.
  using RangeOpener =
      std::function<std::unique_ptr<ByteStream>(std::uint64_t offset, std::uint64_t size)>;

  // Reads the headers of the archive at `path`, for as long as `accepts` each member.
  static ArchiveMembers list(ArchiveReader& reader, const std::filesystem::path& path,
                             const RangeOpener& open_inner,
                             const std::function<bool(const ArchiveReader::Member&)>& accepts);

  // The form in which the side index keeps them. parse() throws FormatError.
  void append_to(Bytes& record) const;
  static ArchiveMembers parse(ByteCursor& record);

  [[nodiscard]] bool is_zip() const { return is_zip_; }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

  // Its names last as long as this object.
  [[nodiscard]] Member operator[](std::size_t number) const;

 private:
  struct Entry {
    std::uint64_t size = 0;
    std::uint64_t offset = 0;
    std::uint64_t name_start = 0;  // In `names_`. The target follows the name.
    std::uint32_t target_size = 0;
    std::uint16_t name_size = 0;
    Nesting nesting = Nesting::kNone;
  };

  void add(const ArchiveReader::Member& member, Nesting nesting);

  bool is_zip_ = false;
  std::vector<Entry> entries_;
  std::string names_;
};

// The members of an archive as folders and files. An inner tar counts as a folder.
class MemberTree : public ArchiveTree {
 public:
  MemberTree(const std::filesystem::path& path, std::shared_ptr<const ArchiveMembers> members,
             bool enter_wrappers);

  [[nodiscard]] std::vector<std::string> all_files() const final;
  [[nodiscard]] Listing list(const std::string& folder) const final;
  [[nodiscard]] bool has(const std::string& file) const final { return find(file).has_value(); }

  // The number of the member that has the file's bytes, after any links.
  [[nodiscard]] std::optional<std::size_t> find(const std::string& file) const;

  // The numbers of the files, in the order of all_files().
  [[nodiscard]] std::vector<std::size_t> files_by_name() const;

 protected:
  [[nodiscard]] const ArchiveMembers& members() const { return *members_; }

  // As find(), but it throws BadSample for a file that is missing, or that is to be read whole and
  // is too large for a value.
  [[nodiscard]] std::size_t require(const std::string& file) const;
  [[nodiscard]] std::size_t require_value(const std::string& file) const;

 private:
  [[nodiscard]] std::string_view name_of(std::size_t number) const {
    return members()[number].name;
  }
  [[nodiscard]] std::vector<std::size_t>::const_iterator first_from(std::string_view name) const;

  std::shared_ptr<const ArchiveMembers> members_;
  std::vector<std::size_t> by_name_;
  std::string wrapper_;
};

}  // namespace headrace
