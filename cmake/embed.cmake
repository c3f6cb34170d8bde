# Writes OUTPUT, a source file that defines ridgeline::embedded::FUNCTION() (see base/embedded.h)
# from FILES, a list of paths relative to ROOT.
set(entries "")
foreach(file IN LISTS FILES)
  file(READ "${ROOT}/${file}" text)
  string(APPEND entries "    {\"${file}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"base/embedded.h\"

std::span<const ridgeline::embedded::File> ridgeline::embedded::${FUNCTION}() {
  static constexpr File kFiles[] = {
${entries}  };
  return kFiles;
}
")
