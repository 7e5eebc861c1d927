#pragma once

#include <map>
#include <optional>
#include <string>

#include "ctq/transfer.hpp"
#include "queue/export_frames.hpp"

// The format of `ctq export`, which docs/internals/format.md specifies. It is stored data: every released version must
// stay readable.

namespace ctq {

class ExportWriter final : public QueueSink {
public:
    explicit ExportWriter(Sink sink) : frames_(std::move(sink)) {}

    void begin_queue(const QueueHeader& header) override;
    void add_segment(uint64_t number, const Segment& segment) override;
    /// A running entry is written as if its attempt had not begun, because that attempt does not end in the copy.
    void add_entries(std::span<const ScannedEntry> entries) override;
    void append_to_list(SideList list, std::string_view bytes) override;
    void end_queue() override;
    /// Without this call, the output reads as truncated.
    void write_end() { frames_.write_end_frame(); }

    /// What consecutive entries share, apart from their lines.
    struct EntryAttributes {
        /// `infinite_future` if the ticket field has the enqueue time.
        Time enqueued_at = infinite_future;
        bool is_delayed = false;
        bool is_attached = false;
        bool is_cancelled = false;
        std::optional<JobState> job_state;

        bool operator==(const EntryAttributes&) const = default;
    };

private:
    void end_group();
    void flush_entries();
    void flush_list(SideList list);

    FrameWriter frames_;
    std::map<SideList, std::string> list_bytes_;
    std::string lines_;
    /// A line for each complete group of `lines_`.
    std::string states_;
    EntryAttributes group_attributes_;
    uint64_t group_size_ = 0;
};

/// Passes the queues of an export to `sink`. Throws `ErrorKind::invalid_data`, with `source_name` in the message, if
/// the export is truncated or invalid. That may happen after any number of calls to `sink`.
void read_export(const Source& source, std::string_view source_name, QueueSink& sink);

}  // namespace ctq
