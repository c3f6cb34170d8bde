// Debian ships fmt with no archive, and its header-only form adds seconds to every file's compile.
// So the other files see only its declarations, and this one emits the two functions that they
// call.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

#if FMT_VERSION < 110000  // with later ones, the build is header-only
namespace {

using Vformat = std::string (*)(fmt::string_view, fmt::format_args);
[[gnu::used]] const Vformat kEmitVformat = &fmt::vformat;
[[gnu::used]] const auto kEmitAssertFail = &fmt::detail::assert_fail;

}  // namespace
#endif
