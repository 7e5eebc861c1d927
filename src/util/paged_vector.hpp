#pragma once

#include <bit>
#include <memory_resource>
#include <vector>

#include "util/pages.hpp"

namespace ctq {

/// An array that grows at its end, for millions of elements with random access. Its pages are huge pages, so an access
/// rarely misses the TLB, as it would in the small blocks of a `std::deque`. `push_back` invalidates references.
template <class Element>
class PagedVector {
public:
    size_t size() const { return size_; }
    Element& operator[](size_t index) { return pages_[index / page_length][index % page_length]; }
    const Element& operator[](size_t index) const { return pages_[index / page_length][index % page_length]; }

    void push_back(const Element& element) {
        if (size_ % page_length == 0) {
            pages_.emplace_back();
            // The first page grows with its contents, so that a small array stays small.
            if (size_ > 0) pages_.back().reserve(page_length);
        }
        pages_.back().push_back(element);
        ++size_;
    }

private:
    static constexpr size_t page_length = std::bit_ceil(huge_page_size / sizeof(Element));

    std::vector<std::pmr::vector<Element>> pages_;
    size_t size_ = 0;
};

}  // namespace ctq
