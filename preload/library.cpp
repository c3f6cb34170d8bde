#include "library.h"

#include <dlfcn.h>

namespace ridgeline::preload {

std::string_view library_path() {
  static const std::string_view path = [] {
    Dl_info library{};
    return dladdr(reinterpret_cast<void*>(&locate_program), &library) == 0 ? "" : library.dli_fname;
  }();
  return path;
}

}  // namespace ridgeline::preload
