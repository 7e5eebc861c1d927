#include "queue/import.hpp"

#include <algorithm>
#include <array>

#include "queue/export_format.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

/// Passes the queues that are empty or missing in the store to an `ImportTransaction`, and skips the others.
class QueueImporter final : public QueueSink {
public:
    explicit QueueImporter(Store& store) : store_(store), transaction_(store.begin_import()) {}

    void begin_queue(const QueueHeader& header) override {
        is_staging_ = try_step([&] {
            check_empty(header.name);
            transaction_->begin_queue(header);
        });
        if (is_staging_) staged_queues_.push_back(header.name);
    }
    void add_segment(uint64_t number, const Segment& segment) override {
        if (is_staging_) transaction_->add_segment(number, segment);
    }
    void add_entries(std::span<const ScannedEntry> entries) override {
        if (is_staging_) transaction_->add_entries(entries);
    }
    void append_to_list(SideList list, std::string_view bytes) override {
        if (is_staging_) transaction_->append_to_list(list, bytes);
    }
    void end_queue() override {
        if (is_staging_) transaction_->end_queue();
    }

    ImportResult publish_queues() {
        for (const std::string& queue : staged_queues_) {
            // The check is repeated under the locks of the deletion, because entries may have arrived meanwhile.
            const auto replace_empty_queue = [&] {
                if (store_.has_queue(queue)) store_.delete_queue(queue, [&] { check_empty(queue); });
                transaction_->publish_queue(queue);
            };
            if (try_step(replace_empty_queue)) ++result_.queue_count;
        }
        transaction_->commit();
        return std::move(result_);
    }

private:
    void check_empty(const std::string& queue) {
        if (const std::string_view content = describe_queue_content(store_, queue); !content.empty()) {
            throw_error(ErrorKind::usage,
                        "cannot import queue {}: it already has {} in {}; to replace it, first run: ctq delete {} "
                        "--force",
                        quote(queue), content, store_.describe_location(), quote_for_shell(queue));
        }
    }

    /// Returns false if `step` has refused its queue.
    bool try_step(const std::function<void()>& step) {
        try {
            step();
            return true;
        } catch (const Error& error) {
            constexpr std::array rejection_kinds{ErrorKind::usage, ErrorKind::held, ErrorKind::corruption};
            if (!std::ranges::contains(rejection_kinds, error.kind())) throw;
            result_.rejections.push_back(error);
            return false;
        }
    }

    Store& store_;
    std::unique_ptr<ImportTransaction> transaction_;
    StringList staged_queues_;
    bool is_staging_ = false;
    ImportResult result_;
};

}  // namespace

std::string_view describe_queue_content(QueueInspector& store, const std::string& queue) {
    bool has_entries = false;
    const auto detect_entries = [&](std::span<ScannedEntry> block) {
        has_entries |= !block.empty();
        return !has_entries;
    };
    store.scan_delayed(queue, detect_entries);
    const uint64_t invalid_line_count = store.scan_pending(queue, detect_entries, ignore);
    std::array<char, 1> first_byte{};
    if (has_entries) return "entries";
    if (invalid_line_count > 0 || store.read_list(queue, SideList::rejected)(first_byte) > 0) return "invalid lines";
    return store.open_history(queue)->get_size_bytes() > 0 || store.read_list(queue, SideList::failed)(first_byte) > 0
               ? "a history"
               : "";
}

ImportResult import_queues(Store& store, const Source& source, std::string_view source_name) {
    QueueImporter importer(store);
    read_export(source, source_name, importer);
    return importer.publish_queues();
}

}  // namespace ctq
