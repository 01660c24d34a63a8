#include "tools/report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "headrace/error.h"
#include "tools/report/chart.h"
#include "trainer/checkpoint/files.h"
#include "trainer/config/settings.h"
#include "trainer/trackers/configured.h"

namespace headrace::report {
namespace {

using Json = nlohmann::json;
using Cells = std::map<std::string, std::string>;

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Training report</title>
<style>
:root { color-scheme: light dark; font: 15px system-ui, sans-serif }
body { max-width: 1320px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse }
th, td { padding: .2em 2em .2em 0; text-align: left; border-bottom: 1px solid #8884; overflow-wrap: anywhere }
.differs { background: #e69f0033 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(340px, 1fr)); gap: 1.5em }
figure { margin: 0 } figcaption { font-weight: 600 }
svg text { font-size: 11px; fill: currentColor } .grid { stroke: #8884 }
</style>
<h1>Training report</h1>
)";

struct Run {
  std::string name;
  std::map<std::string, Series> series;
  Cells results;
  Cells config;
};

std::string escape(std::string_view text) {
  std::string html;
  for (const char c : text) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    html += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return html;
}

void add_record(const Json& record, Run& run) {
  const std::int64_t step = record.at("step");
  const Json& event = record.at("event");
  if (event == "start") {
    // A resumed run takes the steps after its checkpoint again.
    for (auto& [name, series] : run.series) series.erase(series.upper_bound(step), series.end());
    run.config = trainer::Setting::parse(record.at("config").dump(), run.name).flatten();
    run.results = {{"outcome", "running or killed"}};
  } else if (event == "end") {
    run.results["outcome"] = record.at("outcome");
  }
  run.results["steps"] = std::to_string(step);
  const Json values = record.value("values", Json::object());
  for (const auto& [name, value] : values.items()) {
    if (!value.is_number()) continue;
    if (event == "scalars") run.series[name][step] = value;
    if (event == "end") run.results[name] = fmt::format("{:.6g}", value.get<double>());
  }
}

Run read_metrics(const std::filesystem::path& source) {
  const auto path = std::filesystem::is_directory(source) ? source / trainer::kMetricsFile : source;
  Run run{.name = source.string()};
  std::istringstream lines(trainer::read_text(path));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    try {
      if (line.find_first_not_of(" \t\r") != std::string::npos) add_record(Json::parse(line), run);
    } catch (const Json::exception&) {
      if (lines.eof()) break;  // A killed run may have left half a line.
      throw FormatError(fmt::format("{}:{}: not a line of a training log", path.string(), number));
    }
  }
  if (run.results.empty()) {
    throw FormatError(path.string() + ": not a training log, or an empty one");
  }
  for (const auto& [name, series] : run.series) {
    if (!series.empty() && (name == "loss" || name.starts_with("validation/"))) {
      run.results[name] = fmt::format("{:.6g}", series.rbegin()->second);
    }
  }
  return run;
}

std::string table(const std::vector<Run>& runs, Cells Run::* cells, bool mark_differences) {
  std::map<std::string, std::vector<std::string>> rows;
  std::string html = "<table><tr><th>";
  for (std::size_t i = 0; i < runs.size(); ++i) {
    html += fmt::format("<th><span style='color:{}'>■</span> {}", series_color(i),
                        escape(runs[i].name));
    for (const auto& [key, text] : runs[i].*cells) {
      rows[key].resize(runs.size());
      rows[key][i] = text;
    }
  }
  for (const auto& [key, row] : rows) {
    const bool differs = mark_differences && std::ranges::count(row, row[0]) != std::ssize(row);
    html += fmt::format("\n<tr{}><td>{}", differs ? " class='differs'" : "", escape(key));
    for (const std::string& text : row) html += "<td>" + escape(text);
  }
  return html + "</table>\n";
}

// The loss comes first on the page, then the validation.
int place_on_page(const std::string& name) {
  if (name == "loss") return 0;
  return name.starts_with("validation/") ? 1 : 2;
}

std::string charts(const std::vector<Run>& runs) {
  std::map<std::pair<int, std::string>, std::vector<Series>> all;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (const auto& [name, series] : runs[i].series) {
      if (series.empty() || name == "epoch") continue;
      std::vector<Series>& lines = all[{place_on_page(name), name}];
      lines.resize(runs.size());
      lines[i] = series;
    }
  }
  std::string html = "<div class='charts'>\n";
  for (const auto& [key, lines] : all) {
    html += fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", escape(key.second),
                        line_chart(lines));
  }
  return html + "</div>\n";
}

class ReportWriter : public trainer::Tracker {
 public:
  explicit ReportWriter(std::filesystem::path run_dir) : run_dir_(std::move(run_dir)) {}

  void start(const std::string& /*config*/, std::int64_t /*step*/,
             std::int64_t /*steps*/) override {}
  void scalars(std::int64_t /*step*/, const trainer::Scalars& /*values*/) override {}
  void finish(std::int64_t /*step*/, trainer::Outcome /*outcome*/,
              const trainer::Scalars& /*summary*/) override {
    trainer::write_text(run_dir_ / "report.html", html_report({run_dir_}));
  }

 private:
  std::filesystem::path run_dir_;
};

}  // namespace

std::string html_report(const std::vector<std::filesystem::path>& runs) {
  std::vector<Run> read(runs.size());
  std::ranges::transform(runs, read.begin(), read_metrics);
  std::string html = kHead;
  html += table(read, &Run::results, /*mark_differences=*/false);
  html += "<h2>Curves</h2>\n" + charts(read);
  html += "<h2>Config</h2>\n" + table(read, &Run::config, /*mark_differences=*/true);
  return html + "</html>\n";
}

std::shared_ptr<trainer::Tracker> report_tracker(std::filesystem::path run_dir) {
  return std::make_shared<ReportWriter>(std::move(run_dir));
}

}  // namespace headrace::report
