#include "formats/remote/credentials.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/file.h"
#include "formats/remote/profile.h"
#include "formats/remote/xml.h"
#include "headrace/error.h"

extern char** environ;  // NOLINT(readability-redundant-declaration)

namespace headrace::remote {
namespace {

using Calendar = std::chrono::system_clock;
using Lease = Credentials::Lease;
using std::chrono::minutes;

constexpr std::size_t kMaxReply = 1 << 20;

Lease lease_of(const std::string& source, const std::function<std::string(const char*)>& value) {
  Lease lease{{value("AccessKeyId"), value("SecretAccessKey"), value("SessionToken")}};
  if (lease.signing.token.empty()) lease.signing.token = value("Token");
  if (lease.signing.key.empty() || lease.signing.secret.empty())
    throw FileError(source + " gave no AccessKeyId and SecretAccessKey", EACCES);
  const std::string expiration = value("Expiration");
  std::tm time{};
  if (const char* rest = strptime(expiration.c_str(), "%Y-%m-%dT%H:%M:%S", &time)) {
    const std::time_t local = timegm(&time);
    std::tm zone{};
    strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
    lease.ends =
        Calendar::from_time_t(std::min<std::time_t>(local - zone.tm_gmtoff, std::time_t{1} << 33));
  }
  return lease;
}

Lease from_json(const std::string& source, const std::string& text) {
  const auto reply = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  return lease_of(source, [&](const char* key) {
    return reply.contains(key) && reply[key].is_string() ? reply[key].get<std::string>() : "";
  });
}

std::string token_in(const std::string& path) {
  const Bytes bytes = read_file(path, kMaxReply);
  std::string token(bytes.begin(), bytes.end());
  return token.erase(token.find_last_not_of(" \r\n") + 1);
}

// A shell command with its output on a pipe. It is killed if it is not waited for.
class Command {
 public:
  explicit Command(std::string line) {
    int ends[2];
    if (pipe(ends) != 0) throw_file_error("credential_process", "run", errno);
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    std::string shell = "/bin/sh";
    std::string flag = "-c";
    char* arguments[] = {shell.data(), flag.data(), line.data(), nullptr};
    const int fault = posix_spawn(&child_, shell.c_str(), &actions, nullptr, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    output_ = ends[0];
    if (fault == 0) return;
    close(output_);
    throw_file_error("credential_process", "run", fault);
  }
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  ~Command() {
    close(output_);
    if (child_ != 0 && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
  }

  // Nothing if it fails, or takes minutes.
  std::optional<std::string> output() {
    std::string text;
    bool open = true;
    for (const auto end = Calendar::now() + minutes(5);
         Calendar::now() < end && text.size() < kMaxReply;) {
      Interruptible::check();
      pollfd wanted{output_, POLLIN, 0};
      if (poll(&wanted, open ? 1 : 0, 5) > 0) {
        char piece[4096];
        const ssize_t count = read(output_, piece, sizeof piece);
        text.append(piece, std::max<ssize_t>(count, 0));
        open = count != 0;
      } else if (int status = 0; !open && waitpid(child_, &status, WNOHANG) != 0) {
        child_ = 0;
        return status == 0 ? std::optional(text) : std::nullopt;
      }
    }
    return std::nullopt;
  }

 private:
  pid_t child_ = 0;
  int output_ = -1;
};

Lease from_process(const Profile& profile) {
  const std::string source = fmt::format("the credential_process of profile '{}'", profile.name());
  const std::optional<std::string> output = Command(profile["credential_process"]).output();
  if (!output) throw FileError(source + " failed. Run it by hand to see why.", EACCES);
  return from_json(source, *output);
}

// The token is the proof, so this request is not signed. The header keeps it from being redirected.
Lease from_web_identity(const Profile& profile, const std::string& role, const std::string& file) {
  std::string endpoint = profile.endpoint("sts");
  if (endpoint.empty()) endpoint = "https://" + profile.aws_host("sts");
  const std::string session = environment("AWS_ROLE_SESSION_NAME");
  const Request request{
      .url = fmt::format("{}/?Action=AssumeRoleWithWebIdentity&RoleArn={}&RoleSessionName={}&"
                         "Version=2011-06-15&WebIdentityToken={}",
                         endpoint, percent_encoded(role),
                         percent_encoded(session.empty() ? "headrace" : session),
                         percent_encoded(token_in(file))),
      .name = "STS, asked for the role " + role,
      .headers = {"Accept: text/xml"}};
  const std::string reply = Download(request).text(kMaxReply);
  return lease_of(request.name, [&](const char* key) { return xml_value(reply, key); });
}

Lease from_metadata_service() {
  Request request{.url = environment("AWS_CONTAINER_CREDENTIALS_FULL_URI"),
                  .name = "the cloud's metadata service",
                  .headers = {"Accept: */*"},
                  .link_local = true};
  if (const std::string path = environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"); !path.empty())
    request.url = "http://169.254.170.2" + path;
  if (!request.url.empty()) {
    const std::string file = environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    const std::string token =
        file.empty() ? environment("AWS_CONTAINER_AUTHORIZATION_TOKEN") : token_in(file);
    if (!token.empty()) request.headers = {"Authorization: " + token};
    return from_json(request.name, Download(request).text(kMaxReply));
  }

  std::string service = environment("AWS_EC2_METADATA_SERVICE_ENDPOINT");
  if (service.empty()) service = "http://169.254.169.254";
  if (service.ends_with('/')) service.pop_back();
  const auto ask = [&](const std::string& path, const std::string& header, bool put = false) {
    request.url = service + path;
    request.headers = {header};
    request.put = put;
    return Download(request).text(kMaxReply);
  };
  const auto first_line = [](const std::string& text) {
    return text.substr(0, text.find_first_of("\r\n"));
  };
  const std::string proof =
      "X-aws-ec2-metadata-token: " +
      first_line(ask("/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds: 300", true));
  const std::string roles = "/latest/meta-data/iam/security-credentials/";
  const std::string reply = ask(roles + first_line(ask(roles, proof)), proof);
  return from_json(request.name, reply);
}

std::optional<Lease> from_keys(const Signing& keys, std::string_view place) {
  if (keys.key.empty() && keys.secret.empty()) return std::nullopt;
  if (keys.key.empty() || keys.secret.empty()) {
    throw ArgumentError(fmt::format(
        "{} only one of the access key's ID and the secret access key; set both", place));
  }
  return Lease{keys};
}

Lease find_credentials() {
  if (auto lease =
          from_keys({environment("AWS_ACCESS_KEY_ID"), environment("AWS_SECRET_ACCESS_KEY"),
                     environment("AWS_SESSION_TOKEN")},
                    "the AWS variables have")) {
    return *lease;
  }
  const Profile profile;
  for (const auto& [role, file] :
       {std::pair(environment("AWS_ROLE_ARN"), environment("AWS_WEB_IDENTITY_TOKEN_FILE")),
        std::pair(profile["role_arn"], profile["web_identity_token_file"])}) {
    if (!role.empty() && !file.empty()) return from_web_identity(profile, role, file);
  }
  // Its own keys, if any, are not the identity that such a profile means.
  if (!(profile["role_arn"] + profile["sso_session"] + profile["sso_start_url"]).empty()) {
    throw ArgumentError(fmt::format(
        "profile '{0}' signs in through SSO or assumes a role. Use another profile that has "
        "`credential_process = aws configure export-credentials --profile {0}`",
        profile.name()));
  }
  if (auto lease = from_keys({profile["aws_access_key_id"], profile["aws_secret_access_key"],
                              profile["aws_session_token"]},
                             fmt::format("profile '{}' has", profile.name()))) {
    return *lease;
  }
  if (!profile["credential_process"].empty()) return from_process(profile);
  return environment("HEADRACE_AWS_METADATA") == "1" ? from_metadata_service() : Lease();
}

}  // namespace

Signing Credentials::current() {
  const std::scoped_lock lock(mutex_);
  if (lease_ && Calendar::now() < renew_at_) return lease_->signing;
  try {
    Lease found = find_credentials();
    const auto& [key, secret, token, region] = found.signing;
    if ((key + secret + token).find_first_of("\r\n") != std::string::npos)
      throw ArgumentError("the AWS credentials hold a line break; remove it");
    // A file that is being rewritten may have none for a moment.
    if (!lease_ || !key.empty()) lease_ = std::move(found);
  } catch (const Error&) {
    if (!lease_ || lease_->ends.value_or(Calendar::time_point::max()) <= Calendar::now()) throw;
  }
  // Keys with no end are read again too, since other programs rotate the files.
  const auto now = Calendar::now();
  const Calendar::duration left = lease_->ends.value_or(now + minutes(2)) - now;
  renew_at_ = now + std::max<Calendar::duration>(left - minutes(10), left / 2);
  return lease_->signing;
}

}  // namespace headrace::remote
