# Writes OUTPUT, a source file that defines ridgeline::embedded::FUNCTION() (see base/embedded.h)
# from FILES, a list of paths relative to ROOT. The assembler includes their bytes.
set(blocks "")
set(entries "")
set(count 0)
foreach(file IN LISTS FILES)
  set(symbol "ridgeline_${FUNCTION}_${count}")
  file(SIZE "${ROOT}/${file}" size)
  file(SHA1 "${ROOT}/${file}" hash) # so that a compiler cache sees a change
  string(APPEND blocks "// ${hash}
asm(\".pushsection .rodata\\n${symbol}: .incbin \\\"${ROOT}/${file}\\\"\\n.popsection\");
extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[];
")
  string(APPEND entries "File{\"${file}\", {${symbol}, ${size}}}, ")
  math(EXPR count "${count} + 1")
endforeach()
file(WRITE "${OUTPUT}" "#include <array>

#include \"base/embedded.h\"

${blocks}
namespace ridgeline::embedded {
std::span<const File> ${FUNCTION}() {
  static const std::array<File, ${count}> files{${entries}};
  return files;
}
}
")
