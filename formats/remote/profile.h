#pragma once

#include <map>
#include <string>

namespace headrace::remote {

// The chosen profile of AWS's config and credentials files, as they are now.
class Profile {
 public:
  // Throws ArgumentError if AWS_PROFILE names one that neither file has.
  Profile();

  [[nodiscard]] const std::string& name() const { return name_; }

  // Empty if it is not set. A nested setting has a key such as "s3.addressing_style".
  [[nodiscard]] std::string operator[](const std::string& key) const;

  [[nodiscard]] bool has_keys_in_credentials_file() const { return has_keys_; }

  // In these two, the environment's variables come before the profile.
  [[nodiscard]] std::string region() const;
  [[nodiscard]] std::string endpoint(const std::string& service) const;  // Empty for AWS's own.

 private:
  std::string name_;
  bool has_keys_ = false;
  std::map<std::string, std::string> settings_;
  std::map<std::string, std::string> services_;
};

// Such as https://s3.us-east-1.amazonaws.com.
std::string aws_endpoint(const std::string& service, const std::string& region);

}  // namespace headrace::remote
