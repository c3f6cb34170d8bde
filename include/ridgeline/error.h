#pragma once

#include <stdexcept>

namespace ridgeline {

/// Input or options that cannot be used. The message is one line: the file, the cause, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace ridgeline
