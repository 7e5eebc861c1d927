#pragma once

#include <cstddef>

namespace ctq {

/// Allocations of at least this size from the default memory resource are backed by huge pages.
inline constexpr size_t huge_page_size = size_t{2} << 20;

}  // namespace ctq
