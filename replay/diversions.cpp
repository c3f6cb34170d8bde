#include "diversions.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

// 4096 stubs of 16 bytes. Each notes its number and joins the common part, which saves the argument
// registers, asks where to go, and jumps there. So one stub serves a function of any type.
asm(R"(
  .pushsection .text
  .balign 16
  .hidden ridgeline_stubs
  .globl ridgeline_stubs
ridgeline_stubs:
  .cfi_startproc
  .set .Lstub, 0
  .rept 4096
    endbr64
    movl $.Lstub, %r11d
    jmp .Lcommon
    .balign 16
    .set .Lstub, .Lstub + 1
  .endr
.Lcommon:
  sub $184, %rsp
  .cfi_adjust_cfa_offset 184
  .set .Lat, 128
  .irp register, rdi, rsi, rdx, rcx, r8, r9, rax
    mov %\register, .Lat(%rsp)
    .set .Lat, .Lat + 8
  .endr
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups %xmm\n, 16 * \n(%rsp)
  .endr
  mov %r11d, %edi
  lea 128(%rsp), %rsi
  call ridgeline_enter_stub
  mov %rax, %r11
  .set .Lat, 128
  .irp register, rdi, rsi, rdx, rcx, r8, r9, rax
    mov .Lat(%rsp), %\register
    .set .Lat, .Lat + 8
  .endr
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups 16 * \n(%rsp), %xmm\n
  .endr
  add $184, %rsp
  .cfi_adjust_cfa_offset -184
  jmp *%r11
  .cfi_endproc
  .popsection
)");

namespace ridgeline::replay {

using Stub = std::array<char, 16>;
constexpr size_t kStubs = 4096;
extern "C" [[gnu::visibility("hidden")]] std::array<Stub, kStubs> ridgeline_stubs;

namespace {

using Diversion = std::pair<Handler, void*>;  // and the function that the call was meant for

std::array<Diversion, kStubs> diversions;
std::set<std::pair<std::string, std::string>> diverted_imports;  // by library and symbol

void* stub_for(const Diversion& diversion) {
  static std::map<Diversion, size_t> numbers;
  const size_t number = numbers.try_emplace(diversion, numbers.size()).first->second;
  TORCH_CHECK(number < kStubs, "the job's libraries import too many of CUDA's functions");
  diversions[number] = diversion;
  return &ridgeline_stubs[number];
}

/// A program or shared library, as the loader has mapped it.
struct Image {
  std::string path;
  uintptr_t base;
  std::span<const Elf64_Phdr> segments;

  static std::vector<Image> all() {
    std::vector<Image> images;
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t /*size*/, void* found) {
          static_cast<std::vector<Image>*>(found)->push_back(
              {info->dlpi_name, info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}});
          return 0;
        },
        &images);
    return images;
  }

  std::string name() const { return path.substr(path.rfind('/') + 1); }

  template <typename T>
  T* at(uintptr_t offset) const {
    return reinterpret_cast<T*>(base + offset);  // NOLINT(performance-no-int-to-ptr)
  }

  const Elf64_Phdr* segment_with(Elf64_Word type, const void* address) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - base;
    for (const Elf64_Phdr& segment : segments) {
      if (segment.p_type == type && offset - segment.p_vaddr < segment.p_memsz) return &segment;
    }
    return nullptr;
  }

  /// An entry of the dynamic section, or 0.
  uintptr_t value(Elf64_Sxword tag) const {
    for (const Elf64_Phdr& segment : segments) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* entry = at<Elf64_Dyn>(segment.p_vaddr); entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag == tag) return entry->d_un.d_val;
      }
    }
    return 0;
  }

  /// The loader has turned the offset into an address, unless the section is read-only.
  template <typename T>
  const T* table(Elf64_Sxword tag) const {
    const uintptr_t place = value(tag);
    return at<T>(place < base ? place : place - base);
  }

  std::span<const Elf64_Rela> relocations(Elf64_Sxword tag, Elf64_Sxword size_tag) const {
    return {table<Elf64_Rela>(tag), value(size_tag) / sizeof(Elf64_Rela)};
  }

  /// Calls `visit(name, slot, is_lazy)` for each pointer to a function that the loader fills in.
  template <typename Visit>
  void for_each_import(const Visit& visit) const {
    const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    const auto* names = table<char>(DT_STRTAB);
    // The relative relocations come first. There may be millions, and they name no symbol.
    const auto eager = relocations(DT_RELA, DT_RELASZ).subspan(value(DT_RELACOUNT));
    for (const auto& group : {eager, relocations(DT_JMPREL, DT_PLTRELSZ)}) {
      for (const Elf64_Rela& relocation : group) {
        const auto type = ELF64_R_TYPE(relocation.r_info);
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
        const bool is_pointer = type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT ||
                                (type == R_X86_64_64 && relocation.r_addend == 0);
        if (is_pointer && ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT)
          visit(names + symbol.st_name, at<void*>(relocation.r_offset), type == R_X86_64_JUMP_SLOT);
      }
    }
  }
};

uint64_t libraries_ever_loaded() {
  uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* found) {
        *static_cast<uint64_t*>(found) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

Image image_with(const void* address) {
  for (Image& image : Image::all()) {
    if (image.segment_with(PT_LOAD, address) != nullptr) return std::move(image);
  }
  TORCH_CHECK(false, "an address to divert is in no loaded library");
}

template <typename Word>
void store(const Image& image, Word* slot, Word value) {
  const auto page_bytes = static_cast<uintptr_t>(getpagesize());
  char* page = reinterpret_cast<char*>(slot) - reinterpret_cast<uintptr_t>(slot) % page_bytes;
  const Elf64_Word flags = image.segment_with(PT_LOAD, slot)->p_flags;
  const bool is_read_only =
      (flags & PF_W) == 0 || image.segment_with(PT_GNU_RELRO, page + page_bytes - 1) != nullptr;
  const int access = PROT_READ | ((flags & PF_X) != 0 ? PROT_EXEC : 0);
  TORCH_CHECK(!is_read_only || mprotect(page, page_bytes, access | PROT_WRITE) == 0,
              "the system forbids changing the tables of ", image.path);
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (is_read_only) mprotect(page, page_bytes, access);
}

void divert_imports(const Image& image, ImportRule rule) {
  // This waits for a library that is still being loaded, and keeps it loaded from now on.
  void* handle = dlopen(image.path.empty() ? nullptr : image.path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  const std::string library = image.name();
  image.for_each_import([&](const char* name, void** slot, bool is_lazy) {
    const Handler handler = rule(library, name);
    if (handler == nullptr) return;
    void* function = *slot;
    // Until its first call an import leads to the loader, which would then write over the stub.
    if (is_lazy && image.segment_with(PT_LOAD, function) != nullptr) {
      function = dlsym(handle, name);
      if (function == nullptr) function = dlsym(RTLD_DEFAULT, name);
    }
    if (function == nullptr) return;
    store(image, slot, stub_for({handler, function}));
    diverted_imports.emplace(library, name);
  });
}

}  // namespace

extern "C" [[gnu::used, gnu::visibility("hidden")]] void* ridgeline_enter_stub(
    uint32_t number, const uintptr_t* arguments) {
  const auto& [handler, function] = diversions[number];
  handler(arguments);
  return function;
}

void divert_new_imports(ImportRule rule) {
  static uint64_t libraries_seen = 0;
  static std::set<uintptr_t> bases_seen;
  const uint64_t libraries = libraries_ever_loaded();
  if (libraries == std::exchange(libraries_seen, libraries)) return;
  for (const Image& image : Image::all()) {
    const bool is_engine = image.segment_with(PT_LOAD, &ridgeline_stubs) != nullptr;
    if (!is_engine && bases_seen.insert(image.base).second) divert_imports(image, rule);
  }
}

bool is_import_diverted(std::string_view library_prefix, std::string_view symbol) {
  return std::ranges::any_of(diverted_imports, [&](const auto& import) {
    return import.first.starts_with(library_prefix) && import.second == symbol;
  });
}

void replace_import(std::string_view library_prefix, std::string_view symbol_prefix,
                    void* function) {
  for (const Image& image : Image::all()) {
    if (!image.name().starts_with(library_prefix)) continue;
    image.for_each_import([&](std::string_view name, void** slot, bool /*is_lazy*/) {
      if (name.starts_with(symbol_prefix)) store(image, slot, function);
    });
  }
}

void divert(void** slot, Handler handler) { overwrite(slot, stub_for({handler, *slot})); }

void divert_export(const char* library, const char* name, Handler handler) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  Dl_info info{};
  void* entry = nullptr;
  if (function == nullptr || dladdr1(function, &info, &entry, RTLD_DL_SYMENT) == 0 || !entry)
    return;
  const Image image = image_with(entry);
  const auto stub = reinterpret_cast<uintptr_t>(stub_for({handler, function}));
  store(image, &static_cast<Elf64_Sym*>(entry)->st_value, stub - image.base);
}

void overwrite(void** slot, void* function) { store(image_with(slot), slot, function); }

}  // namespace ridgeline::replay
