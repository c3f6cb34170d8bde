#pragma once

#include "frontends/script/op_log.h"

namespace ridgeline {

/// A simulated script runs what it compiles eagerly. This replaces those launches with the loops
/// that job/program/fusion.h finds for them, and takes the entries of the data flow out of the log.
void fuse_compiled_ops(OpLog& log);

}  // namespace ridgeline
