// Serves LibTorch's DataLoader to `headrace bench`, by the line protocol of its rivals.

#include <ATen/Parallel.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "base/workers.h"
#include "bench/baselines/libtorch_loader.h"
#include "headrace/error.h"
#include "tools/cli/torch/commands.h"
#include "trainer/checkpoint/files.h"

namespace headrace {
namespace {

using Json = nlohmann::json;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr const char* kName = "LibTorch DataLoader";

void answer(const Json& line) { std::cout << line.dump() << '\n' << std::flush; }

std::vector<Op> read_ops(const Json& list) {
  std::vector<Op> ops;
  for (const Json& op : list) {
    Op::Arguments arguments;
    for (const auto& [name, value] : op.at("arguments").items()) {
      arguments[name] = value.is_string() ? Op::Argument(value.get<std::string>())
                                          : Op::Argument(value.get<std::vector<double>>());
    }
    ops.push_back(Op::make(op.at("name").get<std::string>(), arguments));
  }
  return ops;
}

Json run(trainer::Batches& batches, Seconds limit, Seconds step, int prefetch) {
  std::int64_t drained = 0;
  for (int i = 0; i < prefetch; ++i) drained += batches.next().input.size(0);
  const auto start = Clock::now();
  std::int64_t samples = 0;
  int count = 0;
  Seconds elapsed{};
  do {
    const at::Tensor images = batches.next().input;
    [[maybe_unused]] const volatile float touched = *images.data_ptr<float>();
    samples += images.size(0);
    ++count;
    std::this_thread::sleep_for(step);
    elapsed = Clock::now() - start;
  } while (elapsed < limit);
  std::this_thread::sleep_for(elapsed / count * prefetch);  // Until the workers are idle.
  return {{"samples", samples}, {"seconds", elapsed.count()}, {"drained", drained}};
}

Json sample(trainer::Batches& batches, const std::string& path) {
  const trainer::Example batch = batches.next();
  const at::Tensor images = batch.input.contiguous();
  File::create(path).write(0,
                           {static_cast<const std::uint8_t*>(images.data_ptr()), images.nbytes()});
  const auto* indices = batch.target.data_ptr<std::int64_t>();
  return {{"shape", images.sizes().vec()}, {"indices", Shape(indices, indices + images.size(0))}};
}

}  // namespace

void bench_worker_command(const TorchArguments& arguments) {
  const Json spec = Json::parse(arguments.source);
  const Dataset dataset(spec.at("file").get<std::string>());
  const std::string field = spec.at("field");
  LoaderOptions options{.batch_size = spec.at("batch_size"),
                        .shuffle = true,
                        .seed = spec.at("seed"),
                        .threads = resolve_threads(spec.at("threads")),
                        .fields = {field}};
  options.drop_last = dataset.size() >= options.batch_size;
  options.prefetch = 2 * options.threads;  // LibTorch's default.
  at::set_num_threads(1);                  // The workers are the parallelism, as in PyTorch's.

  std::unique_ptr<trainer::Batches> batches;
  try {
    batches = baselines::libtorch_batches(dataset, options, {{field, read_ops(spec.at("ops"))}});
  } catch (const ArgumentError& error) {
    return answer({{"name", kName}, {"skipped", error.what()}});
  }
  const auto start = Clock::now();
  batches->next();
  answer({{"name", kName}, {"first_batch_ms", 1000 * Seconds(Clock::now() - start).count()}});

  for (std::string line; std::getline(std::cin, line);) {
    if (line.starts_with("run ")) {
      double seconds = 0;
      double step = 0;
      std::istringstream(line.substr(4)) >> seconds >> step;
      answer(run(*batches, Seconds(seconds), Seconds(step), options.prefetch));
    } else if (line.starts_with("sample ")) {
      answer(sample(*batches, line.substr(7)));
    } else {
      throw ArgumentError("bench-worker: unknown request '" + line + "'");
    }
  }
}

}  // namespace headrace
