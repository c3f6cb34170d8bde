#include "search/verify/patcher.h"

#include <fstream>
#include <sstream>

#include "base/lists.h"
#include "ridgeline/error.h"
#include "search/tune/notes_json.h"
#include "search/verify/python_tools.h"

namespace ridgeline {
namespace {

CodeLine read_code_line(JsonCursor& json) {
  CodeLine place;
  json.members([&](std::string_view key) {
    if (key == "file")
      place.file = read_string(json);
    else
      place.line = static_cast<size_t>(read_number(json));
  });
  return place;
}

Candidate read_candidate(JsonCursor& json) {
  Candidate edit;
  json.members([&](std::string_view key) {
    if (key == "places") {
      edit.places = read_list(json, read_code_line);
    } else if (key == "flags") {
      edit.flags = read_list(json, read_string);
    } else {
      const std::string value = read_string(json);
      if (key == "id") edit.id = value;
      if (key == "reason") edit.reason = value;
      if (key == "assumption") edit.assumption = value;
      if (key == "instead_of") edit.instead_of = value;
      if (key == "changes_precision") edit.changes_precision = value == "true";
    }
  });
  return edit;
}

}  // namespace

Patcher::Patcher(std::string python, TrialRunner& runner)
    : python_(std::move(python)), runner_(runner), tools_(unpack_python_tools(scratch_)) {}

Draft Patcher::draft(const std::vector<Candidate>& edits) {
  // Not by -m, which would let a module in the job's folder hide one of Python's.
  constexpr const char* kRuns =
      "import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module('patching', "
      "run_name='__main__')";
  Draft draft;
  const std::string folder = scratch_.folder("draft" + std::to_string(++drafts_));
  std::vector<std::string> command{python_, "-c", kRuns, tools_, survey_file(), folder};
  for (const Candidate& edit : edits) {
    command.push_back(edit.id);
    append(draft.version.more_arguments, edit.flags);
  }
  if (const std::optional<std::string> fault = runner_.run_tool(command, folder))
    throw Error("the job's files could not be edited: " + *fault);
  draft.version.folder = folder;
  read_members(read_text(folder + "/edits.json"), [&](std::string_view key, JsonCursor& json) {
    if (key == "edits")
      draft.candidates = read_list(json, read_candidate);
    else if (key == "versions")
      draft.versions = read_list(json, read_string);
    else
      (key == "root" ? draft.version.root : draft.gpu) = read_string(json);
  });
  std::ostringstream bytes;  // in the encoding of the user's files
  bytes << std::ifstream(folder + "/diff").rdbuf();
  draft.diff = bytes.str();
  return draft;
}

}  // namespace ridgeline
