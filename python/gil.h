#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "base/interrupt.h"
#include "base/threads.h"
#include "headrace/error.h"
#include "interpreter.h"

namespace headrace::python {

// Runs Python's signal handlers, and throws what they raise. Requires the GIL.
inline void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

// Frees the GIL while it lives. Meanwhile Ctrl-C ends a wait on the network.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { take(); }

  template <typename Work>
  void with_gil(const Work& work) {
    take();
    try {
      work();
    } catch (...) {
      state_ = PyEval_SaveThread();
      throw;
    }
    state_ = PyEval_SaveThread();
  }

 private:
  void take() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      sleep_until_exit();
    }
  }

  PyThreadState* state_;
  Interruptible interruptible_{[this] { with_gil(check_signals); }};
};

// Lets any Python thread use an object that is for one thread at a time. All that touches the
// object, its making and its end included, runs without the GIL.
template <typename T>
class Guarded {
 public:
  template <typename... Arguments>
  explicit Guarded(const Arguments&... arguments) {
    refuse_in_callable();
    const WithoutGil unlocked;
    object_ = std::make_unique<T>(arguments...);
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() {
    // The garbage collector may run in a callable, and a loader's end waits for its workers.
    if (WorkerGil::is_held_here()) {
      end_on_another_thread();
    } else {
      end();
    }
  }

  template <typename Work>
  auto use(const Work& work) {
    refuse_in_callable();
    const WithoutGil unlocked;
    const std::scoped_lock lock(mutex_);
    if (!object_) throw ArgumentError("this object has been closed; make a new one");
    return work(*object_);
  }

  void close() {
    refuse_in_callable();
    end();
  }

 private:
  // Its owner may be waiting for this very thread.
  static void refuse_in_callable() {
    if (WorkerGil::is_held_here())
      throw Error("a Lambda cannot use a Loader or a writer; pass it the values that it needs");
  }

  void end() {
    {
      const WithoutGil unlocked;
      const std::scoped_lock lock(mutex_);
      const auto deadline = std::chrono::steady_clock::now() + kMaxWaitForCallable;
      const Interruptible give_up([deadline] {
        if (workers_are_shut_out() || std::chrono::steady_clock::now() > deadline) {
          throw Cancelled();
        }
      });
      object_.reset();
    }
    release_dropped_objects();
  }

  void end_on_another_thread() {
    T* const object = object_.release();
    try {
      start_thread([object] { delete object; }).detach();
    } catch (const Error&) {
      return;  // With no thread to be had, a leak is better than a deadlock.
    }
  }

  std::mutex mutex_;
  std::unique_ptr<T> object_;
};

auto without_gil(const auto& work) {
  const WithoutGil unlocked;
  return work();
}

}  // namespace headrace::python
