#pragma once

#include <optional>
#include <string>

#include "ctq/bytes.hpp"
#include "worker/command_line.hpp"

// The protocol between the worker and `sh -s` on a server. The shell reads task.sh from standard input, followed by the
// worker's messages. The script's messages are on standard error, and all of the command's output on standard output.
//
//   script -> worker   ready, or missing     whether the program exists
//   worker -> script   go                    starts the command; before it, a failure costs the entry no attempt
//   script -> worker   pid PID               the command has started
//   worker -> script   beat, beat, ...       heartbeats; an unknown message, end of file or a timeout ends the command
//   script -> worker   left PID...           the processes that it could not terminate, if there are any
//   script -> worker   ended STATUS          or "stopped" if the script terminated the command. Unless the command
//                                            succeeded, the script first verifies that all its processes have exited
//
// For a persistent command, the script forwards each message `>OBJECT` as an input line and reports `given`. The
// message `end` closes the command's input. Answers are on standard output, each after a marker. The script reports
// `unread` if the command exits with a request still in its input, and `changed` if at a heartbeat its program or
// script differs from the one that it started with.
//
// Standard output ends with a marker too, because a daemon of the command may keep the stream open indefinitely.

namespace ctq::worker {

inline constexpr std::string_view remote_shell = "exec sh -s";
inline constexpr std::string_view start_message = "go\n";
inline constexpr std::string_view heartbeat_message = "beat\n";
inline constexpr std::string_view end_of_input_message = "end\n";
inline constexpr std::string_view stop_message = "stop\n";
inline constexpr char request_prefix = '>';

/// The parameters of task.sh for one command.
struct RemoteCommand {
    StringList arguments;
    StringList environment;
    /// From the task's `env` and `cwd`.
    StringList task_environment;
    std::string working_directory;
    /// Unique among commands. It tags the environment of the process tree, and is part of both markers.
    int64_t run_id = 0;
    Duration heartbeat_timeout{};
    Duration grace_period{};
    bool is_persistent = false;

    /// Returns task.sh with these parameters, quoted for the shell.
    std::string make_script() const;
    /// Returns the marker that follows the command's output.
    std::string make_end_marker() const;
    /// Returns the marker that precedes each answer of a persistent command.
    std::string make_answer_marker() const;
    /// Returns the time after the last heartbeat by which the script has terminated the command, provided that the
    /// server is still scheduling processes.
    Duration get_termination_bound() const;
};

/// Extracts the part of a stream that precedes `marker`, which may be split across reads.
class DelimitedOutput {
public:
    explicit DelimitedOutput(std::string marker) : marker_(std::move(marker)) {}

    /// Returns the output in `bytes`, withholding a suffix that may be the start of the marker.
    std::string extract_output(std::string_view bytes);
    bool has_ended() const { return has_ended_; }

private:
    std::string marker_;
    std::string partial_marker_;
    bool has_ended_ = false;
};

/// Separates a persistent command's answers, each a line after `marker`, from its standard error.
class AnswerSplitter {
public:
    explicit AnswerSplitter(std::string marker) : marker_(std::move(marker)) {}
    /// Calls `on_stderr` for all standard error in `bytes` before it calls `on_answer`, once, for the answers.
    void split_output(std::string_view bytes, const Sink& on_stderr, const Sink& on_answer);

private:
    std::string marker_;
    std::string partial_marker_;
    bool is_in_answer_ = false;
};

/// The messages of the script and the errors of ssh, parsed from ssh's standard error.
class RemoteStatus {
public:
    void parse_stderr(std::string_view bytes);

    bool is_ready = false;
    bool is_program_missing = false;
    /// The command's pid on the server, or 0 before it has started.
    int64_t pid = 0;
    std::optional<int> exit_status;
    bool is_stopped = false;
    bool is_input_consumed = true;
    bool has_program_changed = false;
    uint64_t forwarded_request_count = 0;
    /// Separated by spaces.
    std::string surviving_pids;
    /// The server allows no more sessions on the connection.
    bool is_session_refused = false;

    bool has_ended() const { return exit_status || is_stopped; }

    /// Returns ssh's last error message, with a remedy for the common ones.
    std::string get_last_error() const;

private:
    std::string line_;
    std::string last_error_;
};

}  // namespace ctq::worker
