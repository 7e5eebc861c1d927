#include "worker/runners/ssh/remote_script.hpp"

#include <utility>

#include <fmt/format.h>

#include "os/process_table.hpp"
#include "util/text.hpp"
#include "worker/runners/persistent_protocol.hpp"

namespace ctq::worker {
namespace {

constexpr std::string_view task_script =
#include "worker/runners/ssh/task.sh.inc"
    ;

int64_t ceil_to_seconds(Duration duration) {
    return std::chrono::ceil<std::chrono::seconds>(duration).count();
}

/// ssh cannot be restricted to a control socket: if the socket fails, it attempts a login, which `ProxyCommand=false`
/// makes fail. Returns true if `line` is about that attempt rather than the original error.
bool is_fallback_login_error(std::string_view line) {
    return line.contains("by UNKNOWN port 65535") || line.contains("kex_exchange_identification") ||
           line.contains("ControlSocket");
}

}  // namespace

std::string RemoteCommand::make_script() const {
    // The braces make the shell parse the whole script before executing it, so that it cannot parse the worker's
    // messages as shell code.
    const std::string setup_command =
        (working_directory.empty() ? "" : fmt::format("cd -- {} && ", quote_for_shell(working_directory))) + "export " +
        format_shell_command(environment) + " " + format_shell_command(task_environment);
    return fmt::format(
        "{{\nctq_setup() {{ {}; }}\nctq_command() {{ ctq_setup && ctq_exec {}; }}\nctq_program={} ctq_script={} "
        "ctq_run={} "
        "ctq_heartbeat_timeout={} ctq_grace_period={} ctq_persistent={}{}}}\n",
        setup_command, format_shell_command(arguments), quote_for_shell(arguments.front()),
        quote_for_shell(is_persistent ? find_script_argument(arguments).value_or("") : ""),
        os::format_run_marker(run_id), ceil_to_seconds(heartbeat_timeout), ceil_to_seconds(grace_period),
        is_persistent ? "yes" : "", task_script);
}

std::string RemoteCommand::make_end_marker() const {
    return fmt::format("\001{}\001", os::format_run_marker(run_id));
}

std::string RemoteCommand::make_answer_marker() const {
    return fmt::format("\002{}\002", os::format_run_marker(run_id));
}

Duration RemoteCommand::get_termination_bound() const {
    // The last heartbeat may take almost one `heartbeat_timeout` to arrive. The script then waits for another, and for
    // `grace_period` between SIGTERM and SIGKILL.
    return 1s * (2 * ceil_to_seconds(heartbeat_timeout) + ceil_to_seconds(grace_period) + 1);
}

std::string DelimitedOutput::extract_output(std::string_view bytes) {
    if (has_ended_) return "";
    std::string text = std::exchange(partial_marker_, {}).append(bytes);
    size_t marker_index = text.find(marker_);
    has_ended_ = marker_index != std::string::npos;
    if (!has_ended_) marker_index = text.rfind(marker_.front());
    if (marker_index == std::string::npos ||
        !(has_ended_ || marker_.starts_with(std::string_view(text).substr(marker_index))))
        return text;
    partial_marker_ = text.substr(marker_index);
    text.resize(marker_index);
    return text;
}

void AnswerSplitter::split_output(std::string_view bytes, const Sink& on_stderr, const Sink& on_answer) {
    const std::string text = std::exchange(partial_marker_, {}).append(bytes);
    std::string answers;
    for (std::string_view remaining_text = text; !remaining_text.empty();) {
        if (is_in_answer_) {
            is_in_answer_ = !remaining_text.contains('\n');
            answers.append(consume_token(remaining_text, '\n')).append(is_in_answer_ ? "" : "\n");
            continue;
        }
        size_t marker_index = remaining_text.find(marker_);
        is_in_answer_ = marker_index != std::string_view::npos;
        // Withhold the longest suffix that is a prefix of the marker.
        if (!is_in_answer_) marker_index = remaining_text.size() - std::min(remaining_text.size(), marker_.size() - 1);
        while (!is_in_answer_ && !marker_.starts_with(remaining_text.substr(marker_index))) ++marker_index;
        if (marker_index > 0) on_stderr(remaining_text.substr(0, marker_index));
        if (!is_in_answer_) partial_marker_ = remaining_text.substr(marker_index);
        remaining_text.remove_prefix(is_in_answer_ ? marker_index + marker_.size() : remaining_text.size());
    }
    if (!answers.empty()) on_answer(answers);
}

void RemoteStatus::parse_stderr(std::string_view bytes) {
    constexpr size_t max_line_length = 1000;
    while (!bytes.empty()) {
        const bool has_newline = bytes.contains('\n');
        line_ += consume_token(bytes, '\n').substr(0, max_line_length - line_.size());
        if (!has_newline) return;
        if (line_.ends_with('\r')) line_.pop_back();
        // Messages are matched anywhere in the line, because a login script may print text without a newline.
        if (line_.ends_with("ctq: ready")) {
            is_ready = true;
        } else if (line_.ends_with("ctq: missing")) {
            is_program_missing = true;
        } else if (const size_t match_index = line_.find("ctq: ended "); match_index != std::string::npos) {
            if (!exit_status) exit_status = parse_number<int>(std::string_view(line_).substr(line_.rfind(' ') + 1));
        } else if (line_.contains("ctq: pid ")) {
            pid = parse_number<int64_t>(std::string_view(line_).substr(line_.rfind(' ') + 1)).value_or(0);
        } else if (line_.ends_with("ctq: given")) {
            ++forwarded_request_count;
        } else if (line_.ends_with("ctq: changed")) {
            has_program_changed = true;
        } else if (line_.ends_with("ctq: unread")) {
            is_input_consumed = false;
        } else if (line_.ends_with("ctq: stopped")) {
            is_stopped = true;
        } else if (constexpr std::string_view survivors_prefix = "ctq: left "; line_.contains(survivors_prefix)) {
            surviving_pids = line_.substr(line_.find(survivors_prefix) + survivors_prefix.size());
        } else if (!line_.empty() && !is_fallback_login_error(line_)) {
            is_session_refused |= line_.contains("Session open refused by peer");
            last_error_ = line_;
        }
        line_.clear();
    }
}

std::string RemoteStatus::get_last_error() const {
    if (is_session_refused) return "it refuses to open a session; see MaxSessions in its sshd_config";
    if (last_error_.contains("Permission denied"))
        return last_error_ + " It refused the key; ssh must log in without a prompt.";
    if (last_error_.contains("Host key verification failed"))
        return last_error_ + " Its host key is unknown or has changed; check known_hosts.";
    return last_error_.empty() ? "the connection ended" : last_error_;
}

}  // namespace ctq::worker
