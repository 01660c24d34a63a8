#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <memory>
#include <sstream>

#include "headrace/import.h"
#include "tools/commands.h"
#include "tools/progress.h"

namespace headrace {
namespace {

struct WriteArguments {
  std::string source;
  std::string out;
  std::string encoding = "keep";
  std::string exif = "ignore";
  std::string on_error = "stop";
  std::string part;
  std::vector<std::string> types;
  ImportOptions options;
};

ImportOptions options_of(const WriteArguments& arguments) {
  ImportOptions options = arguments.options;
  WriterOptions& writer = options.writer;
  writer.images.encoding = image_encoding_named(arguments.encoding);
  writer.images.apply_exif = arguments.exif == "apply";
  writer.skip_bad_samples = arguments.on_error == "skip";
  std::istringstream part(arguments.part);
  if (char slash = 0; !arguments.part.empty() && (!(part >> writer.part >> slash >> writer.parts) ||
                                                  slash != '/' || !part.eof() || writer.parts < 1))
    throw ArgumentError(fmt::format("--part is '{}'; give I/N, such as 0/8", arguments.part));
  for (const std::string& type : arguments.types) {
    const std::size_t equals = type.rfind('=');
    if (equals == std::string::npos)
      throw ArgumentError(fmt::format("--type is '{}'; give NAME=TYPE, such as breed=class", type));
    options.types[type.substr(0, equals)] = type.substr(equals + 1);
  }
  return options;
}

void write(const WriteArguments& arguments) {
  ImportOptions options = options_of(arguments);
  ImportSummary summary;
  double seconds = 0;
  try {
    Progress progress;
    options.progress = progress.callback();
    summary = import_dataset(arguments.source, arguments.out, options);
    seconds = progress.seconds();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (options.writer.skip_bad_samples || !message.starts_with("sample ")) throw;
    throw Error(fmt::format("{}{} --on-error skip goes on without such samples.", message,
                            message.ends_with('.') ? "" : "."));
  }
  const std::string path = printable(summary.path.string());
  fmt::print("{}: {} samples ({}), {:.1f} MB in {:.1f} s\n", path, summary.samples,
             printable(summary.source),
             static_cast<double>(std::filesystem::file_size(summary.path)) / 1e6, seconds);
  if (summary.resumed > 0) fmt::print("  resumed after {} samples\n", summary.resumed);
  if (summary.rejected > 0)
    fmt::print("  rejected: {}, listed in {}.rejects.csv\n", summary.rejected, path);
  if (summary.oriented > 0) {
    fmt::print("  images with an EXIF orientation: {}, {}\n", summary.oriented,
               options.writer.images.apply_exif ? "turned upright"
                                                : "ignored as by Pillow; --exif apply turns them");
  }
  for (const std::string& note : summary.notes) fmt::print("  {}\n", printable(note));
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
                  "A folder or archive of images, a manifest, WebDataset shards, NumPy or FFCV "
                  "files, MNIST or CIFAR")
      ->required();
  command.add_option("OUT", arguments->out, "The file to make")->required();
  command.add_option("--split", options.split,
                     "Such as train or test, where the source has several (default: train)");
  command.add_option("--labels", options.labels,
                     "For CIFAR-100: fine (the default), coarse or both");
  command.add_option("--classes-from", options.classes_from,
                     "A dataset, or a text file of names, whose classes the labels follow");
  command.add_option("--root", options.root,
                     "The folder or archive in which a manifest's paths lie");
  command
      .add_option("--type", arguments->types,
                  "NAME=TYPE, where a column is not what it seems: image, mask, label, class, "
                  "integer, float, text, bytes, array, boxes, xywh, keypoints or skip")
      ->allow_extra_args(false);
  command.add_option("--decimal", options.decimal,
                     "point or comma, where a manifest leaves it open");
  command
      .add_option("--on-error", arguments->on_error,
                  "At a bad sample: stop (the default), or skip it and list it in OUT.rejects.csv")
      ->check(CLI::IsMember({"stop", "skip"}));
  command
      .add_option("--exif", arguments->exif,
                  "What to do with an EXIF orientation (default: ignore)")
      ->check(CLI::IsMember({"ignore", "apply"}));
  command.add_option(
      "--part", arguments->part,
      "I/N: convert only share I, from 0, of N. OUT is then a folder, unless it ends in .hr");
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
