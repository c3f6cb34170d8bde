#pragma once

#include <string>
#include <vector>

// The commands that work on this machine's own GPU.
namespace ridgeline::cli {

struct ProbeFlags {
  int device = 0;
  std::string output;
};

struct RecipeFlags {
  std::vector<std::string> names;
  bool all = false;
  bool source = false;
  bool once = false;
  bool json = false;
  int device = 0;
};

struct WatchFlags {
  double interval_s = 1;
  int count = 0;  // 0: until interrupted
  bool csv = false;
  std::string prometheus;
};

void run_probe(const ProbeFlags& flags);
void run_recipes(const RecipeFlags& flags);
void run_watch(const WatchFlags& flags);

}  // namespace ridgeline::cli
