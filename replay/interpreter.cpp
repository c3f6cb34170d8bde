#include "interpreter.h"

#include <memory>

// Declared here, since the user may not have Python's headers. All are there from Python 3.9 on.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int PyGILState_Check();
int PyGILState_Ensure();
void PyGILState_Release(int state);
void* PyEval_SaveThread();
void PyEval_RestoreThread(void* thread_state);
void* PyEval_GetFrame();
void* PyFrame_GetBack(void* frame);
void* PyFrame_GetCode(void* frame);
int PyFrame_GetLineNumber(void* frame);
void* PyObject_GetAttrString(void* object, const char* name);
void* PyUnicode_EncodeFSDefault(void* text);
char* PyBytes_AsString(void* bytes);
extern void* PyExc_RuntimeError;
void PyErr_SetString(void* type, const char* message);
void PyErr_Clear();
void Py_IncRef(void* object);
void Py_DecRef(void* object);
}
// NOLINTEND(readability-identifier-naming)

namespace ridgeline::replay {
namespace {

using Reference = std::unique_ptr<void, decltype([](void* object) { Py_DecRef(object); })>;

std::string file_of(void* frame) {
  const Reference code(PyFrame_GetCode(frame));
  const Reference name(PyObject_GetAttrString(code.get(), "co_filename"));
  const Reference bytes(name ? PyUnicode_EncodeFSDefault(name.get()) : nullptr);
  if (bytes) return PyBytes_AsString(bytes.get());
  PyErr_Clear();
  return {};
}

std::string innermost_line(const std::function<bool(std::string_view)>& is_wanted) {
  Reference frame(PyEval_GetFrame());
  Py_IncRef(frame.get());
  for (; frame; frame.reset(PyFrame_GetBack(frame.get()))) {
    if (const std::string file = file_of(frame.get()); is_wanted(file))
      return file + ":" + std::to_string(PyFrame_GetLineNumber(frame.get()));
  }
  return {};
}

}  // namespace

GilRelease::GilRelease() : thread_state_(PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr) {}

GilRelease::~GilRelease() {
  if (thread_state_ != nullptr) PyEval_RestoreThread(thread_state_);
}

GilHold::GilHold() : state_(PyGILState_Ensure()) {}

GilHold::~GilHold() { PyGILState_Release(state_); }

std::string current_line(const std::function<bool(std::string_view)>& is_wanted) {
  const GilHold gil;
  return innermost_line(is_wanted);
}

void raise_in_python(const char* message) { PyErr_SetString(PyExc_RuntimeError, message); }

}  // namespace ridgeline::replay
