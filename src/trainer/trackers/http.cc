#include "trainer/trackers/http.h"

#include <curl/curl.h>

#include "headrace/error.h"

namespace headrace::trainer {
namespace {

std::size_t collect(char* data, std::size_t /*one*/, std::size_t size, void* body) {
  return static_cast<std::string*>(body)->append(data, size).size() < (1 << 24) ? size : 0;
}

int poll(void* cancelled, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return (*static_cast<std::function<bool()>*>(cancelled))() ? 1 : 0;
}

}  // namespace

Http::Http(const Login& login, std::function<bool()> cancelled)
    : cancelled_(std::move(cancelled)), curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (curl == nullptr) throw Error("libcurl could not start");
  curl_slist* headers = curl_slist_append(nullptr, "Content-Type: application/json");
  if (!login.user.empty()) {
    curl_easy_setopt(curl, CURLOPT_USERNAME, login.user.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, login.password.c_str());
  } else if (!login.token.empty()) {
    headers = curl_slist_append(headers, ("Authorization: Bearer " + login.token).c_str());
  }
  headers_ = std::shared_ptr<curl_slist>(headers, curl_slist_free_all);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, 30L);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, poll);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &cancelled_);
}

Http::Reply Http::send(const std::string& url, const std::string& body) {
  CURL* curl = curl_.get();
  Reply reply;
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply.body);
  if (body.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
  } else {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
  }
  if (const CURLcode code = curl_easy_perform(curl); code != CURLE_OK) {
    throw Error(curl_easy_strerror(code));
  }
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
  return reply;
}

std::string Http::escape(const std::string& text) const {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(curl_.get(), text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

}  // namespace headrace::trainer
