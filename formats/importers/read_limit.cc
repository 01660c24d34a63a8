#include "formats/importers/read_limit.h"

#include <string>
#include <utility>

#include "formats/importers/kinds.h"

namespace headrace {
namespace {

class TreeWithShortTables final : public Tree {
 public:
  TreeWithShortTables(std::shared_ptr<Tree> tree, ReadLimit& limit)
      : Tree(tree->path()), tree_(std::move(tree)), limit_(limit) {}

  [[nodiscard]] Listing list(const std::string& folder) const override {
    return tree_->list(folder);
  }
  [[nodiscard]] bool has(const std::string& file) const override { return tree_->has(file); }
  void want(const std::string& file) override { tree_->want(file); }
  [[nodiscard]] bool needs_announcements() const override { return tree_->needs_announcements(); }
  Value value(const std::string& file) override { return tree_->value(file); }

  [[nodiscard]] std::unique_ptr<ByteStream> open(const std::string& file) const override {
    return tree_->open(file);
  }

  Bytes read(const std::string& file) override {
    if (!is_table_name(file) && extension_of(file) != ".txt") return tree_->read(file);
    Bytes start = tree_->open(file)->read_up_to(ReadLimit::kTableBytes);
    if (start.size() < ReadLimit::kTableBytes) return start;
    limit_.was_reached = true;
    start.resize(text_of(start).find_last_of("\r\n") + 1);
    return start;
  }

 private:
  std::shared_ptr<Tree> tree_;
  ReadLimit& limit_;
};

}  // namespace

std::shared_ptr<Tree> with_short_tables(std::shared_ptr<Tree> tree, ReadLimit* limit) {
  if (limit == nullptr) return tree;
  return std::make_shared<TreeWithShortTables>(std::move(tree), *limit);
}

}  // namespace headrace
