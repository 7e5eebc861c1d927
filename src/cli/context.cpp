#include "cli/context.hpp"

#include <boost/filesystem/operations.hpp>

#include <algorithm>

#include "cli/typo_checker.hpp"
#include "entry/syntax.hpp"
#include "history/audit_event_writer.hpp"
#include "history/retention.hpp"
#include "os/system.hpp"
#include "store/files/file_store.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

/// Returns the first that is set of `option_value`, the environment variable `variable_name` and `config_value`.
std::optional<std::string> resolve_setting(const std::optional<std::string>& option_value, const char* variable_name,
                                           const std::optional<std::string>& config_value = std::nullopt) {
    if (option_value) return option_value;
    auto value = os::get_env(variable_name);
    return value ? value : config_value;
}

/// True if `url` may contain a password or another credential: as `user:password@host`, or as a parameter, which may be
/// percent-encoded. libpq's are `password`, `sslpassword`, `oauth_client_secret`, `scram_client_key` and
/// `scram_server_key`.
bool may_hold_password(std::string_view url) {
    if (url.contains("password") || url.contains("secret") || url.contains("scram_") || url.contains('%')) return true;
    consume_token(url, ':');
    return url.contains('@') && url.find(':') < url.rfind('@');
}

}  // namespace

Context::Context(std::string_view program_name, const LocationOptions& locations, char** argv)
    : program_name_(program_name),
      config_(load_config(resolve_setting(locations.config_path, "CTQ_CONFIG"))),
      explicit_directory_(resolve_setting(locations.directory, "CTQ_DIR", config_.dir)),
      database_url_(resolve_setting(locations.database_url, "CTQ_DATABASE", config_.database).value_or("")) {
    if (database_url_ == no_database) database_url_.clear();
    // A parent process passes a URL with a password as a file; see `get_child_database_url`.
    if (database_url_.starts_with("/proc/")) database_url_ = os::File::open_input(database_url_).read_text();
    if (!database_url_.empty()) ensure_database_support(program_name, config_, argv);
}

std::string Context::create_secret_file(std::string_view secret) {
    const os::File& file = secret_files_.emplace_back(os::File::create_in_memory());
    // libpq ignores a password file that is readable by the group or by others.
    file.make_private();
    file.write_at(0, secret);
    return file.get_proc_path();
}

std::string Context::get_child_database_url() {
    if (database_url_ == config_.database.value_or("")) return "";
    if (database_url_.empty()) return no_database;
    return may_hold_password(database_url_) ? create_secret_file(database_url_) : database_url_;
}

StringList Context::make_password_file_environment() {
    const auto password = os::get_env("PGPASSWORD");
    if (database_url_.empty() || !password) return {};
    // The .pgpass format is host:port:database:user:password, with colons and backslashes escaped.
    std::string line = "*:*:*:*:";
    for (const char character : *password)
        line.append(character == ':' || character == '\\' ? 1 : 0, '\\').push_back(character);
    return {"PGPASSWORD=", "PGPASSFILE=" + create_secret_file(line + '\n')};
}

StringList Context::make_child_environment() {
    StringList variables = make_password_file_environment();
    if (os::get_env("CTQ_DATABASE") == database_url_ && may_hold_password(database_url_))
        variables.push_back("CTQ_DATABASE=" + get_child_database_url());
    return variables;
}

std::string Context::get_directory() const {
    return explicit_directory_ ? *explicit_directory_ : get_default_directory();
}

Store& Context::get_store() {
    if (store_) return *store_;
    store_ = database_url_.empty() ? files::open_store(get_directory(), make_store_options())
                                   : open_database(database_url_, make_store_options());
    return *store_;
}

void check_queue_name(const std::string& name) {
    if (const auto result = validate_queue_name(name); !result)
        throw_error(ErrorKind::invalid_data, "invalid queue name {}: {}", quote(name), result.error());
}

bool Context::check_queue(const std::string& name, QueueInspector& store) const {
    check_queue_name(name);
    if (store.has_queue(name)) return true;
    if (config_.queues.contains(name)) return false;
    std::vector<std::string> known_queues = store.list_queues();
    for (const auto& [configured_name, settings] : config_.queues) known_queues.push_back(configured_name);
    throw_error(ErrorKind::not_found, "there is no queue {} in {}{}", quote(name), store.describe_location(),
                known_queues.empty() ? ", nor any other; is that the right --dir?"
                                     : format_suggestion(name, remove_numbered_variants(name, known_queues)));
}

std::vector<std::string> Context::list_existing_queues() {
    if (database_url_.empty() && explicit_directory_ && !boost::filesystem::exists(*explicit_directory_)) {
        throw_error(ErrorKind::not_found,
                    "there is no queue directory {}; check the path, or enqueue something to create it",
                    *explicit_directory_);
    }
    return get_store().list_queues();
}

std::vector<std::string> Context::resolve_queues(std::vector<std::string> requested_queues) {
    if (requested_queues.empty()) return list_existing_queues();
    for (const std::string& queue : requested_queues) check_queue(queue);
    std::ranges::sort(requested_queues);
    requested_queues.erase(std::unique(requested_queues.begin(), requested_queues.end()), requested_queues.end());
    return requested_queues;
}

ExitCode Context::for_each_selected_queue(const StringList& operands, bool select_all,
                                          const std::function<void(const std::string&)>& process_queue) {
    if (operands.size() != (select_all ? 0 : 1)) throw_error(ErrorKind::usage, "expected either one queue or --all");
    if (!select_all) {
        check_queue(operands.front());
        process_queue(operands.front());
        return ExitCode::ok;
    }
    return for_each_queue(list_existing_queues(), process_queue);
}

ExitCode Context::for_each_queue(const StringList& queues,
                                 const std::function<void(const std::string&)>& process_queue) const {
    ExitCode exit_code = ExitCode::ok;
    for (const std::string& queue : queues) {
        try {
            process_queue(queue);
        } catch (const Error& error) {
            print_warning(error.what());
            exit_code = to_exit_code(error.kind());
        }
    }
    return exit_code;
}

ExitCode Context::inspect_queues(const StringList& queues, QueueParts parts,
                                 const std::function<void(const std::string&)>& inspect_queue) {
    ExitCode exit_code = ExitCode::ok;
    get_store().inspect_queues(queues, parts, [&](const std::string& queue) {
        if (const ExitCode result = for_each_queue({queue}, inspect_queue); result != ExitCode::ok) exit_code = result;
    });
    return exit_code;
}

void Context::record_action(const std::string& queue, Outcome action, std::string reason) {
    AuditEventWriter writer({action, get_store().now(), std::move(reason)},
                            [&](std::string_view event) { get_store().record_events(queue, event); });
    writer.record_action();
    writer.flush();
}

void Context::prune_history(const std::string& queue) {
    if (const auto retention = config_.get_queue_config(queue).history_retention)
        history::prune_or_warn(get_store(), queue, *retention, make_warning_handler());
}

void Context::print_info(std::string_view message) const {
    if (os::is_terminal(os::standard_error)) print_warning(message);
}

}  // namespace ctq::cli
