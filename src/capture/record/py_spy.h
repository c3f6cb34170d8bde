#pragma once

#include <map>
#include <string>
#include <vector>

// Python's stacks, read from outside by py-spy, which here never pauses the process. A frame is
// "FILE(LINE): FUNCTION", and the outermost comes first.
namespace ridgeline {

struct ThreadStack {
  int64_t id = 0;  // as threading.get_ident() gives it
  bool holds_gil = false;
  std::vector<std::string> frames;
};

struct ThreadSamples {
  std::string name;
  std::map<std::vector<std::string>, int> counts;
};

class PySpy {
 public:
  /// Looks beside `python`, beside this command and on PATH. It writes in `scratch`.
  PySpy(const std::string& python, std::string scratch);
  bool is_installed() const { return !program_.empty(); }

  // These throw `Error`, with what py-spy said.
  std::vector<ThreadStack> dump(int pid) const;
  std::vector<ThreadSamples> record(int pid, int seconds) const;

 private:
  /// Returns what it wrote to `output`, with the zeros that `JsonCursor` needs.
  std::string run(int pid, std::vector<std::string> words, const std::string& output,
                  int seconds) const;

  std::string program_;
  std::string scratch_;
};

}  // namespace ridgeline
