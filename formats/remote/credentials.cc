#include "formats/remote/credentials.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "headrace/error.h"

namespace headrace::remote {

Signing Credentials::current() {
  using Clock = std::chrono::system_clock;
  using std::chrono::minutes;
  const std::scoped_lock lock(mutex_);
  if (lease_ && Clock::now() < renew_at_) return lease_->signing;
  try {
    Lease found = find_();
    const std::string all = found.signing.key + found.signing.secret + found.signing.token;
    if (all.find_first_of("\r\n") != std::string::npos)
      throw ArgumentError("the credentials hold a line break; remove it");
    // A file that is being rewritten may have no credentials for a moment.
    if (!lease_ || !all.empty()) lease_ = std::move(found);
  } catch (const Error&) {
    const bool old_lease_holds =
        lease_ && Clock::now() < lease_->expiry.value_or(Clock::time_point::max());
    if (!old_lease_holds) throw;
  }
  // Keys with no expiry are read again too, since other programs rotate the files.
  const auto now = Clock::now();
  const Clock::duration left = lease_->expiry.value_or(now + minutes(2)) - now;
  renew_at_ = now + std::max<Clock::duration>(left - minutes(10), left / 2);
  return lease_->signing;
}

}  // namespace headrace::remote
