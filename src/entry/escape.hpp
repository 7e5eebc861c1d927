#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

// A file name may contain bytes that a field cannot. Such an object is stored as `ctq-escaped:` and the percent-encoded
// name. Only a string that `escape_object` can produce is decoded, so every other object is literal.

namespace ctq {

/// Returns the stored form of the non-empty `name`, which is `name` itself unless it needs escaping.
std::string escape_object(std::string_view name);
bool needs_escaping(std::string_view name);

/// Returns the stored objects that `names` may refer to: each name, and its escaped form.
std::set<std::string, std::less<>> get_encoded_variants(const std::vector<std::string>& names);

/// Returns the name that the stored `object` encodes. This is the inverse of `escape_object`.
std::string unescape_object(std::string_view object);

inline constexpr std::string_view escape_prefix = "ctq-escaped:";
inline bool has_escape_prefix(std::string_view object) {
    return object.starts_with(escape_prefix);
}

}  // namespace ctq
