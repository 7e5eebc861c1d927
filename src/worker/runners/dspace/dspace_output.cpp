#include "worker/runners/dspace/dspace_output.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace ctq::worker {
namespace {

/// Enough for a line that contains the longest object twice.
constexpr size_t max_output_line_bytes = 2 * max_line_bytes + 1024;
constexpr size_t max_exception_line_bytes = 500;
constexpr size_t max_subject_bytes = 256;
constexpr int task_exception_rank = 3;

/// Returns the part of `line` after the first occurrence of `phrase`, or nothing if there is none.
std::optional<std::string_view> find_text_after(std::string_view line, std::string_view phrase) {
    const size_t phrase_index = line.find(phrase);
    return phrase_index == std::string_view::npos ? std::nullopt
                                                  : std::optional(line.substr(phrase_index + phrase.size()));
}

/// `status` is a code of DSpace's Curator: 0 success, 1 fail, 2 skip, -2 unset, and negative for other errors.
Outcome map_status_to_outcome(int status) {
    if (status == 0) return Outcome::success;
    if (status == 1) return Outcome::fail;
    return status == 2 || status == -2 ? Outcome::skip : Outcome::error;
}

/// Returns how specifically `line` describes an exception: 0 for not at all, up to `task_exception_rank`.
int rank_exception_line(std::string_view line) {
    if (line.contains("Error executing curation task '")) return task_exception_rank;
    if (line.starts_with('\t')) return 0;
    // A stack trace begins with the qualified name of the exception's class.
    const std::string_view class_name = line.substr(0, line.find(':'));
    const bool is_throwable = class_name.ends_with("Exception") || class_name.ends_with("Error");
    if (line.starts_with("Exception in thread ") || (is_throwable && !class_name.contains(' '))) return 2;
    return line.contains("Exception") ? 1 : 0;
}

void append_sample_line(OutputSample& sample, std::string_view line) {
    sample.append(line);
    sample.append("\n");
}

}  // namespace

std::string strip_non_ascii(std::string_view name) {
    std::string stripped_name(name);
    std::erase_if(stripped_name, [](char c) { return c == '?' || (c & 0x80) != 0; });
    return stripped_name;
}

DspaceOutputParser::DspaceOutputParser(std::string task, const StringList& objects, size_t max_output_bytes)
    : task_(std::move(task)), max_output_bytes_(max_output_bytes) {
    for (const std::string& name : objects) {
        object_indexes_[name] = output_.objects.size();
        output_.objects.push_back({.name = name, .report = OutputSample(max_output_bytes)});
    }
}

void DspaceOutputParser::parse_output(std::string_view bytes) {
    output_.sample.append(bytes);
    while (!bytes.empty()) {
        const bool has_newline = bytes.contains('\n');
        line_ += consume_token(bytes, '\n');
        // Truncate the middle of a long line. Its last two bytes show whether the result's quote is closed.
        if (line_.size() > max_output_line_bytes + 2)
            line_.erase(max_output_line_bytes, line_.size() - max_output_line_bytes - 2);
        if (!has_newline) return;
        if (line_.ends_with('\r')) line_.pop_back();
        parse_line(line_);
        line_.clear();
    }
}

DspaceOutput DspaceOutputParser::finish_parsing() {
    if (!line_.empty()) parse_output("\n");
    return std::move(output_);
}

void DspaceOutputParser::parse_line(std::string_view line) {
    if (is_in_result_) {
        is_in_result_ = !line.ends_with('\'');
        if (result_sample_ != nullptr) append_sample_line(*result_sample_, line);
    } else if (!parse_message(line)) {
        parse_other_line(line);
    }
}

bool DspaceOutputParser::parse_message(std::string_view line) {
    if (const auto message = find_text_after(line, "Curation task: "); message && message->contains(" with status: ")) {
        parse_status(*message, line);
    } else if (const auto name = find_text_after(line, "Curating id: ")) {
        if (begin_message(*name)) begin_object(*name);
    } else if (line.contains(fmt::format("Task: '{}' does not resolve", task_))) {
        if (begin_message("does not resolve"))
            record_status("", Outcome::fail,
                          fmt::format("unknown task {}: DSpace has no task with that name", quote(task_)), line);
    } else if (line.contains(fmt::format("Task: '{}' initialization failure", task_))) {
        if (begin_message("initialization failure"))
            record_status("", Outcome::error, "DSpace could not initialize the task", line);
    } else if (line.contains("Ending curation. Elapsed time: ")) {
        begin_message("");
        current_object_ = nullptr;
    } else {
        return false;
    }
    return true;
}

bool DspaceOutputParser::begin_message(std::string_view message) {
    result_sample_ = nullptr;
    trailing_lines_.clear();
    // An exception that precedes a message was caught.
    output_.exception_line.clear();
    output_.has_task_exception = false;
    exception_rank_ = 0;
    return std::exchange(previous_message_, message) != message;
}

void DspaceOutputParser::begin_object(std::string_view printed_name) {
    std::vector<size_t> matches;
    if (const auto exact_match = object_indexes_.find(printed_name); exact_match != object_indexes_.end()) {
        matches = {exact_match->second};
    } else {
        for (const auto& [object, index] : object_indexes_) {
            if (object != strip_non_ascii(object) && strip_non_ascii(object) == strip_non_ascii(printed_name))
                matches.push_back(index);
        }
    }
    current_object_ = nullptr;
    if (matches.size() != 1 || output_.objects[matches.front()].is_started) return;
    current_object_ = &output_.objects[matches.front()];
    current_object_->is_started = true;
    output_.last_started_index = matches.front();
    ++output_.started_count;
}

void DspaceOutputParser::parse_status(std::string_view message, std::string_view line) {
    std::string_view status = find_text_after(message, " with status: ").value();
    const auto result = find_text_after(status, ". Result: '");
    is_in_result_ = result && !result->ends_with('\'');
    const std::string prefix = task_ + " performed on: ";
    if (!begin_message(message) || !message.starts_with(prefix)) return;

    message.remove_prefix(prefix.size());
    std::string_view subject = message.substr(0, message.find(" with status: "));
    subject = find_text_after(subject, "workflow item: ").value_or(subject);
    const std::string_view code = consume_token(status, '.');
    const Outcome outcome = map_status_to_outcome(parse_number<int>(code).value_or(-1));
    output_.has_status = true;
    record_status(subject, outcome, outcome == Outcome::success ? "" : fmt::format("status {:.20}", code), line);
    if (result && current_object_ != nullptr) result_sample_ = &current_object_->statuses.back().text;
}

void DspaceOutputParser::record_status(std::string_view subject, Outcome outcome, std::string reason,
                                       std::string_view line) {
    if (current_object_ == nullptr) return;
    std::string name(subject.substr(0, max_subject_bytes));
    std::erase_if(name, [](char c) { return c == '|' || is_control(c); });
    // For an object that it has not found, DSpace prints the given name, which may be long or misencoded.
    const bool is_own_status = current_object_->statuses.empty();
    if (is_own_status && (name.empty() || strip_non_ascii(subject) == strip_non_ascii(current_object_->name)))
        name = current_object_->name;
    if (name.empty()) return;
    current_object_->statuses.push_back({std::move(name), outcome, std::move(reason), OutputSample(max_output_bytes_)});
    append_sample_line(current_object_->statuses.back().text, line);
}

void DspaceOutputParser::parse_other_line(std::string_view line) {
    if (const int rank = rank_exception_line(line); rank > exception_rank_) {
        exception_rank_ = rank;
        output_.exception_line = line.substr(0, max_exception_line_bytes);
        output_.has_task_exception = rank == task_exception_rank;
    }
    if (output_.has_task_exception) result_sample_ = nullptr;
    if (current_object_ != nullptr && current_object_->statuses.empty())
        append_sample_line(current_object_->report, line);
    if (result_sample_ == nullptr) return;
    // The sample would omit lines beyond its size anyway.
    if (trailing_lines_.size() <= max_output_bytes_ || line.ends_with('\''))
        trailing_lines_.append(line).push_back('\n');
    if (line.ends_with('\'')) result_sample_->append(std::exchange(trailing_lines_, {}));
}

}  // namespace ctq::worker
