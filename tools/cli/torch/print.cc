#include "tools/cli/torch/print.h"

#include <iomanip>
#include <iostream>
#include <sstream>

namespace headrace {

void print_table(const Table& rows) {
  const auto letters = [](const std::string& text) {  // Not UTF-8's further bytes.
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  };
  std::vector<std::ptrdiff_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], letters(row[i]));
    }
  }
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - letters(row[i]), ' ');
      std::cout << (i == 0 ? row[i] + gap : "   " + gap + row[i]);
    }
    std::cout << '\n';
  }
}

std::string fixed(double value, int decimals, const std::string& unit) {
  std::ostringstream text;
  text << (std::abs(value) < 1e12 ? std::fixed : std::scientific) << std::setprecision(decimals)
       << value << unit;
  return text.str();
}

Table evaluation_rows(const trainer::Scalars& values, const std::string& prefix) {
  Table rows;
  for (const auto& [name, value] : values) {
    if (name.starts_with("top")) {
      rows.push_back({prefix + "top-" + name.substr(3) + " accuracy", fixed(100 * value, 2, "%")});
    } else {
      rows.push_back({prefix + name, fixed(value, 4)});
    }
  }
  return rows;
}

Table result_rows(const std::vector<trainer::TrainResult>& results) {
  Table table;
  for (const trainer::TrainResult& result : results) {
    Table rows = {{"time", fixed(result.seconds, 2, " s")}};
    if (result.timed_steps > 0) {
      const trainer::StepTimes& times = result.times;
      const auto per_step = [&](double seconds) {
        return fixed(1000 * seconds / static_cast<double>(result.timed_steps), 3, " ms");
      };
      rows.insert(rows.end(),
                  {{"samples a second",
                    fixed(static_cast<double>(result.timed_samples) / times.total(), 0)},
                   {"a step", per_step(times.total())},
                   {"  data", per_step(times.data)},
                   {"  forward", per_step(times.forward)},
                   {"  backward", per_step(times.backward)},
                   {"  optimizer", per_step(times.optimizer)},
                   {"waiting for data", fixed(100 * times.data / times.total(), 2, "%")}});
    }
    rows.push_back({"training loss", fixed(result.loss, 4)});
    for (auto& row : evaluation_rows(result.validation, "validation ")) rows.push_back(row);
    table.resize(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      table[i].insert(table[i].end(), rows[i].begin() + (table[i].empty() ? 0 : 1), rows[i].end());
    }
  }
  return table;
}

}  // namespace headrace
