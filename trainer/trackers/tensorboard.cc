// An event file is TFRecords of the protobuf message Event. The few fields that we write are
// encoded here, since linking a protobuf library beside LibTorch's own invites clashes.

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "headrace/trainer/tracker.h"
#include "trainer/config/settings.h"
#include "trainer/trackers/support.h"

namespace headrace::trainer {
namespace {

template <typename T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string integer(int field, std::uint64_t value) { return varint(field << 3) + varint(value); }
std::string float64(int field, double value) { return varint(field << 3 | 1) + raw(value); }
std::string float32(int field, float value) { return varint(field << 3 | 5) + raw(value); }
std::string nested(int field, const std::string& bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string with_masked_crc32c(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
  }
  return bytes + raw<std::uint32_t>(std::rotr(~crc, 15) + 0xa282ead8);
}

// One Summary.Value.
std::string tagged(const std::string& tag, const std::string& content) {
  return nested(1, nested(1, tag) + content);
}

class TensorBoardTracker : public Tracker {
 public:
  explicit TensorBoardTracker(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void start(const std::string& config, std::int64_t step, std::int64_t /*steps*/) override {
    // Readers take a folder's files in the order of their names.
    file_.open(folder_ / fmt::format("events.out.tfevents.{:.6f}.headrace", wall_time()));
    write(0, nested(kFileVersion, "brain.Event:2"));
    write(step + 1, nested(kSessionLog, integer(1, 1)));  // START: forget this step and later ones.

    std::string markdown = "    ";  // Indented, it is shown as it is.
    for (const char c : Setting::parse(config, "the config").yaml()) {
      markdown += c == '\n' ? "\n    " : std::string(1, c);
    }
    const std::string text_plugin = nested(9, nested(1, nested(1, "text")));
    const std::string string_tensor = nested(8, integer(1, 7) + nested(8, markdown));
    write(step, nested(kSummary, tagged("config", text_plugin + string_tensor)));
  }

  void scalars(std::int64_t step, const Scalars& values) override {
    std::string summary;
    for (const auto& [name, value] : values) {
      summary += tagged(name, float32(2, static_cast<float>(value)));
    }
    write(step, nested(kSummary, summary));
  }

  void histogram(std::int64_t step, const std::string& name, const Histogram& bins) override {
    std::string limits;
    std::string counts;
    for (std::size_t i = 0; i < bins.counts.size(); ++i) {
      limits +=
          raw(std::lerp(bins.min, bins.max,
                        static_cast<double>(i + 1) / static_cast<double>(bins.counts.size())));
      counts += raw(bins.counts[i]);
    }
    const double total = std::accumulate(bins.counts.begin(), bins.counts.end(), 0.0);
    const std::string proto = float64(1, bins.min) + float64(2, bins.max) + float64(3, total) +
                              float64(4, bins.sum) + float64(5, bins.sum_squares) +
                              nested(6, limits) + nested(7, counts);
    write(step, nested(kSummary, tagged(name, nested(5, proto))));
  }

 private:
  static constexpr int kFileVersion = 3;
  static constexpr int kSummary = 5;
  static constexpr int kSessionLog = 7;

  void write(std::int64_t step, const std::string& content) {
    const std::string event = float64(1, wall_time()) + integer(2, step) + content;
    file_.append(with_masked_crc32c(raw<std::uint64_t>(event.size())) + with_masked_crc32c(event));
  }

  std::filesystem::path folder_;
  Appender file_;
};

}  // namespace

std::shared_ptr<Tracker> tensorboard_tracker(std::filesystem::path folder) {
  return std::make_shared<TensorBoardTracker>(std::move(folder));
}

}  // namespace headrace::trainer
