#include "search/verify/revision.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/io/files.h"
#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// Is given a revision, and a folder to write in.
constexpr const char* kReadRevision = R"sh(
set -e
git() { command git -c core.splitIndex=false -c core.fsmonitor=false -c diff.autoRefreshIndex=true "$@"; }
git rev-parse --show-toplevel >"$1/root"
cd "$(cat "$1/root")"
commit=$(git rev-parse --quiet --verify "$0^{commit}") || { echo "it is no commit"; exit 1; }
echo "$commit" >"$1/commit"
cp -p "$(git rev-parse --git-path index)" "$1/index"
export GIT_INDEX_FILE="$1/index"
differing() { git diff --name-only -z --no-renames --ignore-submodules=untracked "$@" "$commit" --; }
differing >"$1/changed"
differing --diff-filter=A >"$1/removed"
differing --diff-filter=a >"$1/replaced"
git ls-files -z --others --exclude-standard -- '*.py' >"$1/untracked"
export GIT_INDEX_FILE="$1/base-index"
git read-tree "$commit"
git checkout-index --prefix="$1/files/" -z --stdin <"$1/replaced"
)sh";

}  // namespace

Revision read_revision(const std::string& name, TrialRunner& runner, const Scratch& scratch) {
  const std::string& folder = scratch.path();
  scratch.folder("files");
  const std::optional<std::string> fault =
      name.starts_with('-') ? "it is no commit"
                            : runner.run_tool({"sh", "-c", kReadRevision, name, folder}, folder);
  if (fault) {
    throw Error(
        fmt::format("cannot read the revision {}: {}. Run verify in a git repository, and give "
                    "--base a commit.",
                    name, *fault));
  }
  const auto line_of = [&](const char* file) {
    const std::string text = read_text(folder + file);
    return text.substr(0, text.size() - 1);
  };
  Revision revision{line_of("/commit"),
                    {line_of("/root"), folder},
                    paths_listed_in(folder + "/changed"),
                    paths_listed_in(folder + "/untracked")};
  for (const std::string& file : revision.changed_files) {
    const std::filesystem::path path = std::filesystem::path(revision.version.root) / file;
    if (!is_symlink(path) && is_directory(path)) {
      throw Error(
          fmt::format("{}: it differs from {}, and is a submodule or was a file. Run verify inside "
                      "a submodule.",
                      file, name));
    }
  }
  return revision;
}

}  // namespace ridgeline
