// The one engine, and the C functions that hooks/replay calls.
#include <pthread.h>

#include <sstream>

#include "bounds.h"
#include "engine.h"
#include "interception.h"

namespace ridgeline::replay {
namespace {

/// Never destroyed, since ops and CUDA calls go on during the exit.
Engine* engine = nullptr;

std::vector<std::string> lines_of(const char* text) {
  std::istringstream stream(text);
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// Null, or the message of what was thrown, which lasts until this thread's next error.
template <typename Action>
const char* error_of(const Action& action) noexcept {
  thread_local std::string message;
  try {
    action();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

}  // namespace

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  engine->dispatch(op, keys, *stack);
}

std::optional<at::Tensor> intercept_move(c10::Device device, const at::Tensor& tensor,
                                         c10::ScalarType dtype, bool blocks) {
  return engine->move_to(device, tensor, dtype, blocks);
}

#pragma GCC visibility push(default)
extern "C" {

/// On the main thread, before all others. `library_folders` has one on each line.
const char* ridgeline_replay_start(const char* library_folders, bool may_rest) {
  return error_of([&] {
    engine = new Engine(lines_of(library_folders), may_rest);
    pthread_atfork(nullptr, nullptr, [] { engine->abandon(); });
    engine->start();
    engine->attend();
  });
}

/// For Py_AddPendingCall. If owed work has failed, the job must not go on as if it were done.
int ridgeline_replay_attend(void* /*unused*/) {
  const char* error = error_of([] { engine->attend(); });
  if (error != nullptr) raise_in_python(error);
  return error == nullptr ? 0 : -1;
}

const char* ridgeline_replay_settle() {
  return error_of([] { engine->settle(); });
}

const char* ridgeline_replay_pause() {
  return error_of([] { engine->pause(); });
}

const char* ridgeline_replay_resume() {
  return error_of([] { engine->resume(); });
}

const char* ridgeline_replay_excuse(bool is_excused) {
  return error_of([&] { engine->set_excused(is_excused); });
}

/// It trips no wire, as asking PyTorch would.
bool ridgeline_replay_is_on_default_stream() {
  const OwnWork own;
  bool is_on_it = false;
  error_of([&] { is_on_it = backend::is_on_default_stream(); });
  return is_on_it;
}

const char* ridgeline_replay_stop() {
  return error_of([] { engine->stop(""); });
}

/// Given a storage's `_cdata`.
const char* ridgeline_replay_export(c10::StorageImpl* storage) {
  return error_of(
      [&] { engine->before_export(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage)); });
}

int64_t ridgeline_replay_max_upload_bytes() { return kMaxUploadBytes; }

void ridgeline_replay_share_memory_with(bool (*release)()) { engine->share_memory_with(release); }

// The next four are for graphs of compiled code, which work even after the engine has stopped.

const char* ridgeline_replay_make_way(uint64_t* settings) {
  return error_of([&] { *settings = engine->make_way(); });
}

/// The graph is null if the work cannot be captured.
const char* ridgeline_replay_capture(void (*work)(), Graph** graph) {
  return error_of([&] {
    engine->before_outside_work();
    extend_tripwires();
    const OwnWork own;
    Graph captured = backend::capture_apart(work);
    *graph = captured ? new Graph(std::move(captured)) : nullptr;
  });
}

const char* ridgeline_replay_launch(const Graph* graph) {
  return error_of([&] {
    engine->before_outside_work();
    const OwnWork own;
    (*graph)();
  });
}

const char* ridgeline_replay_release(const Graph* graph) {
  const OwnWork own;
  if (!engine->is_abandoned()) delete graph;
  return nullptr;
}

const char* ridgeline_replay_report() {
  static std::string report;
  report = engine->report();
  return report.c_str();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace ridgeline::replay
