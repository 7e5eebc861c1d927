#pragma once

#include <cstdint>
#include <memory_resource>
#include <span>
#include <vector>

#include "util/pages.hpp"

namespace ctq {

/// A bump allocator for many small items that are freed together. Each is addressed by a 32-bit `Ref`, which limits the
/// total to 16 GiB. The first page is small; the later ones are huge pages from the default memory resource.
class Arena {
public:
    using Ref = uint32_t;

    Arena() = default;
    Arena(const Arena&) = delete;
    Arena& operator=(const Arena&) = delete;
    ~Arena();

    /// Allocates `size` bytes, at most 128 KiB, aligned to 4 bytes.
    Ref allocate(size_t size) {
        size = (size + alignment - 1) & ~(alignment - 1);
        if (size > free_bytes_) add_page();
        const Ref ref = next_ref_;
        next_ref_ += static_cast<Ref>(size / alignment);
        free_bytes_ -= size;
        return ref;
    }

    char* at(Ref ref) const { return pages_[ref / refs_per_page].data() + ref % refs_per_page * alignment; }

private:
    static constexpr size_t alignment = 4;
    static constexpr size_t page_size = huge_page_size;
    static constexpr size_t refs_per_page = page_size / alignment;

    void add_page();

    std::pmr::memory_resource* memory_resource_ = std::pmr::get_default_resource();
    std::vector<std::span<char>> pages_;
    Ref next_ref_ = 0;
    size_t free_bytes_ = 0;
};

}  // namespace ctq
