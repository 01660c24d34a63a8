// The files of an archive, in any order. A plain tar is read in place. A zip or a compressed tar
// can only be read from front to back, so a member that has been announced by want() and goes by
// before its turn is set aside in a spool file.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "formats/file/layout.h"
#include "formats/importers/archive_members.h"
#include "formats/importers/archive_reader.h"
#include "formats/importers/read_limit.h"
#include "formats/importers/tree.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

bool has_read_enough(std::size_t members, std::uint64_t unpacked_bytes) {
  if (members >= ReadLimit::kMaxArchiveMembers) return true;
  return members >= ReadLimit::kArchiveMembers && unpacked_bytes >= ReadLimit::kUnpackedBytes;
}

ArchiveMembers list_within_limit(ArchiveReader& reader, const fs::path& path, ReadLimit* limit) {
  std::size_t members = 0;
  std::uint64_t unpacked_bytes = 0;  // Only a compressed tar is unpacked to list it.
  const auto accepts = [&](const ArchiveReader::Member& member) {
    if (limit != nullptr && has_read_enough(members++, unpacked_bytes)) {
      limit->was_reached = true;
      return false;
    }
    if (reader.is_compressed()) unpacked_bytes += member.size;
    return true;
  };
  const auto open_inner = [&](std::uint64_t offset, std::uint64_t size) {
    return open_range(std::make_shared<const File>(File::open(path)), offset, size);
  };
  return ArchiveMembers::list(reader, path, open_inner, accepts);
}

class IndexedArchive final : public MemberTree {
 public:
  IndexedArchive(const fs::path& path, ArchiveMembers listed, fs::path spool_folder,
                 bool enter_wrappers)
      : MemberTree(path, std::make_shared<const ArchiveMembers>(std::move(listed)), enter_wrappers),
        states_(members().size()),
        spool_folder_(std::move(spool_folder)) {
    std::size_t ordinal = 0;
    for (std::size_t number = 0; number < states_.size(); ++number) {
      if (members()[number].nesting != ArchiveMembers::Nesting::kInInnerTar)
        states_[number].ordinal = ordinal++;
    }
  }

  void close_files() override {
    reader_.reset();
    file_.reset();
    spool_.reset();
    for (State& state : states_) state.spooled_at.reset();
  }

  void want(const std::string& file) override {
    if (const auto number = find(file)) ++states_[*number].wanted;
  }

  Value value(const std::string& file) override { return read(file); }

  Bytes read(const std::string& file) override {
    const std::size_t number = require_value(file);
    State& state = states_[number];
    state.wanted = std::max(state.wanted - 1, 0);
    if (!lies_plainly(number) && !state.spooled_at) return read_in_order(number);
    Bytes bytes(members()[number].size);
    if (lies_plainly(number)) {
      archive_file()->read(members()[number].offset, bytes);
    } else {
      spool_->read(*state.spooled_at, bytes);
    }
    return bytes;
  }

  [[nodiscard]] std::unique_ptr<ByteStream> open(const std::string& file) const override {
    const std::size_t number = require(file);
    const ArchiveMembers::Member member = members()[number];
    if (lies_plainly(number)) return open_range(archive_file(), member.offset, member.size);
    auto reader = reopen();
    for (std::size_t passed = 0; passed <= states_[number].ordinal; ++passed) reader->next();
    return reader;
  }

 private:
  struct State {
    std::size_t ordinal = 0;  // The member's place in the archive.
    int wanted = 0;           // The reads that have been announced and not yet made.
    std::optional<std::uint64_t> spooled_at;
  };

  // A zip's members always go through libarchive, which compares their checksums.
  [[nodiscard]] bool lies_plainly(std::size_t number) const {
    return !members().is_zip() && members()[number].offset != 0;
  }

  [[nodiscard]] const std::shared_ptr<const File>& archive_file() const {
    if (!file_) file_ = std::make_shared<File>(File::open(path()));
    return file_;
  }

  [[nodiscard]] std::unique_ptr<ArchiveReader> reopen() const {
    auto reader =
        ArchiveReader::open(open_range(archive_file(), 0, archive_file()->size()), path());
    if (!reader) throw FileError(path().string() + ": the file changed while in use", ESTALE);
    return reader;
  }

  Bytes read_in_order(std::size_t wanted) {
    if (!reader_ || next_ > wanted) {
      reader_ = reopen();
      next_ = 0;
      passed_ = 0;
    }
    for (;;) {
      const std::size_t number = next_++;
      State& state = states_[number];
      const bool keeps = state.wanted > 0 && !lies_plainly(number) && !state.spooled_at &&
                         members()[number].size <= kMaxValueBytes;
      if (!keeps && number < wanted) continue;
      for (; passed_ <= state.ordinal; ++passed_) reader_->next();
      Bytes bytes = reader_->contents();
      if (keeps) state.spooled_at = set_aside(bytes);
      if (number == wanted) return bytes;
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
  std::vector<State> states_;                 // For each member.

  std::unique_ptr<ArchiveReader> reader_;
  std::size_t next_ = 0;    // The first member that `reader_` has not been asked for.
  std::size_t passed_ = 0;  // The number of headers that `reader_` has read.
  fs::path spool_folder_;
  std::optional<File> spool_;
};

}  // namespace

std::shared_ptr<ArchiveTree> archive_tree(const fs::path& file, const fs::path& spool_folder,
                                          bool enter_wrappers, ReadLimit* limit) {
  const auto reader = ArchiveReader::open(open_stream(file), file);
  if (!reader) return nullptr;
  return std::make_shared<IndexedArchive>(file, list_within_limit(*reader, file, limit),
                                          spool_folder, enter_wrappers);
}

}  // namespace headrace
