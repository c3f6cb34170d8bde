#include "ui/cli/mcp.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "search/verify/python_tools.h"

namespace ridgeline::cli {

void run_mcp() {
  // Without the working folder on its path, whose modules might hide the SDK's.
  constexpr const char* kRuns = "import sys; sys.path.pop(0); exec(sys.argv.pop())";
  const std::string python = python_with("mcp", "mcp");
  const std::string server(
      std::ranges::find(embedded::python_tools(), "mcp_server.py", &embedded::File::path)->text);
  check_call(
      execlp(python.c_str(), python.c_str(), "-c", kRuns,
             std::filesystem::read_symlink("/proc/self/exe").c_str(), server.c_str(), nullptr),
      "run " + python);
}

}  // namespace ridgeline::cli
