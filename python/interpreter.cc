#include "interpreter.h"

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "gil.h"
#include "headrace/error.h"

namespace headrace::python {
namespace {

// What the workers share with the interpreter.
struct Gate {
  // Workers queue here, so that the training loop competes for the GIL with one of them, not all.
  std::mutex gil_queue;

  std::mutex mutex;  // Guards all below.
  std::condition_variable emptied;
  int workers_inside = 0;
  bool is_closed = false;
  std::vector<PyObject*> dropped;
};

// Never destroyed, since workers may outlive the static objects. A forked child gets a new one.
Gate& gate() {
  static Gate* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Gate; });
    return new Gate;
  }();
  return *current;
}

bool enter_gate() {
  const std::scoped_lock lock(gate().mutex);
  if (gate().is_closed) return false;
  ++gate().workers_inside;
  return true;
}

void leave_gate() {
  const std::scoped_lock lock(gate().mutex);
  if (--gate().workers_inside == 0) gate().emptied.notify_all();
}

// Python's record of a worker's thread. It lasts as long as the thread, and so does what a user's
// function keeps in a threading.local.
class ThreadState {
 public:
  ThreadState() = default;
  ThreadState(const ThreadState&) = delete;
  ThreadState& operator=(const ThreadState&) = delete;

  ~ThreadState() {
    if (state_ == nullptr || !enter_gate()) return;
    take_gil();
    PyGILState_Release(PyGILState_UNLOCKED);
    leave_gate();
  }

  void take_gil() {
    const std::scoped_lock lock(gate().gil_queue);
    try {
      if (state_ == nullptr) {
        PyGILState_Ensure();
      } else {
        PyEval_RestoreThread(state_);
      }
    } catch (...) {
      sleep_until_exit();
    }
    has_gil_ = true;
  }

  void release_gil() {
    has_gil_ = false;
    state_ = PyEval_SaveThread();
  }

  [[nodiscard]] bool has_gil() const { return has_gil_; }

 private:
  PyThreadState* state_ = nullptr;
  bool has_gil_ = false;
};

thread_local ThreadState this_worker;

}  // namespace

void release_dropped_objects() {
  std::unique_lock lock(gate().mutex);
  const std::vector<PyObject*> dropped = std::exchange(gate().dropped, {});
  lock.unlock();
  for (PyObject* object : dropped) Py_DECREF(object);
}

SharedObject share(nanobind::handle object) {
  release_dropped_objects();
  return {object.inc_ref().ptr(), [](PyObject* held) {
            const std::scoped_lock lock(gate().mutex);
            gate().dropped.push_back(held);
          }};
}

WorkerGil::WorkerGil() {
  if (!enter_gate()) throw Error("Python is exiting");
  this_worker.take_gil();
  release_dropped_objects();
}

WorkerGil::~WorkerGil() {
  this_worker.release_gil();
  leave_gate();
}

nanobind::object WorkerGil::call(nanobind::handle function, const nanobind::tuple& arguments) {
  PyObject* result = nullptr;
  try {
    result = PyObject_CallObject(function.ptr(), arguments.ptr());
  } catch (...) {
    sleep_until_exit();
  }
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

bool WorkerGil::is_held_here() { return this_worker.has_gil(); }

AnyThreadGil::AnyThreadGil() {
  if (!enter_gate()) throw Error("Python is exiting");
  try {
    state_ = PyGILState_Ensure();
  } catch (...) {
    sleep_until_exit();
  }
  release_dropped_objects();
}

AnyThreadGil::~AnyThreadGil() {
  PyGILState_Release(state_);
  leave_gate();
}

void shut_out_workers() {
  const WithoutGil unlocked;
  std::unique_lock lock(gate().mutex);
  gate().is_closed = true;
  gate().emptied.wait_for(lock, kMaxWaitForCallable, [] { return gate().workers_inside == 0; });
}

bool workers_are_shut_out() {
  const std::scoped_lock lock(gate().mutex);
  return gate().is_closed;
}

void sleep_until_exit() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

}  // namespace headrace::python
