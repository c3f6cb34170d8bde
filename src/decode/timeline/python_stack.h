#pragma once

#include <span>
#include <string>
#include <string_view>

// What a Python stack means. Its frames are "FILE(LINE): FUNCTION", the outermost first.
namespace ridgeline {

using PythonStack = std::span<const std::string>;

/// The innermost frame outside PyTorch and Python, or "".
std::string place_in(PythonStack frames);

/// As the run profile names them: "input", "forward", and so on.
std::string_view phase_in(PythonStack frames);

/// Whether it is in work that may rightly take minutes, as a checkpoint or an evaluation may.
bool is_in_long_pause(PythonStack frames);

/// The function of torch.distributed that it is blocked in, or "".
std::string blocked_call_in(PythonStack frames);

/// That in which ranks first wait for each other, with no group yet.
inline constexpr std::string_view kJoiningCall = "init_process_group";

}  // namespace ridgeline
