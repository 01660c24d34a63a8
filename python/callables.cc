#include "callables.h"

#include <nanobind/stl/tuple.h>

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "base/schema_names.h"
#include "base/workers.h"
#include "bindings.h"
#include "gil.h"
#include "headrace/lambdas.h"
#include "options.h"

namespace headrace::python {
namespace {

// What the workers share with the interpreter. Never destroyed, since they may outlive it.
struct Gate {
  std::mutex mutex;
  std::condition_variable left;
  int inside = 0;
  bool closed = false;
  std::vector<PyObject*> dropped;
};

Gate& gate() {
  static auto* const kGate = new Gate;
  return *kGate;
}

// A reference that any thread may drop. The object is released by the next that has the GIL.
using Shared = std::shared_ptr<PyObject>;

void release_dropped() {
  if (Workers::lost_in_fork()) return;
  std::unique_lock lock(gate().mutex);
  const std::vector<PyObject*> dropped = std::exchange(gate().dropped, {});
  lock.unlock();
  for (PyObject* object : dropped) Py_DECREF(object);
}

Shared share(nb::handle object) {
  release_dropped();
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (Workers::lost_in_fork()) return;
            const std::scoped_lock lock(gate().mutex);
            gate().dropped.push_back(held);
          }};
}

// An interpreter that is exiting would kill a worker that asks for the GIL, so it first waits for
// those that are in a callable, and admits no more.
void close_gate() {
  if (Workers::lost_in_fork()) return;
  const WithoutGil unlocked;
  std::unique_lock lock(gate().mutex);
  gate().closed = true;
  gate().left.wait(lock, [] { return gate().inside == 0; });
}

// Gives a worker the GIL while it lives.
class Visit {
 public:
  Visit() {
    {
      const std::scoped_lock lock(gate().mutex);
      if (gate().closed) throw Error("Python is exiting");
      ++gate().inside;
    }
    in_callable = true;
    state_ = PyGILState_Ensure();
    release_dropped();
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    PyGILState_Release(state_);
    in_callable = false;
    const std::scoped_lock lock(gate().mutex);
    if (--gate().inside == 0) gate().left.notify_all();
  }

 private:
  PyGILState_STATE state_;
};

struct CallableFailure : Error {
  CallableFailure(const std::string& message, Shared raiser)
      : Error(message), raise(std::move(raiser)) {}
  Shared raise;
};

// `function` is a _Call of _callables.py, which catches what the user's callable raises.
template <typename Subject>
void run_callable(const Shared& function, Subject& subject, Random& random) {
  const Visit visit;
  try {
    const nb::object outcome =
        nb::handle(function.get())(nb::cast(subject, nb::rv_policy::copy), random.bits());
    if (nb::hasattr(outcome, "raise_as"))
      throw CallableFailure(nb::cast<std::string>(outcome.attr("text")),
                            share(outcome.attr("raise_as")));
    subject = nb::cast<Subject>(outcome);
  } catch (const nb::python_error& error) {
    throw Error(error.what());
  }
}

void run_on_batch(const Shared& function, Batch& batch, Random& random) {
  std::vector<std::tuple<std::string, std::string, Array, Array>> columns;
  columns.reserve(batch.columns.size());
  for (const Column& column : batch.columns)
    columns.emplace_back(column.name, name_of(column.type), column.values, column.shapes);
  run_callable(function, columns, random);
  batch.columns.clear();
  for (const auto& [name, type, values, shapes] : columns)
    batch.columns.push_back(
        {name, enum_named<FieldType>("type", type, kTypeNames), values, shapes});
}

}  // namespace

void raise_if_from_callable(const Error& error) {
  try {
    std::rethrow_if_nested(error);
  } catch (const CallableFailure& failure) {
    nb::handle(failure.raise.get())(to_str(error.what(), "backslashreplace"));
  } catch (const std::exception&) {
    return;
  }
}

void bind_callables(nb::module_& module) {
  module.def("new_array", [](std::string_view dtype, const Shape& shape) {
    return Array(dtype_named(dtype), shape);
  });
  module.def("user_op", [](std::string_view kind, nb::handle function, const std::string& name) {
    if (kind == "Lambda")
      return Lambda(std::bind_front(run_callable<Array>, share(function)), name);
    if (kind == "BatchLambda")
      return BatchLambda(std::bind_front(run_on_batch, share(function)), name);
    return SampleLambda(
        std::bind_front(run_callable<std::map<std::string, Array>>, share(function)), name);
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(close_gate));
}

}  // namespace headrace::python
