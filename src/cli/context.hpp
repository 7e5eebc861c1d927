#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/exit_code.hpp"
#include "cli/output/output.hpp"
#include "config/config.hpp"
#include "ctq/store.hpp"
#include "os/file.hpp"

namespace ctq::cli {

/// The values of `--dir`, `--config` and `--database`.
struct LocationOptions {
    std::optional<std::string> directory;
    std::optional<std::string> config_path;
    std::optional<std::string> database_url;
};

/// A command's environment: the configuration, the lazily opened store, standard output and messages.
class Context {
public:
    /// Loads the configuration. If a database is selected and this executable is not linked with libpq, executes the
    /// PostgreSQL build with `argv` and does not return.
    Context(std::string_view program_name, const LocationOptions& locations, char** argv);

    Output output;

    const Config& config() const { return config_; }
    /// True if a queue directory was specified, or if the file store is in use.
    bool has_directory() const { return explicit_directory_ || database_url_.empty(); }
    std::string get_directory() const;
    /// Empty if the file store is in use.
    const std::string& database_url() const { return database_url_; }
    /// Returns the value of `CTQ_DATABASE` with which a task's own ctq calls use this store, or "" if the configuration
    /// already selects it. A URL with a password is replaced by the path of an in-memory file, because a task may print
    /// its environment into the history.
    std::string get_child_database_url();
    /// Returns the NAME=VALUE overrides that keep database passwords out of a child that inherits this environment.
    StringList make_child_environment();
    /// Returns the NAME=VALUE overrides that replace `PGPASSWORD` with a `PGPASSFILE`. Empty without a database or a
    /// password.
    StringList make_password_file_environment();

    StoreOptions make_store_options() const { return {config_.effects, make_warning_handler(), config_.timings}; }
    Store& get_store();
    /// The next `get_store` opens a new connection.
    void close_store() { store_.reset(); }

    /// Returns whether the queue exists. Throws `ErrorKind::invalid_data` if `name` is invalid, and
    /// `ErrorKind::not_found` if the queue neither exists nor is configured.
    bool check_queue(const std::string& name) { return check_queue(name, get_store()); }
    bool check_queue(const std::string& name, QueueInspector& store) const;
    /// Throws `ErrorKind::not_found` if an explicitly specified directory does not exist, because an empty list would
    /// hide a wrong path.
    std::vector<std::string> list_existing_queues();
    /// Returns `requested_queues` checked, sorted and deduplicated, or all existing queues if it is empty.
    std::vector<std::string> resolve_queues(std::vector<std::string> requested_queues);

    /// Calls `process_queue` for each of `queues`. An `Error` in one queue is printed, and the others are still
    /// processed. Returns the exit code of the last error, or `ok`.
    ExitCode for_each_queue(const StringList& queues,
                            const std::function<void(const std::string&)>& process_queue) const;
    /// The same for an `inspect_queue` that only reads `parts`; see `QueueInspector::inspect_queues`.
    ExitCode inspect_queues(const StringList& queues, QueueParts parts,
                            const std::function<void(const std::string&)>& inspect_queue);
    /// Calls `process_queue` for the single queue in `operands`, or with `select_all` for every existing queue, as
    /// `for_each_queue` does. Throws `ErrorKind::usage` for any other number of operands.
    ExitCode for_each_selected_queue(const StringList& operands, bool select_all,
                                     const std::function<void(const std::string&)>& process_queue);

    /// Appends an event for `action` on the whole queue to its history, with the current account.
    void record_action(const std::string& queue, Outcome action, std::string reason = "");
    /// Removes the history that is older than the queue's `keep_history`, if that is set. A failure is only a warning.
    void prune_history(const std::string& queue);

    void print_warning(std::string_view message) const { print_message(program_name_, message); }
    WarningHandler make_warning_handler() const {
        return [program_name = program_name_](const std::string& message) { print_message(program_name, message); };
    }
    /// Prints `message` only if standard error is a terminal, so that cron sends no mail on success.
    void print_info(std::string_view message) const;

private:
    static constexpr const char* no_database = "none";

    /// Writes `secret` to an in-memory file that lasts until this process exits, and returns its /proc path.
    std::string create_secret_file(std::string_view secret);

    std::string_view program_name_;
    Config config_;
    std::optional<std::string> explicit_directory_;
    std::string database_url_;
    std::vector<os::File> secret_files_;
    std::unique_ptr<Store> store_;
};

/// Throws `ErrorKind::invalid_data` if `name` is not a valid queue name.
void check_queue_name(const std::string& name);

// Each executable links one of two definitions of these: main/with_libpq.cpp or main/without_libpq.cpp.

/// Returns if this executable is linked with libpq. Otherwise executes the one that is, with `argv`, or throws.
void ensure_database_support(std::string_view program_name, const Config& config, char** argv);
std::unique_ptr<ForwardTarget> open_database(const std::string& url, const StoreOptions& options);

}  // namespace ctq::cli
