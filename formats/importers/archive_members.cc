#include "formats/importers/archive_members.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/interrupt.h"
#include "formats/file/layout.h"

namespace headrace {
namespace {

constexpr int kMaxLinks = 40;

bool may_be_inner_tar(const ArchiveReader::Member& member) {
  return member.offset != 0 && member.name.ends_with(".tar") && !is_litter(member.name);
}

}  // namespace

ArchiveMembers ArchiveMembers::list(
    ArchiveReader& reader, const std::filesystem::path& path, const RangeOpener& open_inner,
    const std::function<bool(const ArchiveReader::Member&)>& accepts) {
  using Use = ArchiveReader::Use;
  const Use inner_use = reader.use() == Use::kInPlace ? Use::kInPlace : Use::kHeaders;
  ArchiveMembers members;
  while (const std::optional<ArchiveReader::Member> outer = reader.next()) {
    Interruptible::check();
    members.is_zip_ = reader.is_zip();
    if (!accepts(*outer)) break;
    std::unique_ptr<ArchiveReader> inner_reader;
    if (!members.is_zip_ && may_be_inner_tar(*outer)) {
      inner_reader = ArchiveReader::open(open_inner(outer->offset, outer->size), path / outer->name,
                                         inner_use);
    }
    members.add(*outer, inner_reader ? Nesting::kInnerTar : Nesting::kNone);
    if (!inner_reader) continue;

    const std::string folder = outer->name.substr(0, outer->name.rfind('.')) + '/';
    while (std::optional<ArchiveReader::Member> inner = inner_reader->next()) {
      inner->name = folder + inner->name;
      if (!inner->target.empty()) inner->target = folder + inner->target;
      if (inner->offset == 0 || inner_reader->is_zip()) {
        throw FormatError((path / inner->name).string() +
                          ": it is compressed within an archive. Unpack the outer one.");
      }
      inner->offset += outer->offset;
      if (!accepts(*inner)) return members;
      members.add(*inner, Nesting::kInInnerTar);
    }
  }
  return members;
}

void ArchiveMembers::add(const ArchiveReader::Member& member, Nesting nesting) {
  entries_.push_back({.size = member.size,
                      .offset = member.offset,
                      .name_start = names_.size(),
                      .target_size = static_cast<std::uint32_t>(member.target.size()),
                      .name_size = static_cast<std::uint16_t>(member.name.size()),
                      .nesting = nesting});
  names_ += member.name;
  names_ += member.target;
}

ArchiveMembers::Member ArchiveMembers::operator[](std::size_t number) const {
  const Entry& entry = entries_[number];
  const char* name = names_.data() + entry.name_start;
  return {.name = {name, entry.name_size},
          .target = {name + entry.name_size, entry.target_size},
          .size = entry.size,
          .offset = entry.offset,
          .nesting = entry.nesting};
}

void ArchiveMembers::append_to(Bytes& record) const {
  extend(record, bytes_of(std::uint64_t{is_zip_}));
  extend(record, bytes_of(std::uint64_t{entries_.size() * sizeof(Entry)}));
  extend(record, bytes_of_all(entries_));
  extend(record, bytes_of(std::uint64_t{names_.size()}));
  extend(record, bytes_of_text(names_));
}

ArchiveMembers ArchiveMembers::parse(ByteCursor& record) {
  ArchiveMembers members;
  members.is_zip_ = record.take<std::uint64_t>() != 0;
  ByteCursor entries(record.take(record.take<std::uint64_t>()));
  members.names_ = text_of(record.take(record.take<std::uint64_t>()));
  members.entries_.reserve(entries.rest().size() / sizeof(Entry));
  while (!entries.rest().empty()) {
    const Entry& entry = members.entries_.emplace_back(entries.take<Entry>());
    const std::uint64_t size = std::uint64_t{entry.name_size} + entry.target_size;
    if (!fits(entry.name_start, size, members.names_.size()))
      throw FormatError("a member's name lies outside the listing");
  }
  return members;
}

MemberTree::MemberTree(const std::filesystem::path& path,
                       std::shared_ptr<const ArchiveMembers> members, bool enter_wrappers)
    : ArchiveTree(path), members_(std::move(members)) {
  for (std::size_t number = 0; number < members_->size(); ++number) {
    if ((*members_)[number].nesting != ArchiveMembers::Nesting::kInnerTar)
      by_name_.push_back(number);
  }
  // Of two members with one name the later counts, as when it is unpacked.
  std::ranges::sort(by_name_, [&](std::size_t a, std::size_t b) {
    const int order = name_of(a).compare(name_of(b));
    return order != 0 ? order < 0 : a > b;
  });
  if (enter_wrappers) wrapper_ = wrapper_folder(*this);
}

std::vector<std::size_t> MemberTree::files_by_name() const {
  std::vector<std::size_t> numbers;
  for (const std::size_t number : by_name_) {
    const std::string_view name = name_of(number);
    const bool is_repeated = !numbers.empty() && name_of(numbers.back()) == name;
    if (!name.ends_with('/') && !is_repeated) numbers.push_back(number);
  }
  return numbers;
}

std::vector<std::string> MemberTree::all_files() const {
  std::vector<std::string> names;
  for (const std::size_t number : files_by_name()) names.emplace_back(name_of(number));
  return names;
}

Tree::Listing MemberTree::list(const std::string& folder) const {
  const std::string prefix = wrapper_ + folder;
  Listing listing;
  for (auto at = first_from(prefix); at != by_name_.end();) {
    if (!name_of(*at).starts_with(prefix)) break;
    const std::string_view rest = name_of(*at).substr(prefix.size());
    const std::string name(rest.substr(0, rest.find('/')));
    const bool is_folder = name.size() < rest.size();
    if (!name.empty() && !is_litter(name))
      (is_folder ? listing.folders : listing.files).push_back(name);
    // On to the first name that is neither this file nor within this folder.
    at = first_from(prefix + name + (is_folder ? static_cast<char>('/' + 1) : '\0'));
  }
  std::ranges::sort(listing.folders);
  return listing;
}

std::vector<std::size_t>::const_iterator MemberTree::first_from(std::string_view name) const {
  return std::ranges::partition_point(by_name_, [&](std::size_t i) { return name_of(i) < name; });
}

std::optional<std::size_t> MemberTree::find(const std::string& file) const {
  const std::string wrapped = wrapper_ + file;
  for (std::string_view name : {std::string_view(wrapped), std::string_view(file)}) {
    for (int links = 0; links < kMaxLinks; ++links) {
      const auto at = first_from(name);
      if (at == by_name_.end() || name_of(*at) != name) break;
      name = members()[*at].target;
      if (name.empty()) return *at;
    }
  }
  return std::nullopt;
}

std::size_t MemberTree::require(const std::string& file) const {
  if (const auto number = find(file)) return *number;
  throw BadSample(fmt::format("{}: the archive has no file {}", path().string(), file));
}

std::size_t MemberTree::require_value(const std::string& file) const {
  const std::size_t number = require(file);
  const std::uint64_t size = members()[number].size;
  if (size <= kMaxValueBytes) return number;
  throw BadSample(
      fmt::format("{}: it has {} bytes, and the limit is {}", shown(file), size, kMaxValueBytes));
}

}  // namespace headrace
