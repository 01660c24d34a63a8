#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "headrace/import.h"
#include "tools/commands.h"
#include "tools/progress.h"

namespace headrace {
namespace {

struct WriteArguments {
  std::string source;
  std::string out;
  std::string encoding = "keep";
  ImportOptions options;
};

void write(const WriteArguments& arguments) {
  ImportOptions options = arguments.options;
  options.writer.images.encoding = image_encoding_named(arguments.encoding);
  auto progress = std::make_unique<Progress>();
  options.progress = [&](std::int64_t done, std::int64_t total) { progress->show(done, total); };
  const ImportSummary summary = import_dataset(arguments.source, arguments.out, options);
  const double seconds = progress->seconds();
  progress.reset();
  fmt::print("{}: {} samples ({}), {:.1f} MB in {:.1f} s\n", printable(arguments.out),
             summary.samples, printable(summary.source),
             static_cast<double>(std::filesystem::file_size(arguments.out)) / 1e6, seconds);
}

}  // namespace

void add_write(CLI::App& app) {
  const auto arguments = std::make_shared<WriteArguments>();
  ImportOptions& options = arguments->options;
  ImageStorage& images = options.writer.images;
  CLI::App& command = *app.add_subcommand("write", "Convert a dataset into a Headrace file");
  command.footer("Example: headrace write cifar-10-binary.tar.gz train.hr --split train");
  command
      .add_option("SOURCE", arguments->source,
                  "MNIST's IDX files, CIFAR's binary batches, or a folder of class folders")
      ->required();
  command.add_option("OUT", arguments->out, "The file to make")->required();
  command.add_option("--split", options.split,
                     "train or test, where the source has both (default: train)");
  command.add_option("--labels", options.labels,
                     "For CIFAR-100: fine (the default), coarse or both");
  command.add_flag("--force", options.writer.overwrite, "Replace OUT, once the new file is whole");
  command.add_option("--threads", options.writer.threads, "Default: every core");
  command
      .add_option("--compress", options.compress, "Compress this field with LZ4; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--encoding", arguments->encoding,
                     "How to store images: keep (the default), jpeg, png, raw or lz4");
  command.add_option("--max-side", images.max_side,
                     "Shrink images whose longer side is above this");
  command.add_option("--quality", images.quality, "Of the JPEGs that are encoded here, 1 to 100")
      ->capture_default_str();
  command.add_option("--raw-share", images.raw_share,
                     "The share of images to store as pixels, 0 to 1");
  command.add_flag_callback(
      "--no-index", [&images] { images.seek_index = false; }, "Leave out the JPEG seek index");
  command.callback([arguments] { write(*arguments); });
}

}  // namespace headrace
