#pragma once

#include <string>
#include <vector>

namespace ridgeline {

struct Access {
  double address = 0;
  double bytes = 0;
  bool is_write = false;
};

/// What one op read and wrote, in that order.
struct OpAccesses {
  std::string name;
  std::vector<Access> accesses;
};

}  // namespace ridgeline
