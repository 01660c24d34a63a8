// Any listing of the Hugging Face Hub's, file of Google's credentials or reply of Google's token
// service is read or gives an Error. The input is parts that a zero byte separates: a URL on the
// Hub, the credentials, and then the replies in turn. A reply's first line is its Link header, or
// "refuse".
//
// This program has its own Download in place of http.cc, so it holds no code that opens a socket.

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>

#include "formats/remote/credentials.h"
#include "formats/remote/store.h"
#include "headrace/error.h"
#include "input_folder.h"

namespace headrace::remote {
namespace {

std::string_view unsent_replies;

// Removes the start of `text` up to and with `separator`, and returns it without the separator.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

}  // namespace

class Download::Transfer {
 public:
  std::string links;
  std::string body;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): http.h declares it so.
Download::Download(Request request) : transfer_(std::make_unique<Transfer>()) {
  // The Hub's token must never go to a place that a reply named.
  if (request.access && !have_same_origin(request.access().url, "https://hub.invalid"))
    std::abort();
  std::string_view reply = take_until(unsent_replies, '\0');
  transfer_->links = take_until(reply, '\n');
  transfer_->body = reply;
  if (transfer_->links != "refuse") return;
  if (request.explain) request.explain({.status = 400, .body = transfer_->body});
  throw FileError("refused", EACCES);
}

Download::~Download() = default;

std::string Download::text(std::size_t /*max_bytes*/) { return transfer_->body; }

const std::string& Download::links() const { return transfer_->links; }

}  // namespace headrace::remote

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace headrace;
  std::string_view text = text_of({data, size});
  const std::string url = "hf://" + std::string(remote::take_until(text, '\0'));
  const std::filesystem::path credentials =
      save_input("credentials.json", bytes_of_text(remote::take_until(text, '\0')));
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("GOOGLE_APPLICATION_CREDENTIALS", credentials.c_str(), 1);
  setenv("HF_ENDPOINT", "https://hub.invalid", 1);
  setenv("HF_TOKEN", "made-up", 1);
  // NOLINTEND(concurrency-mt-unsafe)

  try {
    remote::unsent_replies = text;
    for (const std::string& file : remote::make_hugging_face_store()->list(url, size % 2 == 0)) {
      if (!file.starts_with(url)) std::abort();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  try {
    remote::unsent_replies = text;
    if (remote::find_google_credentials().signing.token.empty()) std::abort();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
