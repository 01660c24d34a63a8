#include "formats/remote/shell_command.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

#include "base/file.h"
#include "base/interrupt.h"

extern char** environ;  // NOLINT(readability-redundant-declaration)

namespace headrace::remote {
namespace {

constexpr std::size_t kMaxOutputBytes = 1 << 20;
constexpr std::chrono::minutes kMaxCommandTime{5};
constexpr std::chrono::milliseconds kPollPeriod{5};

// A shell with its output on a pipe. The destructor kills it if it is still running.
class Shell {
 public:
  explicit Shell(std::string line) {
    std::array<int, 2> pipe_ends{};
    if (pipe(pipe_ends.data()) != 0) throw_file_error("/bin/sh", "run", errno);
    for (const int end : pipe_ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    output_ = pipe_ends[0];

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pipe_ends[1], STDOUT_FILENO);
    std::string shell = "/bin/sh";
    std::string flag = "-c";
    char* arguments[] = {shell.data(), flag.data(), line.data(), nullptr};
    const int error = posix_spawn(&child_, shell.c_str(), &actions, nullptr, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(pipe_ends[1]);
    if (error != 0) {
      close(output_);
      throw_file_error(shell, "run", error);
    }
  }
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;
  ~Shell() {
    close(output_);
    if (child_ != 0 && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
  }

  // Waits briefly for more output. False once the shell has closed the pipe.
  bool read_some(std::string& text) const {
    pollfd wanted{output_, POLLIN, 0};
    if (poll(&wanted, 1, kPollPeriod.count()) <= 0) return true;
    std::array<char, 4096> piece{};
    const ssize_t count = read(output_, piece.data(), piece.size());
    if (count > 0) text.append(piece.data(), count);
    return count != 0;
  }

  // Nothing while the shell is running.
  std::optional<int> exit_status() {
    int status = 0;
    if (waitpid(child_, &status, WNOHANG) == 0) return std::nullopt;
    child_ = 0;
    return status;
  }

 private:
  pid_t child_ = 0;
  int output_ = -1;
};

}  // namespace

std::optional<std::string> output_of_shell_command(std::string line) {
  Shell shell(std::move(line));
  std::string text;
  const auto deadline = std::chrono::steady_clock::now() + kMaxCommandTime;
  while (std::chrono::steady_clock::now() < deadline && text.size() < kMaxOutputBytes) {
    Interruptible::check();
    if (shell.read_some(text)) continue;
    const std::optional<int> status = shell.exit_status();
    if (status == 0) return text;
    if (status) break;
    std::this_thread::sleep_for(kPollPeriod);
  }
  return std::nullopt;
}

}  // namespace headrace::remote
