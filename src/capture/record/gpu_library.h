#pragma once

#include <map>
#include <span>
#include <string>

#include "base/embedded.h"
#include "probe/probe.h"

namespace ridgeline {

struct Received {
  std::map<std::string, double> numbers;
  std::map<std::string, std::string> texts;
};

/// One of the CUDA libraries that the binary carries. It stays loaded.
class GpuLibrary {
 public:
  /// Throws `Error` if there is no driver, or the build had no nvcc.
  explicit GpuLibrary(std::span<const embedded::File> carried);

  /// Calls a function whose last argument is a sink, and returns what it sent there.
  template <typename Function, typename... Arguments>
  Received call(const char* name, Arguments... arguments) const {
    Received received;
    const RidgelineProbeSink sink = sink_into(received);
    reinterpret_cast<Function*>(find(name))(arguments..., &sink);
    return received;
  }

 private:
  static RidgelineProbeSink sink_into(Received& received);
  void* find(const char* name) const;

  void* handle_ = nullptr;
};

}  // namespace ridgeline
