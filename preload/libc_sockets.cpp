// Stand-ins for glibc's functions on sockets that have paths, as a data loader's workers use.

#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "next.h"
#include "operations.h"

namespace ridgeline::preload {
namespace {

using SocketName = Text<sizeof(sockaddr_un::sun_path) + 1>;

/// Empty unless the address is a path.
SocketName socket_name(const sockaddr* address, socklen_t size) {
  constexpr size_t kStart = offsetof(sockaddr_un, sun_path);
  if (address == nullptr || size <= kStart || size > sizeof(sockaddr_un) ||
      address->sa_family != AF_UNIX)
    return SocketName();
  const char* name = reinterpret_cast<const sockaddr_un*>(address)->sun_path;
  return SocketName(std::string_view(name, strnlen(name, size - kStart)));
}

/// A socket's path must be short, and one in the layer may not be. It is then named through a
/// descriptor of its folder. After `bind` that stays open, since the job may hand the name on.
long call_with_socket(long call, int socket, const char* path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  Text<sizeof address.sun_path> name(path);
  long folder = -1;
  if (name.is_too_long()) {
    folder = kernel(SYS_openat, AT_FDCWD, Path(parent_of(path)).c_str(), O_PATH | O_CLOEXEC);
    if (folder < 0) return folder;
    name = decltype(name)("/proc/", kernel(SYS_getpid), "/fd/", folder, "/", name_of(path));
  }
  std::copy_n(name.c_str(), name.size(), address.sun_path);
  const long result =
      name.is_too_long() ? -ENAMETOOLONG : kernel(call, socket, &address, sizeof address);
  if (folder >= 0 && (call != SYS_bind || result < 0)) kernel(SYS_close, folder);
  return result;
}

}  // namespace

STAND_IN(int, bind, (int socket, const sockaddr* address, socklen_t size)) {
  const SocketName name = socket_name(address, size);
  if (name.size() == 0) return NEXT(bind)(socket, address, size);
  const long result = make_at(AT_FDCWD, name.c_str(), [&](const char* actual) {
    return call_with_socket(SYS_bind, socket, actual);
  });
  return finish(result == -EEXIST ? -EADDRINUSE : result);
}
STAND_IN(int, connect, (int socket, const sockaddr* address, socklen_t size)) {
  const SocketName name = socket_name(address, size);
  if (name.size() == 0) return NEXT(connect)(socket, address, size);
  return read_path(name.c_str(), Follow::kYes, [&](const char* actual) {
    return call_with_socket(SYS_connect, socket, actual);
  });
}

}  // namespace ridgeline::preload
