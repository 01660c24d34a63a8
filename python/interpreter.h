#pragma once

// How the loader's workers use Python, without crashing or hanging an interpreter that exits.

#include <nanobind/nanobind.h>

#include <chrono>
#include <memory>

namespace headrace::python {

// How long a loader's end, or Python's, waits for a user's function that is still running.
inline constexpr std::chrono::seconds kMaxWaitForCallable{2};

// A reference that any thread may drop, with or without the GIL.
using SharedObject = std::shared_ptr<PyObject>;

// These two require the GIL. An object that has been dropped lives until one of them is called.
SharedObject share(nanobind::handle object);
void release_dropped_objects();

// Gives a worker the GIL while it lives. Throws Error if Python is exiting.
class WorkerGil {
 public:
  WorkerGil();
  WorkerGil(const WorkerGil&) = delete;
  WorkerGil& operator=(const WorkerGil&) = delete;
  ~WorkerGil();

  // Calls a function that may outlast the interpreter.
  static nanobind::object call(nanobind::handle function, const nanobind::tuple& arguments);

  // Whether this thread is a worker that has one.
  static bool is_held_here();
};

// Gives any thread the GIL while it lives: one of Python's, one that has the GIL already, or one of
// ours that needs it only now and then. Throws Error if Python is exiting.
class AnyThreadGil {
 public:
  AnyThreadGil();
  AnyThreadGil(const AnyThreadGil&) = delete;
  AnyThreadGil& operator=(const AnyThreadGil&) = delete;
  ~AnyThreadGil();

 private:
  PyGILState_STATE state_;
};

// For Python's atexit. It admits no more workers, and waits briefly for those that are in Python.
void shut_out_workers();
bool workers_are_shut_out();

// An interpreter that is exiting ends any other thread that asks for the GIL, by unwinding its
// stack. That would abort the process at the first noexcept frame. So catch it, and call this.
[[noreturn]] void sleep_until_exit();

}  // namespace headrace::python
