#include "search/verify/python_tools.h"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

bool has_library(const std::string& python, const std::string& library) {
  constexpr const char* kLooks =
      "import importlib.util, sys; sys.path.pop(0); "
      "sys.exit(sys.version_info < (3, 10) or not importlib.util.find_spec(sys.argv[1]))";
  const pid_t child = fork_to("python", [&] {
    close_all_but(-1);
    execlp(python.c_str(), python.c_str(), "-c", kLooks, library.c_str(), nullptr);
    _exit(1);
  });
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace

std::string unpack_python_tools(const Scratch& scratch) {
  for (const embedded::File& file : embedded::python_tools()) scratch.unpack(file, "tools");
  return scratch.folder("tools");
}

std::string python_with(const std::string& library, const std::string& extra,
                        const std::vector<std::string>& job) {
  using Path = std::filesystem::path;
  std::vector<Path> pythons{
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("python3")};
  if (!job.empty()) {  // such as bin/python3.12, or bin/torchrun
    pythons.push_back(file_name(job[0]).starts_with("python")
                          ? Path(job[0])
                          : Path(job[0]).replace_filename("python3"));
  }
  pythons.emplace_back("python3");
  for (const Path& python : pythons) {
    if (has_library(python, library)) return python;
  }
  throw Error(fmt::format(
      "this needs the library {0}, on Python 3.10 or later. Run: pip install 'ridgeline[{1}]', or "
      "pip install {0}",
      library, extra));
}

}  // namespace ridgeline
