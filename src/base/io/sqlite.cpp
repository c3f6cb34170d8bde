#include "base/io/sqlite.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <algorithm>
#include <set>

#include "ridgeline/error.h"

namespace ridgeline {

bool Database::Row::has(int column) const {
  return sqlite3_column_type(statement_, column) != SQLITE_NULL;
}
int64_t Database::Row::integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}
std::string_view Database::Row::text(int column) const {
  const unsigned char* text = sqlite3_column_text(statement_, column);
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

Database::Database(const std::string& uri, int flags) : handle_(nullptr, sqlite3_close) {
  sqlite3* handle = nullptr;
  const int status =
      sqlite3_open_v2(uri.c_str(), &handle, flags | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(handle);
  check(status);
}

Database Database::from_file(const std::string& path) {
  std::string uri = "file:";
  for (const char c : path) uri += fmt::format("%{:02x}", static_cast<unsigned char>(c));
  return {uri + "?immutable=1", SQLITE_OPEN_READONLY};  // no lock or journal beside the user's file
}

Database Database::from_bytes(std::string bytes) {
  constexpr size_t kJournalModeAt = 18;
  if (bytes.size() > kJournalModeAt + 1)
    bytes[kJournalModeAt] = bytes[kJournalModeAt + 1] = 1;  // memory has no WAL
  Database database(":memory:", SQLITE_OPEN_READWRITE);
  database.bytes_ = std::make_unique<std::string>(std::move(bytes));
  const auto size = static_cast<int64_t>(database.bytes_->size());
  database.check(sqlite3_deserialize(database.handle_.get(), "main",
                                     reinterpret_cast<unsigned char*>(database.bytes_->data()),
                                     size, size, SQLITE_DESERIALIZE_READONLY));
  return database;
}

void Database::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE) return;
  throw Error(fmt::format("the database cannot be read ({}). Export or copy it again.",
                          sqlite3_errmsg(handle_.get())));
}

void Database::query(const std::string& sql, const std::function<void(const Row&)>& visit) const {
  sqlite3_stmt* prepared = nullptr;
  check(sqlite3_prepare_v2(handle_.get(), sql.c_str(), -1, &prepared, nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
  int status = 0;
  while ((status = sqlite3_step(prepared)) == SQLITE_ROW) visit(Row(prepared));
  check(status);
}

std::vector<std::string> Database::tables() const {
  std::vector<std::string> names;
  query("SELECT name FROM sqlite_master WHERE type = 'table'",
        [&](const Row& row) { names.emplace_back(row.text(0)); });
  return names;
}

bool Database::has_table(const std::string& table) const {
  return std::ranges::count(tables(), table) > 0;
}

void Database::for_each(const std::string& table, const std::vector<std::string>& columns,
                        const std::function<void(const Row&)>& visit) const {
  if (!has_table(table)) return;
  std::set<std::string> present;
  query("PRAGMA table_info(" + table + ")", [&](const Row& row) { present.emplace(row.text(1)); });
  std::string list;
  for (const std::string& column : columns)
    list += (list.empty() ? "" : ", ") + (present.contains(column) ? '"' + column + '"' : "NULL");
  query("SELECT " + list + " FROM " + table, visit);
}

}  // namespace ridgeline
