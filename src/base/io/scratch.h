#pragma once

#include <cstdint>
#include <string>

#include "base/embedded.h"
#include "base/io/process.h"

namespace ridgeline {

/// A private temporary folder, removed with all in it. The binary unpacks what it carries here.
class Scratch {
 public:
  enum class Removal : uint8_t {
    kOnDestruction,
    /// A process of its own removes it once we, and every copy of us, have gone. If that is killed
    /// too, the next such folder to be made in the same place removes it.
    kEvenIfKilled,
  };

  /// It is made in TMPDIR unless a place is given. Throws `Error`.
  explicit Scratch(Removal removal = Removal::kOnDestruction, const std::string& place = "");
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  /// Absolute, and with no links.
  const std::string& path() const { return path_; }
  /// Makes a subfolder, and returns its path.
  std::string folder(const std::string& name) const;
  /// Writes a file into a subfolder under its own path, and returns its path.
  std::string unpack(const embedded::File& file, const std::string& subfolder) const;

 private:
  void hire_janitor();

  std::string path_;
  Descriptor lock_;
  Channel lifeline_;
  pid_t janitor_ = 0;
};

}  // namespace ridgeline
