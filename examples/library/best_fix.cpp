// Prints a trace's best fix, and the step with that fix on an H200.

#include <ridgeline/whatif.h>

#include <iostream>

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> paths(argv + 1, argv + argc);
    const ridgeline::Report report = ridgeline::report(paths);
    if (report.fixes.empty()) return 1;
    const std::string& id = report.fixes.front().id;
    const ridgeline::WhatIf moved = ridgeline::whatif(paths, {.apply = {id}, .on = "H200"});
    std::cout << report.step.real_ms << " ms now, and " << moved.after.step_ms << " with " << id
              << " on an H200\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
