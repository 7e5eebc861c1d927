#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "entry/reader.hpp"

// A simple, slow reference model of line parsing and deduplication, to compare with the implementation.

namespace ctq::model {

using Lines = std::vector<std::string>;

inline Lines split_string(const std::string& text, char separator) {
    Lines result(1);
    for (const char c : text) {
        if (c == separator) {
            result.emplace_back();
        } else {
            result.back() += c;
        }
    }
    return result;
}

inline std::string strip_blanks(const std::string& text) {
    const size_t first = text.find_first_not_of(" \t");
    return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

/// Returns the normalized line, "" for a skipped line, or "BAD" for an invalid one.
inline std::string normalize_line(std::string line) {
    const auto is_control = [](unsigned char c) { return (c < 32 && c != '\t') || c == 127; };
    if (line.size() > 65536 || std::ranges::any_of(line, is_control)) return "BAD";
    while (strip_blanks(line).starts_with("\xef\xbb\xbf")) line = strip_blanks(line).substr(3);
    if (line.find_first_not_of(" \t|") == std::string::npos) return "";

    Lines fields = split_string(line, '|');
    for (std::string& field : fields) field = strip_blanks(field);
    while (fields.size() > 4 && fields.back().empty()) fields.pop_back();
    if (fields.size() != 4 || fields[3].empty() || fields[3][0] == '-') return "BAD";

    std::string tasks;
    for (const std::string& task_token : split_string(fields[2], ',')) {
        const std::string name = strip_blanks(task_token);
        if (name.starts_with('-') || name.find_first_of(" \t\"'") != std::string::npos) return "BAD";
        if (!name.empty()) tasks += (tasks.empty() ? "" : ",") + name;
    }
    std::string normalized =
        (fields[0].empty() ? "unknown" : fields[0]) + "|" + fields[1] + "|" + tasks + "|" + fields[3];
    if (tasks.empty() || normalized.size() > 65536) return "BAD";
    std::string lowercase = normalized;
    for (char& c : lowercase) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return lowercase == "user|ticket|task|object" ? "" : normalized;
}

/// Returns, for each line that is not skipped, its index and then its normalized form, or "BAD" and its bytes.
inline Lines read_expected(const std::string& text) {
    std::string with_line_feeds;
    for (size_t i = 0; i < text.size(); ++i) {
        if (text[i] != '\n' || i == 0 || text[i - 1] != '\r') with_line_feeds += text[i] == '\r' ? '\n' : text[i];
    }
    Lines result;
    size_t line_index = 0;
    for (const std::string& line : split_string(with_line_feeds, '\n')) {
        const std::string normalized = normalize_line(line);
        if (!normalized.empty())
            result.push_back(std::to_string(line_index) + " " + (normalized == "BAD" ? normalized + line : normalized));
        ++line_index;
    }
    return result;
}

/// Returns the output of `EntryReader` in the format of `read_expected`.
inline Lines read_actual(const std::string& text) {
    std::vector<std::pair<uint64_t, std::string>> lines;
    EntryReader reader(make_string_source(text));
    for (Block block; reader.read_block(block);) {
        reader.finish_overlong_line(block);
        for (const ScannedEntry& scanned : block.entries) {
            const Entry& entry = scanned.entry;
            std::string line(entry.user());
            for (const std::string_view field : {entry.ticket_field(), entry.tasks(), entry.object()})
                line.append("|").append(field);
            lines.emplace_back(scanned.id, line);
        }
        for (const InvalidLine& invalid_line : block.invalid_lines)
            lines.emplace_back(invalid_line.line_index, "BAD" + text.substr(invalid_line.offset, invalid_line.length));
    }
    std::ranges::sort(lines);
    Lines result;
    for (const auto& [line_index, line] : lines) result.push_back(std::to_string(line_index) + " " + line);
    return result;
}

/// Returns whether each of the normalized `lines` is delivered. "purge" is destructive, and "removeaip" also affects
/// others.
inline std::vector<bool> get_expected_deliveries(const Lines& lines) {
    const auto has_task = [](const Entry& entry, const char* task) { return entry.tasks().contains(task); };
    std::vector<bool> delivered;
    for (const std::string& line : lines) {
        const Entry entry(line);
        bool is_delivered = true;
        for (size_t i = delivered.size(); i-- > 0;) {
            const Entry earlier(lines[i]);
            if (!delivered[i]) continue;
            is_delivered = earlier.get_dedup_key() != entry.get_dedup_key();
            if (!is_delivered) break;
            if (earlier.tasks() == entry.tasks()) continue;
            if (has_task(earlier, "removeaip") || has_task(entry, "removeaip")) break;
            if (earlier.object() == entry.object() && (has_task(earlier, "purge") || has_task(entry, "purge"))) break;
        }
        delivered.push_back(is_delivered);
    }
    return delivered;
}

}  // namespace ctq::model
