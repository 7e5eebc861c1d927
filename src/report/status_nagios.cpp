#include "report/status_nagios.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <ranges>

#include "util/text.hpp"

namespace ctq::report {
namespace {

/// NRPE 2 passes on only 1 KiB, which must include the performance data, and Nagios reads only 8 KiB.
constexpr size_t max_nagios_text_bytes = 600;
constexpr size_t max_nagios_detail_lines = 10;

/// Makes `text` one line of bounded length without '|', which would begin the performance data.
std::string escape_nagios_text(std::string_view text) {
    std::string line = escape_control_characters(text);
    boost::replace_all(line, "\n", "; ");
    boost::replace_all(line, "|", "\\x7c");
    if (line.size() <= max_nagios_text_bytes) return line;
    line.resize(max_nagios_text_bytes);
    while (!is_utf8(line)) line.pop_back();
    return line + "...";
}

uint64_t sum_queue_counts(const std::vector<QueueStatus>& statuses,
                          const std::function<uint64_t(const QueueStatus&)>& get_count) {
    uint64_t total = 0;
    for (const QueueStatus& status : statuses) total += get_count(status);
    return total;
}

/// Each item is `label=value[unit];warning;critical;minimum`. The values are totals, so the labels do not vary with the
/// queues.
std::string format_performance_data(const StoreHealth& health, const std::vector<QueueStatus>& statuses,
                                    Duration max_age) {
    Duration oldest_age{};
    for (const QueueStatus& status : statuses)
        oldest_age = std::max(oldest_age, status.get_oldest_entry_age().value_or(0ms));
    std::string text = fmt::format(
        "queues={};;;0 pending={};;;0 running={};;;0 failed={};0;;0 rejected={};0;;0 oldest={}s;{};;0", statuses.size(),
        sum_queue_counts(statuses, &QueueStatus::pending_count),
        sum_queue_counts(statuses, [](const QueueStatus& status) { return status.running_entries.size(); }),
        sum_queue_counts(statuses, &QueueStatus::failed_count),
        sum_queue_counts(statuses,
                         [](const QueueStatus& status) { return status.rejected_count + status.invalid_line_count; }),
        oldest_age / 1s, max_age / 1s);
    if (health.available_bytes) text += fmt::format(" disk_available={}B;;;0", *health.available_bytes);
    return text;
}

}  // namespace

void print_nagios(const Sink& sink, const StoreHealth& health, const std::vector<QueueStatus>& statuses,
                  Duration max_age) {
    StringList lines = list_problems(health, statuses);
    std::string_view state = "WARNING";
    if (lines.empty()) state = health.unreadable_queues.empty() ? "OK" : "UNKNOWN";
    for (const auto& [queue, error] : health.unreadable_queues)
        lines.push_back(fmt::format("{}: the queue is unreadable: {}", queue, error.what()));
    if (lines.empty())
        lines.push_back(fmt::format("{} pending in {}",
                                    format_entry_count(sum_queue_counts(statuses, &QueueStatus::pending_count)),
                                    format_count(statuses.size(), "queue", "queues")));

    sink(fmt::format("CTQ {} - {}{} | {}\n", state, escape_nagios_text(lines.front()),
                     lines.size() > 1 ? fmt::format(" (and {} more)", lines.size() - 1) : "",
                     format_performance_data(health, statuses, max_age)));
    for (const std::string& line : lines | std::views::drop(1) | std::views::take(max_nagios_detail_lines))
        sink(escape_nagios_text(line) + "\n");
}

std::string format_nagios_failure(std::string_view message) {
    return "CTQ UNKNOWN - " + escape_nagios_text(message);
}

}  // namespace ctq::report
