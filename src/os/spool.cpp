#include "os/spool.hpp"

#include <utility>

namespace ctq::os {

void Spool::write_block(std::string_view block) {
    const uint64_t start_offset = block_end_offsets_.empty() ? 0 : block_end_offsets_.back();
    file_.write_at(start_offset, block);
    const uint64_t end_offset = block_end_offsets_.emplace_back(start_offset + block.size());
    if (!is_linkable_ || end_offset - writeback_offset_ < (uint64_t{1} << 20)) return;
    file_.start_writeback(writeback_offset_, end_offset - writeback_offset_);
    writeback_offset_ = end_offset;
}

void Spool::flush_block() {
    constexpr size_t max_memory_blocks = 8;
    if (!file_ && memory_blocks_.size() == max_memory_blocks) {
        if (const std::string directory = choose_directory_ ? choose_directory_() : ""; !directory.empty())
            file_ = File::create_unnamed(directory);
        is_linkable_ = static_cast<bool>(file_);
        if (!file_) file_ = File::create_temporary();
        for (const std::string& block : std::exchange(memory_blocks_, {})) write_block(block);
    }
    if (file_) {
        write_block(current_block_);
    } else {
        memory_blocks_.push_back(std::move(current_block_));
    }
    current_block_.clear();
    current_block_.reserve(block_bytes);
}

EnqueuePayload Spool::make_payload() {
    if (file_ && !current_block_.empty()) flush_block();
    const auto write_lines = [this](const Sink& sink) {
        for (const std::string& block : memory_blocks_) sink(block);
        std::string buffer;
        uint64_t start_offset = 0;
        for (const uint64_t end_offset : block_end_offsets_) {
            buffer.resize(end_offset - start_offset);
            file_.read_at(std::exchange(start_offset, end_offset), buffer);
            sink(buffer);
        }
        sink(current_block_);
    };
    return {.entry_count = line_count_, .write_lines = write_lines, .file = is_linkable_ ? &file_ : nullptr};
}

}  // namespace ctq::os
