#include "headrace/trainer/schedule.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

namespace headrace::trainer {

namespace {

// The factor after `done` of a piece's `length` steps. A staircase drops every `period` steps.
double factor_within(const Piece& piece, double from, std::int64_t done, std::int64_t length,
                     std::int64_t period) {
  const double progress = length > 0 ? static_cast<double>(done) / static_cast<double>(length) : 1;
  switch (piece.curve) {
    case Piece::Curve::kLinear:
      return std::lerp(from, piece.to, progress);
    case Piece::Curve::kCosine:
      return std::lerp(from, piece.to, (1 - std::cos(std::numbers::pi * progress)) / 2);
    case Piece::Curve::kStep: {
      const std::int64_t drops = done / period;
      return from * std::pow(piece.gamma, drops);
    }
    case Piece::Curve::kConstant:
      break;
  }
  return from;
}

}  // namespace

std::optional<Duration> Duration::parse(std::string_view text) {
  double amount = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), amount);
  if (error != std::errc() || !(amount >= 0 && amount < 1e12)) return std::nullopt;
  const std::string_view number(text.data(), end);
  std::string_view unit = text.substr(number.size());
  while (unit.starts_with(' ')) unit.remove_prefix(1);

  if (unit == "epoch" || unit == "epochs") return Duration{amount, Unit::kEpochs};
  if (unit == "%" && amount <= 100) return Duration{amount / 100, Unit::kFraction};
  // "1" is one step, while "1.0" and "1e-2" are parts of the run.
  const bool is_written_as_fraction = number.find_first_of(".-") != std::string_view::npos;
  if (unit.empty() && amount <= 1 && is_written_as_fraction) {
    return Duration{amount, Unit::kFraction};
  }
  if ((unit.empty() || unit == "step" || unit == "steps") && amount == std::floor(amount)) {
    return Duration{amount, Unit::kSteps};
  }
  return std::nullopt;
}

std::int64_t Duration::steps(std::int64_t epoch_steps, std::int64_t run_steps) const {
  if (amount == 0) return 0;
  std::int64_t scale = 1;
  if (unit == Unit::kEpochs) scale = epoch_steps;
  if (unit == Unit::kFraction) scale = run_steps;
  return std::llround(std::clamp(amount * static_cast<double>(scale), 1.0, 1e18));
}

double schedule_factor(const std::vector<Piece>& schedule, std::int64_t step,
                       std::int64_t epoch_steps, std::int64_t run_steps) {
  double factor = 1;
  std::int64_t start = 0;
  for (const Piece& piece : schedule) {
    std::int64_t length = std::max<std::int64_t>(run_steps - start, 0);
    if (piece.length) length = piece.length->steps(epoch_steps, run_steps);
    const std::int64_t done = std::min(step - start, length);
    const std::int64_t period =
        std::max<std::int64_t>(piece.every.steps(epoch_steps, run_steps), 1);
    factor = factor_within(piece, piece.from.value_or(factor), done, length, period);
    if (done < length) break;
    start += length;
  }
  return factor;
}

}  // namespace headrace::trainer
