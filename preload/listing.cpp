#include "listing.h"

#include <cstdlib>
#include <cstring>
#include <new>

namespace ridgeline::preload {
namespace {

/// They are used again and never freed, so no lock is needed, which a fork could find held.
std::atomic<Listing*> newest_listing;

}  // namespace

Listing* Listing::of(DIR* stream) {
  Listing* listing = newest_listing;
  while (listing != nullptr && listing->stream_ != stream) listing = listing->older_;
  return listing;
}

Listing* Listing::claim(DIR* stream) {
  for (Listing* listing = newest_listing; listing != nullptr; listing = listing->older_) {
    DIR* none = nullptr;
    if (listing->stream_.compare_exchange_strong(none, stream)) return listing;
  }
  void* memory = std::malloc(sizeof(Listing));
  if (memory == nullptr) return nullptr;
  auto* listing = new (memory) Listing();
  listing->stream_ = stream;
  listing->older_ = newest_listing;
  while (!newest_listing.compare_exchange_weak(listing->older_, listing)) {
  }
  return listing;
}

void Listing::attach(DIR* stream) {
  detach(stream);
  const Place folder(dirfd(stream));
  Listing* listing = is_shadowed(folder) ? claim(stream) : nullptr;
  if (listing == nullptr) return;
  listing->size_ = listing->position_ = 0;
  dirent dots{.d_ino = folder.status().st_ino, .d_reclen = 24, .d_type = DT_DIR, .d_name = "."};
  listing->add(dots);
  dots.d_name[1] = '.';
  listing->add(dots);
  for_each_seen(folder, [&](const dirent& entry) { return listing->add(entry); });
}

void Listing::detach(DIR* stream) {
  if (Listing* listing = of(stream)) listing->stream_ = nullptr;
}

long Listing::add(const dirent& entry) {
  if (size_ + 2 * sizeof(dirent) > capacity_) {  // a caller may copy a whole `dirent`
    const size_t capacity = 2 * capacity_ + 4096;
    void* entries = std::realloc(entries_, capacity);
    if (entries == nullptr) return -ENOMEM;
    entries_ = static_cast<char*>(entries);
    capacity_ = capacity;
  }
  auto* copy = static_cast<dirent*>(std::memcpy(entries_ + size_, &entry, entry.d_reclen));
  size_ += entry.d_reclen;
  copy->d_off = static_cast<off_t>(size_);
  return 0;
}

dirent* Listing::next() {
  if (position_ >= size_) return nullptr;
  auto* entry = reinterpret_cast<dirent*>(entries_ + position_);
  position_ += entry->d_reclen;
  return entry;
}

}  // namespace ridgeline::preload
