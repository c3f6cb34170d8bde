// Has a handler called before other people's functions, by changing the pointers that lead to them:
// a library's table of imports or of exports, or a class's table of virtual functions.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace ridgeline::replay {

/// Is given the call's first six integer or pointer arguments. The call then goes on unchanged.
using Handler = void (*)(const uintptr_t* arguments);

/// Null leaves the import alone. `library` is a file's name, without its folder.
using ImportRule = Handler (*)(std::string_view library, std::string_view symbol);

/// Applies the rule to each library that has been loaded since the last call. Cheap if none has.
void divert_new_imports(ImportRule rule);
bool is_import_diverted(std::string_view library_prefix, std::string_view symbol);

/// The library then calls `function` in place of its import. Nothing is done if it has none such.
void replace_import(std::string_view library_prefix, std::string_view symbol_prefix,
                    void* function);

/// For those who look the function up by name from now on. Nothing is done if it is not there.
void divert_export(const char* library, const char* name, Handler handler);

void divert(void** slot, Handler handler);
/// Even where the loader has made the slot read-only.
void overwrite(void** slot, void* function);

/// By the Itanium C++ ABI, a pointer to a virtual function holds its offset in the table, plus one.
template <typename Class, typename Method>
void** virtual_slot(const Class& object, Method method) {
  uintptr_t offset_bytes = 0;
  std::memcpy(&offset_bytes, &method, sizeof offset_bytes);
  return reinterpret_cast<void**>(*reinterpret_cast<char* const*>(&object) + offset_bytes - 1);
}

}  // namespace ridgeline::replay
