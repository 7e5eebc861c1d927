#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ctq/bytes.hpp"
#include "util/hash.hpp"

// The container of an export: a version record, and then frames. A frame is a record with its kind, a number, and the
// size and hash of its payload, followed by the payload. The number of the last frame is the hash of all earlier
// records, so that a missing, repeated or reordered frame is detected too.

namespace ctq {

enum class FrameKind { queue, log, sealed_segment, states, entries, failed_list, rejected_list, end };

/// Applies to a frame's payload, both as it is stored and decompressed.
inline constexpr uint64_t max_frame_payload_bytes = uint64_t{256} << 20;

class FrameWriter {
public:
    /// Writes the version record.
    explicit FrameWriter(Sink sink);

    /// Throws `ErrorKind::io` if `content` exceeds `max_frame_payload_bytes`.
    void write_frame(FrameKind kind, std::string_view content, uint64_t number = 0);
    void write_end_frame() { write_frame(FrameKind::end, "", record_hash_.get_digest()); }

private:
    Sink sink_;
    StreamingHash record_hash_;
    std::string compressed_;
};

struct Frame {
    FrameKind kind = FrameKind::end;
    uint64_t number = 0;
    /// Decompressed.
    std::string content;
};

/// Its methods throw `CorruptionError`.
class FrameReader {
public:
    explicit FrameReader(Source source) : source_(std::move(source)) {}

    /// Call it first. Throws `ErrorKind::config` for a newer version.
    void read_version();
    /// Returns false at the last frame, after verifying that the input is complete and ends there.
    bool read_frame(Frame& frame);
    /// Returns the offset in the input of the frame that was read last.
    uint64_t frame_offset() const { return frame_offset_; }

private:
    bool fill_buffer();
    std::string read_line();
    void read_bytes(uint64_t size, std::string& bytes);

    Source source_;
    std::string buffer_ = std::string(size_t{256} * 1024, '\0');
    std::string_view unread_;
    uint64_t total_bytes_ = 0;
    uint64_t frame_offset_ = 0;
    StreamingHash record_hash_;
    std::string compressed_;
};

}  // namespace ctq
