#pragma once

#include <string>

#include "base/embedded.h"

namespace ridgeline {

/// A private temporary folder, removed with all in it. The binary unpacks what it carries here.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  /// Makes a subfolder, and returns its path.
  std::string folder(const std::string& name) const;
  /// Writes a file into a subfolder under its own path, and returns its path.
  std::string unpack(const embedded::File& file, const std::string& subfolder) const;

 private:
  std::string path_;
};

}  // namespace ridgeline
