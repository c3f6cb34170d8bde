#pragma once

#include <fstream>
#include <string>

#include "collector/records.h"

namespace ridgeline::collector {

/// The files that a process leaves for `ridgeline run` (see capture/record/spool.h). Events are
/// appended as they come, so that a killed job leaves a trace that is only cut short.
class Spool {
 public:
  Spool(const std::string& folder, uint64_t base_ns);

  void append(const std::string& events);
  void write_facts(const Seen& seen, bool is_complete) const;

 private:
  std::string stem_;
  std::ofstream trace_;
};

}  // namespace ridgeline::collector
