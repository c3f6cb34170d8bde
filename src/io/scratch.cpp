#include "io/scratch.h"

#include <unistd.h>

#include <filesystem>

#include "io/output_file.h"
#include "ridgeline/error.h"

namespace ridgeline {

namespace fs = std::filesystem;

Scratch::Scratch() {
  std::error_code fault;
  path_ = fs::absolute(fs::temp_directory_path(fault) / "ridgeline-XXXXXX").string();
  if (fault || mkdtemp(path_.data()) == nullptr)
    throw Error("cannot make a temporary folder. Set TMPDIR to a writable one.");
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string Scratch::folder(const std::string& name) const {
  const fs::path path = fs::path(path_) / name;
  fs::create_directories(path);
  return path.string();
}

std::string Scratch::unpack(const embedded::File& file, const std::string& subfolder) const {
  const fs::path inside = fs::path(subfolder) / file.path;
  std::string path = (folder(inside.parent_path().string()) / inside.filename()).string();
  write_file(path, file.text);
  return path;
}

}  // namespace ridgeline
