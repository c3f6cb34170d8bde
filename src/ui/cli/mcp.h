#pragma once

namespace ridgeline::cli {

/// Becomes the server, which lasts until stdin closes. Throws `Error`.
void run_mcp();

}  // namespace ridgeline::cli
