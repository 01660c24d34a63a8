#include "tools/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace headrace::report {
namespace {

constexpr double kLeft = 58;
constexpr double kRight = 400;
constexpr double kTop = 10;
constexpr double kBottom = 200;
constexpr std::size_t kMaxPoints = 700;

struct Axis {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  bool logarithmic = false;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  [[nodiscard]] double place(double value, double from, double to) const {
    if (low == high) return (from + to) / 2;
    return std::lerp(
        from, to,
        logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low));
  }

  // A few round values.
  [[nodiscard]] std::vector<double> ticks(double finest) const {
    if (!(high - low > 1e-9 * std::abs(high)) || std::isinf(high - low)) return {low};
    const double from = logarithmic ? std::log10(low) : low;
    const double to = logarithmic ? std::log10(high) : high;
    const double rough = std::max((to - from) / 6, logarithmic ? 1 : finest);
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    double gap = 10 * unit;
    for (const int multiple : {5, 2, 1}) gap = multiple * unit >= rough ? multiple * unit : gap;
    std::vector<double> values;
    for (int i = 0; i < 8; ++i) {
      const double value = (std::ceil(from / gap) + i) * gap;
      if (value <= to) values.push_back(logarithmic ? std::pow(10, value) : value);
    }
    return values;
  }
};

// A long series is drawn as the means of equal runs of points.
std::vector<std::pair<double, double>> thinned(const Series& series) {
  const std::size_t run = series.size() / kMaxPoints + 1;
  std::vector<std::pair<double, double>> points;
  std::size_t seen = 0;
  for (const auto& [step, value] : series) {
    if (seen % run == 0) points.emplace_back(0, 0);
    const auto count = static_cast<double>(seen++ % run + 1);
    points.back().first = static_cast<double>(step);
    points.back().second += (value - points.back().second) / count;
  }
  return points;
}

}  // namespace

std::string_view series_color(std::size_t index) {
  constexpr std::array kColors = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                  "#e69f00", "#56b4e9", "#8c564b", "#777777"};
  return kColors.at(index % kColors.size());
}

std::string line_chart(const std::vector<Series>& lines) {
  Axis x{.low = 0};
  Axis y;
  for (const Series& series : lines) {
    for (const auto& [step, value] : thinned(series)) {
      x.include(step);
      y.include(value);
    }
  }
  y.logarithmic = y.low > 0 && y.high / y.low > 100;

  std::string svg = "<svg viewBox='0 0 420 236' role='img'>";
  for (const double tick : y.ticks(0)) {
    svg += fmt::format(
        "<path d='M{} {:.1f}H{}' class='grid'/><text x='{}' y='{:.1f}' "
        "text-anchor='end'>{:.6g}</text>",
        kLeft, y.place(tick, kBottom, kTop), kRight, kLeft - 6, y.place(tick, kBottom, kTop) + 4,
        tick);
  }
  for (const double tick : x.ticks(1)) {
    svg += fmt::format("<text x='{:.1f}' y='{}' text-anchor='middle'>{:.0f}</text>",
                       x.place(tick, kLeft, kRight), kBottom + 17, tick);
  }
  svg += fmt::format("<text x='{}' y='{}' text-anchor='middle'>step</text>", (kLeft + kRight) / 2,
                     kBottom + 32);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    std::string points;
    for (const auto& [step, value] : thinned(lines[i])) {
      const double across = x.place(step, kLeft, kRight);
      const double down = y.place(value, kBottom, kTop);
      points += fmt::format("{:.1f},{:.1f} ", across, down);
      if (lines[i].size() > 20) continue;
      svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='2.5' fill='{}'/>", across, down,
                         series_color(i));
    }
    svg += fmt::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='1.5'/>", points,
                       series_color(i));
  }
  return svg + "</svg>";
}

}  // namespace headrace::report
