#pragma once

#include <functional>
#include <utility>

#include "worker/runners/persistent_process.hpp"
#include "worker/runners/ssh/ssh_session.hpp"

namespace ctq::worker {

/// Connects a `PersistentProcess` to a command on a server.
class SshTransport final : public PersistentTransport {
public:
    /// Routes the output of `session`, which must outlive this object, to `process`. `on_answer` is called at the end
    /// of each run that the process has answered.
    SshTransport(SshSession& session, PersistentProcess& process, std::function<void()> on_answer)
        : session_(session), splitter_(session.command().make_answer_marker()), on_answer_(std::move(on_answer)) {
        session.set_output_sink([this, &process](std::string_view bytes) {
            splitter_.split_output(
                bytes, [&](std::string_view text) { process.on_stderr(text); },
                [&](std::string_view answers) { process.on_stdout(answers); });
        });
    }

    void begin_run(Run& run) override { session_.begin_run(run); }
    void send_requests(std::string_view request_lines, Duration timeout) override {
        session_.send_requests(request_lines, timeout);
    }

    void end_run() override {
        session_.end_run();
        on_answer_();
    }

    bool is_running() const override { return session_.is_running(); }
    bool is_input_consumed() const override { return !session_.has_unsent_request(); }
    bool has_program_changed() override { return session_.remote_status().has_program_changed; }
    void close_input(std::optional<Duration> timeout) override { session_.close_input(timeout); }
    void request_stop() override { session_.request_stop(); }

private:
    SshSession& session_;
    AnswerSplitter splitter_;
    std::function<void()> on_answer_;
};

}  // namespace ctq::worker
