#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ctq/bytes.hpp"
#include "os/file.hpp"

namespace ctq::os {

/// Buffers the lines of an enqueue: up to 2 MiB in memory, and beyond that in a temporary file.
class Spool {
public:
    /// `choose_directory` is called when a file is first needed. If it returns a non-empty path, the file is created
    /// there, so that the store can link it instead of copying it.
    explicit Spool(std::function<std::string()> choose_directory = nullptr)
        : choose_directory_(std::move(choose_directory)) {}

    /// Appends the concatenation of `parts`, and a line feed.
    template <class... Parts>
    void add_line(const Parts&... parts) {
        if (current_block_.size() + (parts.size() + ...) >= block_bytes) flush_block();
        (current_block_.append(parts), ...).push_back('\n');
        ++line_count_;
    }

    uint64_t line_count() const { return line_count_; }
    /// The spool must outlive the payload, and `add_line` must not be called afterwards.
    EnqueuePayload make_payload();

private:
    static constexpr size_t block_bytes = size_t{256} * 1024;

    void flush_block();
    void write_block(std::string_view block);

    std::function<std::string()> choose_directory_;
    uint64_t line_count_ = 0;
    /// Empty once `file_` is open.
    std::vector<std::string> memory_blocks_;
    File file_;
    bool is_linkable_ = false;
    uint64_t writeback_offset_ = 0;
    /// The end offset of each block in `file_`. Every block ends with a complete line.
    std::vector<uint64_t> block_end_offsets_;
    std::string current_block_;
};

}  // namespace ctq::os
