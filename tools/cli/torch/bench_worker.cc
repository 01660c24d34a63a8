// Serves LibTorch's DataLoader to `headrace bench`, through the line protocol that all the peers
// use.

#include <ATen/Parallel.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "base/resources.h"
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
      if (value.is_string()) {
        arguments[name] = value.get<std::string>();
      } else {
        arguments[name] = value.get<std::vector<double>>();
      }
    }
    ops.push_back(Op::make(op.at("name").get<std::string>(), arguments));
  }
  return ops;
}

// Takes batches until `limit` has passed, and sleeps for a training step's time after each.
Json time_batches(trainer::Batches& batches, Seconds limit, Seconds step, int prefetch) {
  // The batches that were made ahead would count as free.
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

// Writes one batch to `path`, for a comparison of the pixels.
Json save_batch(trainer::Batches& batches, const std::string& path) {
  const trainer::Example batch = batches.next();
  const at::Tensor images = batch.input.contiguous();
  File::create(path).write(0,
                           {static_cast<const std::uint8_t*>(images.data_ptr()), images.nbytes()});
  const auto* indices = batch.target.data_ptr<std::int64_t>();
  return {{"shape", images.sizes().vec()}, {"indices", Shape(indices, indices + images.size(0))}};
}

// A request is "run SECONDS STEP_SECONDS" or "sample PATH".
Json serve(const std::string& request, trainer::Batches& batches, int prefetch) {
  const std::string operands = request.substr(request.find(' ') + 1);
  if (request.starts_with("sample ")) return save_batch(batches, operands);
  if (!request.starts_with("run "))
    throw ArgumentError("bench-worker: unknown request '" + request + "'");
  double seconds = 0;
  double step_seconds = 0;
  std::istringstream(operands) >> seconds >> step_seconds;
  return time_batches(batches, Seconds(seconds), Seconds(step_seconds), prefetch);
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
    answer(serve(line, *batches, options.prefetch));
  }
}

}  // namespace headrace
