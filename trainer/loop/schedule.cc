#include "headrace/trainer/schedule.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

namespace headrace::trainer {

std::optional<Duration> Duration::parse(std::string_view text) {
  double amount = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), amount);
  if (error != std::errc() || !(amount >= 0 && amount < 1e12)) return std::nullopt;
  const std::string_view number(text.data(), end);
  std::string_view unit = text.substr(number.size());
  while (unit.starts_with(' ')) unit.remove_prefix(1);

  if (unit == "epoch" || unit == "epochs") return Duration{amount, Unit::kEpochs};
  if (unit == "%" && amount <= 100) return Duration{amount / 100, Unit::kFraction};
  if (unit.empty() && amount <= 1 && number.find_first_of(".-") != std::string_view::npos) {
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
  if (unit != Unit::kSteps) scale = unit == Unit::kEpochs ? epoch_steps : run_steps;
  return std::llround(std::clamp(amount * static_cast<double>(scale), 1.0, 1e18));
}

double schedule_factor(const std::vector<Piece>& schedule, std::int64_t step,
                       std::int64_t epoch_steps, std::int64_t run_steps) {
  double factor = 1;
  std::int64_t start = 0;
  for (const Piece& piece : schedule) {
    const std::int64_t length = piece.length ? piece.length->steps(epoch_steps, run_steps)
                                             : std::max<std::int64_t>(run_steps - start, 0);
    const std::int64_t done = std::min(step - start, length);
    const double share = length > 0 ? static_cast<double>(done) / static_cast<double>(length) : 1;
    factor = piece.from.value_or(factor);
    if (piece.curve == Piece::Curve::kLinear) {
      factor = std::lerp(factor, piece.to, share);
    } else if (piece.curve == Piece::Curve::kCosine) {
      factor = std::lerp(factor, piece.to, (1 - std::cos(std::numbers::pi * share)) / 2);
    } else if (piece.curve == Piece::Curve::kStep) {
      const std::int64_t drops =
          done / std::max<std::int64_t>(piece.every.steps(epoch_steps, run_steps), 1);
      factor *= std::pow(piece.gamma, drops);
    }
    if (done < length) break;
    start += length;
  }
  return factor;
}

}  // namespace headrace::trainer
