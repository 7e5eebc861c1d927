#include "util/arena.hpp"

#include "ctq/error.hpp"

namespace ctq {

Arena::~Arena() {
    for (const std::span<char> page : pages_) memory_resource_->deallocate(page.data(), page.size());
}

void Arena::add_page() {
    if (pages_.size() == (uint64_t{1} << 32) / refs_per_page) {
        throw_error(ErrorKind::io,
                    "cannot hold more than 16 GiB of distinct entries; split the queue, or use --keep-duplicates");
    }
    free_bytes_ = pages_.empty() ? page_size / 16 : page_size;
    next_ref_ = static_cast<Ref>(pages_.size() * refs_per_page);
    pages_.emplace_back(static_cast<char*>(memory_resource_->allocate(free_bytes_)), free_bytes_);
}

}  // namespace ctq
