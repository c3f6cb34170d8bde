#pragma once

#include <functional>
#include <string>
#include <system_error>
#include <vector>

#include "base/io/scratch.h"
#include "capture/record/child.h"
#include "capture/record/spool.h"

namespace ridgeline {

/// Unpacks the Python hooks, and returns the variables that make a job load them.
Variables install_hooks(const Scratch& scratch, const std::vector<std::string>& apply);

/// The folder that was given, which must be new or empty, or else "PREFIX-DATE-TIME". It is made at
/// once, so that no other run takes its name, and removed again if it is new and stays empty.
class OutputFolder {
 public:
  /// The ranks of one job may each run under a ridgeline of their own, and share a folder.
  enum class Use : uint8_t { kAlone, kWithOtherRanks };

  /// Throws `Error` if it cannot be written in, or if another run is using it.
  OutputFolder(const std::string& given, const std::string& prefix, Use use = Use::kAlone);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  const std::string& path() const { return path_; }

 private:
  std::error_code make_given(Use use);
  std::error_code make_named(const std::string& prefix);
  void claim(Use use);
  void remove_made() const;

  std::string path_;
  std::vector<std::string> made_;  // it and its parents, the innermost first
  Descriptor lock_;
};

/// Writes a recording as FOLDER/NAME.json.gz, with a number added to a name that another run has
/// taken. Returns its path.
std::string save_recording(const std::string& folder, const std::string& name,
                           const std::function<void(const std::string& path)>& write);

}  // namespace ridgeline
