#include "entry/escape.hpp"

#include <fmt/format.h>

#include "util/text.hpp"

namespace ctq {
namespace {

bool is_valid_field(std::string_view name) {
    return !name.starts_with('-') && trim(name).size() == name.size() &&
           !contains_byte_if(name, [](char c) { return c == '|' || is_forbidden(c); });
}

std::string percent_encode(std::string_view name) {
    std::string text(escape_prefix);
    for (const char c : name) {
        const bool is_special = c == '|' || c == '%' || c == ' ' || is_control(c);
        text += is_special ? fmt::format("%{:02X}", static_cast<unsigned char>(c)) : std::string(1, c);
    }
    return text;
}

/// Returns `nullopt` unless `text` is exactly the result of `percent_encode` for some name.
std::optional<std::string> percent_decode(std::string_view text) {
    if (!has_escape_prefix(text)) return std::nullopt;
    std::string name;
    for (std::string_view remaining = text.substr(escape_prefix.size()); !remaining.empty();) {
        name += consume_token(remaining, '%');
        unsigned char byte = 0;
        if (remaining.size() < 2) continue;
        std::from_chars(remaining.begin(), remaining.begin() + 2, byte, 16);
        if (byte == 0) return std::nullopt;
        name += static_cast<char>(byte);
        remaining.remove_prefix(2);
    }
    return !name.empty() && percent_encode(name) == text ? std::optional(name) : std::nullopt;
}

}  // namespace

bool needs_escaping(std::string_view name) {
    if (!is_valid_field(name)) return true;
    // A name that is itself a valid encoding must be escaped, or `unescape_object` would decode it.
    return percent_decode(name).has_value();
}

std::string escape_object(std::string_view name) {
    return needs_escaping(name) ? percent_encode(name) : std::string(name);
}

std::set<std::string, std::less<>> get_encoded_variants(const std::vector<std::string>& names) {
    std::set<std::string, std::less<>> objects(names.begin(), names.end());
    for (const std::string& name : names) {
        if (!name.empty()) objects.insert(escape_object(name));
    }
    return objects;
}

std::string unescape_object(std::string_view object) {
    const auto name = percent_decode(object);
    return name && needs_escaping(*name) ? *name : std::string(object);
}

}  // namespace ctq
