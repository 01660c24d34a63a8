#include "tools/cli/launcher.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>

#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "base/file.h"
#include "base/resources.h"

namespace headrace {
namespace {

// After one rank has failed, the others get this long to report it before they are killed.
constexpr unsigned kGraceSeconds = 8;

void set_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

void set_job_variables(int ranks, const std::string& rendezvous_file) {
  const std::string threads = std::to_string(std::max(1, available_cores() / ranks));
  setenv("OMP_NUM_THREADS", threads.c_str(), /*overwrite=*/0);
  set_variable("WORLD_SIZE", std::to_string(ranks));
  set_variable("LOCAL_WORLD_SIZE", std::to_string(ranks));
  set_variable("HEADRACE_MEETING_FILE", rendezvous_file);
  set_variable("NCCL_SOCKET_IFNAME", "lo");
  unsetenv("GLOO_SOCKET_IFNAME");  // Ranks that are all on one machine then use loopback.
}

// Each rank leads a process group, so that a terminal's Ctrl-C reaches it once, through us.
// Returns -1 if there can be no more processes.
pid_t start_rank(int rank, std::vector<std::string>& command, const sigset_t& mask) {
  set_variable("RANK", std::to_string(rank));
  set_variable("LOCAL_RANK", std::to_string(rank));
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  const pid_t launcher = getpid();
  const pid_t child = fork();
  if (child >= 0) setpgid(child, child);
  if (child != 0) return child;
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  if (getppid() != launcher) _exit(1);
  (void)std::signal(SIGTTOU, SIG_IGN);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  execvp(words[0], words.data());
  fmt::print(stderr, "headrace: {}: cannot run it: {}\n", words[0], std::strerror(errno));
  _exit(127);
}

class RunningRanks {
 public:
  void add(pid_t process, int rank) { ranks_[process] = rank; }
  [[nodiscard]] bool empty() const { return ranks_.empty(); }
  [[nodiscard]] int exit_code() const { return exit_code_; }

  void send(int signal) const {
    for (const auto& [process, rank] : ranks_) kill(-process, signal);
  }

  void collect_ended() {
    int status = 0;
    for (pid_t process = 0; (process = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto ended = ranks_.extract(process);
      if (!ended) continue;
      kill(-process, SIGKILL);  // Whatever it has left behind.
      if (WIFSIGNALED(status)) {
        fmt::print(stderr, "headrace: rank {} was ended by signal {} ({})\n", ended.mapped(),
                   WTERMSIG(status), strsignal(WTERMSIG(status)));
      }
      if (exit_code_ != 0) continue;
      exit_code_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
      if (exit_code_ != 0) alarm(kGraceSeconds);
    }
  }

 private:
  std::map<pid_t, int> ranks_;
  int exit_code_ = 0;
};

}  // namespace

int launch_ranks(int ranks, std::vector<std::string> command) {
  sigset_t handled;
  sigset_t before;
  sigemptyset(&handled);
  for (const int signal :
       {SIGCHLD, SIGALRM, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT}) {
    sigaddset(&handled, signal);
  }
  (void)std::signal(SIGCHLD, [](int) {});  // If it were ignored, waitpid() would give no status.
  sigprocmask(SIG_BLOCK, &handled, &before);

  // The ranks meet in a file, since c10d's TCP store would listen on every interface.
  const ScratchFolder folder;
  set_job_variables(ranks, folder.path() / "meeting");
  RunningRanks running;
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t process = start_rank(rank, command, before);
    if (process < 0) {
      const int code = errno;
      running.send(SIGKILL);
      throw_file_error(command[0], "run", code);
    }
    running.add(process, rank);
  }
  for (int signal = 0; !running.empty() && sigwait(&handled, &signal) == 0;) {
    if (signal == SIGCHLD) {
      running.collect_ended();
    } else {
      running.send(signal == SIGALRM ? SIGKILL : signal);
      if (signal == SIGTSTP) (void)raise(SIGSTOP);
    }
  }
  return running.exit_code();
}

}  // namespace headrace
