#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ctq/event.hpp"
#include "util/text.hpp"
#include "worker/command_result.hpp"

namespace ctq::worker {

/// Returns `name` without non-ASCII bytes and '?': the part that Java prints the same under every encoding.
std::string strip_non_ascii(std::string_view name);

/// One status line, or one error about the task itself.
struct DspaceStatus {
    /// The handle of the object or item, its UUID if it has no handle, or the name as given if DSpace found no object.
    std::string subject;
    Outcome outcome = Outcome::success;
    std::string reason;
    /// The status line and the other lines of its result.
    OutputSample text;

    bool is_failure() const { return outcome == Outcome::fail || outcome == Outcome::error; }
};

/// What DSpace printed for one line of the scratch queue.
struct DspaceObject {
    std::string name;
    /// True once DSpace has printed "Curating id:" for it.
    bool is_started = false;
    /// The object's own status. If DSpace iterates over a container, the statuses of its contents follow.
    std::vector<DspaceStatus> statuses;
    /// The lines before its first status, which include the task's report under `-r -`.
    OutputSample report;
};

/// What one DSpace process printed.
struct DspaceOutput {
    /// In the order of the scratch queue.
    std::vector<DspaceObject> objects;
    std::optional<size_t> last_started_index;
    size_t started_count = 0;
    bool has_status = false;
    /// The line that best describes an exception since the last status or object, or "".
    std::string exception_line;
    /// True if DSpace attributed that exception to the task's work on an object.
    bool has_task_exception = false;
    OutputSample sample;
};

/// Parses the output of `dspace curate -q NAME -v` for one task on a batch of objects. DSpace exits 0 when a task
/// fails, so this output is the only source of outcomes. Memory is bounded by a sample for each status line.
class DspaceOutputParser {
public:
    DspaceOutputParser(std::string task, const StringList& objects,
                       size_t max_output_bytes = OutputSample::default_max_bytes);

    void parse_output(std::string_view bytes);
    /// Parses an unterminated last line, and moves the output out of the parser.
    DspaceOutput finish_parsing();

private:
    void parse_line(std::string_view line);
    /// Returns false if `line` has none of the messages that mark DSpace's progress.
    bool parse_message(std::string_view line);
    /// Returns false if `message` repeats the previous one. A console appender of log4j prints each message again.
    bool begin_message(std::string_view message);
    void begin_object(std::string_view printed_name);
    /// `message` is the text after "Curation task: ".
    void parse_status(std::string_view message, std::string_view line);
    void record_status(std::string_view subject, Outcome outcome, std::string reason, std::string_view line);
    void parse_other_line(std::string_view line);

    std::string task_;
    size_t max_output_bytes_;
    DspaceOutput output_;
    std::map<std::string, size_t, std::less<>> object_indexes_;
    /// The object that the next status lines belong to. Null after a name that matches no object or several.
    DspaceObject* current_object_ = nullptr;
    std::string line_;
    std::string previous_message_;
    /// True until a line closes the quote of a result. A result may contain any text, including status lines.
    bool is_in_result_ = false;
    /// The sample of the last message, if that is a recorded status with a result.
    OutputSample* result_sample_ = nullptr;
    /// The lines since a quote that seemed to close the result. They belong to it if another closing quote follows.
    std::string trailing_lines_;
    /// The specificity of `DspaceOutput::exception_line`.
    int exception_rank_ = 0;
};

}  // namespace ctq::worker
