// Calls that come by number: through glibc's `syscall`, as libuv's do, or straight to the kernel,
// as the rename does with which safetensors ends a save. The seccomp filter turns such a rename
// into SIGSYS.

#include <ucontext.h>

#include <csignal>

#include "operations.h"

namespace ridgeline::preload {
namespace {

long carry_out(long number, const Arguments& with) {
  const auto whole = [&](size_t i) { return static_cast<int>(with[i]); };
  const auto bits = [&](size_t i) { return static_cast<unsigned>(with[i]); };
  // NOLINTBEGIN(performance-no-int-to-ptr)
  const auto address = [&](size_t i) { return reinterpret_cast<void*>(with[i]); };
  const auto path = [&](size_t i) { return reinterpret_cast<const char*>(with[i]); };
  // NOLINTEND(performance-no-int-to-ptr)
  switch (number) {
    case SYS_openat: return open_at(whole(0), path(1), whole(2), bits(3));
    case SYS_newfstatat:
      return stat_at(whole(0), path(1), static_cast<Status*>(address(2)), whole(3));
    case SYS_statx:
      return statx_at(whole(0), path(1), whole(2), bits(3), static_cast<struct statx*>(address(4)));
    case SYS_mkdirat: return make_folder_at(whole(0), path(1), bits(2));
    case SYS_unlinkat: return unlink_at(whole(0), path(1), whole(2));
    case SYS_linkat: return link_at(whole(0), path(1), whole(2), path(3), whole(4));
    case SYS_renameat: return rename_at(whole(0), path(1), whole(2), path(3), 0);
    case SYS_renameat2: return rename_at(whole(0), path(1), whole(2), path(3), bits(4));
    case SYS_utimensat:
      return set_times_at(whole(0), path(1), static_cast<timespec*>(address(2)), whole(3));
    default: return system_call(number, with);
  }
}

void on_trapped_call(int signal, siginfo_t* info, void* context) {
  if (info->si_code <= 0) {  // it was sent, and should do what it always does
    std::signal(signal, SIG_DFL);
    std::raise(signal);
    return;
  }
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#ifdef __x86_64__
  greg_t* at = machine.gregs;
  at[REG_RAX] =
      carry_out(info->si_syscall, {at[REG_RDI], at[REG_RSI], at[REG_RDX], at[REG_R10], at[REG_R8]});
#else
  Arguments with{};
  std::copy_n(machine.regs, 5, with.begin());
  machine.regs[0] = static_cast<unsigned long>(carry_out(info->si_syscall, with));
#endif
}

[[gnu::constructor]] void catch_trapped_calls() {
  struct sigaction action {};
  action.sa_sigaction = on_trapped_call;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);
}

}  // namespace

STAND_IN(long, syscall, (long number, long a, long b, long c, long d, long e, long f)) {
  constexpr long kLastErrno = 4095;
  const long result = carry_out(number, {a, b, c, d, e, f});
  return result < -kLastErrno ? result : finish<long>(result);
}

}  // namespace ridgeline::preload
