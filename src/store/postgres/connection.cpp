#include "store/postgres/connection.hpp"

#include <algorithm>
#include <array>
#include <boost/endian/conversion.hpp>
#include <cassert>
#include <utility>

#include "ctq/error.hpp"
#include "store/postgres/statements.hpp"
#include "util/text.hpp"

namespace ctq::postgres {
namespace {

constexpr Oid bytea_type = 17;
constexpr Oid bigint_type = 20;
constexpr Oid bytea_array_type = 1001;
constexpr Oid bigint_array_type = 1016;

/// The SQLSTATEs for a missing schema, table, function and unique index, all of which a restore drops for a while.
constexpr std::array<std::string_view, 4> missing_object_states{"3F000", "42P01", "42883", "42P10"};

template <class Number>
void append_big_endian(std::string& output, Number number) {
    boost::endian::native_to_big_inplace(number);
    output.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_array_element(std::string& output, int64_t number) {
    append_big_endian(output, int32_t{sizeof number});
    append_big_endian(output, number);
}

void append_array_element(std::string& output, std::string_view text) {
    append_big_endian(output, static_cast<int32_t>(text.size()));
    output += text;
}

template <class Items>
std::string encode_array(Oid element_type, const Items& items) {
    std::string output;
    // The header of a binary array: dimension count, null flag, element type, element count and lower bound.
    for (const size_t header_field : {size_t{1}, size_t{0}, size_t{element_type}, items.size(), size_t{1}})
        append_big_endian(output, static_cast<int32_t>(header_field));
    for (const auto& item : items) append_array_element(output, item);
    return output;
}

/// Throws `ErrorKind::config` if `url` is malformed. The message does not quote `url`, and replaces libpq's, which
/// could reveal a password: libpq quotes the text that it cannot parse, and parses part of a password as a host name if
/// it contains an unescaped `@` or `/`.
void check_url(const std::string& url) {
    std::string_view authority_and_path = url;
    authority_and_path.remove_prefix(authority_and_path.contains("://") ? authority_and_path.find("://") + 3
                                                                        : authority_and_path.size());
    const size_t at_sign_index = authority_and_path.find('@');
    const bool is_at_sign_in_query = authority_and_path.find('/') < authority_and_path.find('?') &&
                                     authority_and_path.find('?') < at_sign_index &&
                                     authority_and_path.find('=') < at_sign_index;
    const bool has_unescaped_delimiter =
        at_sign_index != std::string_view::npos && !is_at_sign_in_query &&
        (authority_and_path.find('/') < at_sign_index ||
         authority_and_path.find('@', at_sign_index + 1) < authority_and_path.find('?', at_sign_index));
    const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> parsed_options(
        PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
    if (has_unescaped_delimiter || !parsed_options) {
        throw_error(ErrorKind::config,
                    "malformed database URL: expected postgresql://USER@HOST/NAME, with special characters "
                    "percent-encoded; store the password in ~/.pgpass");
    }
}

std::string_view get_error_field(const PGresult* result, int field) {
    const char* text = PQresultErrorField(result, field);
    return text == nullptr ? "" : text;
}

std::string join_lines(std::string_view message) {
    std::string line;
    while (!message.empty()) line.append(line.empty() ? "" : " ").append(trim(consume_token(message, '\n')));
    return line;
}

/// Returns true if the server at `url` is running and has rejected the login of `failed_connection`. libpq reports no
/// SQLSTATE for a failed connection. A ping would send the password again, so it is used only if none was requested.
bool is_login_rejected(const PGconn* failed_connection, const std::string& url) {
    const std::array<const char*, 3> keys{"connect_timeout", "dbname", nullptr};
    const std::array<const char*, 3> values{"2", url.c_str(), nullptr};
    return PQconnectionUsedPassword(failed_connection) != 0 || PQpingParams(keys.data(), values.data(), 1) == PQPING_OK;
}

/// `version` is in the format of `PQserverVersion`.
void check_version(std::string_view component, int version) {
    constexpr int min_major_version = 14;
    if (const int major_version = version / 10000; major_version < min_major_version) {
        throw_error(ErrorKind::config, "cannot use {}: it has version {}, and ctq needs PostgreSQL {} or later",
                    component, major_version, min_major_version);
    }
}

std::string make_prefetch_key(const char* sql, std::initializer_list<Parameter> parameters) {
    std::string key = fmt::format("{}", fmt::ptr(sql));
    for (const Parameter& parameter : parameters) append_array_element(key, parameter.bytes);
    return key;
}

bool is_success(const PGresult* result) {
    const ExecStatusType status = PQresultStatus(result);
    return status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK;
}

}  // namespace

Parameter Parameter::from_bigint(int64_t number) {
    std::string bytes;
    append_big_endian(bytes, number);
    return {bigint_type, bytes};
}

Parameter::Parameter(std::string_view text) : Parameter(bytea_type, std::string(text)) {}
Parameter::Parameter(const Int64Array& numbers) : Parameter(bigint_array_type, encode_array(bigint_type, numbers)) {}
Parameter::Parameter(const ByteaArray& strings) : Parameter(bytea_array_type, encode_array(bytea_type, strings)) {}

void QueryResult::read_cell(int row, int column, std::string_view& text) const {
    text = {PQgetvalue(result_.get(), row, column), static_cast<size_t>(PQgetlength(result_.get(), row, column))};
}

void QueryResult::read_cell(int row, int column, int64_t& number) const {
    std::string_view bytes;
    read_cell(row, column, bytes);
    uint64_t value = 0;
    for (const char byte : bytes) value = value << 8 | static_cast<unsigned char>(byte);
    number = static_cast<int64_t>(value);
}

void QueryResult::read_cell(int row, int column, bool& flag) const {
    int64_t number = 0;
    read_cell(row, column, number);
    flag = number != 0;
}

void QueryResult::read_cell(int row, int column, Time& time) const {
    int64_t milliseconds = 0;
    read_cell(row, column, milliseconds);
    time = Time{Duration{milliseconds}};
}

uint64_t QueryResult::affected_row_count() const {
    return parse_number<uint64_t>(PQcmdTuples(result_.get())).value_or(0);
}

void Connection::open_connection(const std::string& url, const char* target_session_attrs) {
    // The keys before `dbname` are defaults, which `url` overrides. With them, a network failure is detected within
    // seconds.
    const std::array<const char*, 9> keys{"connect_timeout",      "keepalives_idle",  "keepalives_interval",
                                          "keepalives_count",     "tcp_user_timeout", "fallback_application_name",
                                          "target_session_attrs", "dbname",           nullptr};
    const std::array<const char*, 9> values{"10",        "4",    "2", "3", "10000", "ctq", target_session_attrs,
                                            url.c_str(), nullptr};
    decltype(connection_) new_connection(PQconnectdbParams(keys.data(), values.data(), 1), PQfinish);
    if (!connection_ || PQstatus(new_connection.get()) == CONNECTION_OK) connection_ = std::move(new_connection);
}

Connection::Connection(const std::string& url, WarningHandler warn) : warn_(std::move(warn)) {
    check_version("libpq", PQlibVersion());
    check_url(url);
    open_connection(url, nullptr);
    if (PQstatus(connection_.get()) != CONNECTION_OK) {
        throw Error(ErrorKind::unavailable,
                    "cannot connect to the database: " + join_lines(PQerrorMessage(connection_.get())),
                    is_login_rejected(connection_.get(), url) ? EACCES : 0);
    }
    // If `url` lists several hosts, prefer the primary. The standby connection is kept if there is none, for read-only
    // commands.
    if (is_standby()) open_connection(url, "primary");
    location_ = fmt::format("database {} at {}", PQdb(connection_.get()), PQhost(connection_.get()));
    check_version("the server of the " + location_, PQserverVersion(connection_.get()));

    const auto forward_warning = [](void* context, const PGresult* message) {
        const auto& connection = *static_cast<Connection*>(context);
        if (get_error_field(message, PG_DIAG_SEVERITY_NONLOCALIZED) != "WARNING") return;
        connection.warn_(join_lines(fmt::format("warning from the {}: {}\n{}", connection.location_,
                                                get_error_field(message, PG_DIAG_MESSAGE_PRIMARY),
                                                get_error_field(message, PG_DIAG_MESSAGE_DETAIL))));
    };
    PQsetNoticeReceiver(connection_.get(), forward_warning, this);
    // The settings are committed by themselves, so that the failure of a statement that is sent with them keeps them.
    queued_statements_ = {{sql::begin}, {sql::configure_connection}, {sql::commit}};
}

bool Connection::is_standby() const {
    const char* value = PQparameterStatus(connection_.get(), "in_hot_standby");
    return value != nullptr && std::string_view(value) == "on";
}

void Connection::throw_query_error(const PGresult* result) const {
    const std::string_view sql_state = get_error_field(result, PG_DIAG_SQLSTATE);
    // SQLSTATE classes: 08 is a connection failure, 57 a shutdown or cancellation, and 25 a write on a standby. An
    // error without a SQLSTATE comes from libpq, which has lost the connection.
    const bool is_unavailable = PQstatus(connection_.get()) != CONNECTION_OK || sql_state.empty() ||
                                sql_state.starts_with("08") || sql_state.starts_with("57") ||
                                sql_state.starts_with("25") || std::ranges::contains(missing_object_states, sql_state);
    const std::string_view cause = get_error_field(result, PG_DIAG_MESSAGE_PRIMARY);
    // 55P03 is lock_not_available, and 40P01 is deadlock_detected.
    const bool is_lock_failure = sql_state == "55P03" || sql_state == "40P01";
    throw_error(is_unavailable ? ErrorKind::unavailable : (is_lock_failure ? ErrorKind::contention : ErrorKind::io),
                "cannot use the {}: {}", location_,
                join_lines(cause.empty() ? PQerrorMessage(connection_.get()) : cause));
}

void Connection::execute_script(const char* sql) {
    if (!queued_statements_.empty()) send_queued_statements();
    const QueryResult result(PQexec(connection_.get(), sql));
    if (!is_success(result.get())) throw_query_error(result.get());
}

QueryResult Connection::execute(const char* sql, std::initializer_list<Parameter> parameters) {
    if (!prefetched_results_.empty()) {
        if (auto result = take_prefetched_result(make_prefetch_key(sql, parameters))) return *result;
    }
    queued_statements_.push_back({sql, parameters});
    return send_queued_statements();
}

void Connection::defer_statement(const char* sql, std::initializer_list<Parameter> parameters) {
    constexpr size_t max_deferred_bytes = size_t{1} << 20;
    queued_statements_.push_back({sql, parameters});
    for (const Parameter& parameter : parameters) deferred_bytes_ += sizeof parameter + parameter.bytes.size();
    if (!is_in_transaction_ || deferred_bytes_ > max_deferred_bytes) send_queued_statements();
}

void Connection::prefetch_result(const char* sql, std::initializer_list<Parameter> parameters, bool may_fail) {
    assert(prefetch_mode_);
    const auto [item, is_new] = prefetched_results_.try_emplace(make_prefetch_key(sql, parameters));
    if (is_new) queued_statements_.push_back({sql, parameters, item->first, may_fail});
}

std::optional<QueryResult> Connection::take_prefetched_result(const std::string& key) {
    auto match = prefetched_results_.find(key);
    if (match != prefetched_results_.end() && !match->second && !queued_statements_.empty()) {
        send_queued_statements();
        match = prefetched_results_.find(key);
    }
    if (match == prefetched_results_.end()) return std::nullopt;
    if (prefetch_mode_ == PrefetchMode::read_only) return match->second;
    return prefetched_results_.extract(match).mapped();
}

void Connection::store_prefetched_result(const std::string& key, const QueryResult& result) {
    // Beyond this limit a result is dropped, and is read again when it is needed.
    constexpr size_t max_prefetched_bytes = size_t{64} << 20;
    const size_t byte_count = PQresultMemorySize(result.get());
    if (!is_success(result.get()) || prefetched_bytes_ + byte_count > max_prefetched_bytes) {
        prefetched_results_.erase(key);
        return;
    }
    prefetched_bytes_ += byte_count;
    prefetched_results_[key] = result;
}

void Connection::discard_prefetched_results() {
    std::erase_if(queued_statements_, [](const Statement& statement) { return !statement.prefetch_key.empty(); });
    prefetched_results_.clear();
    prefetched_bytes_ = 0;
}

QueryResult Connection::send_queued_statements() {
    const std::vector<Statement> statements = std::exchange(queued_statements_, {});
    deferred_bytes_ = 0;
    if (PQenterPipelineMode(connection_.get()) != 1) throw_query_error(nullptr);
    std::vector<Request> requests;
    for (const Statement& statement : statements) send_statement(statement, requests);
    if (PQpipelineSync(connection_.get()) != 1) throw_query_error(PQgetResult(connection_.get()));
    return read_results(requests);
}

void Connection::send_statement(const Statement& statement, std::vector<Request>& requests) {
    std::vector<Oid> types;
    std::vector<const char*> value_pointers;
    std::vector<int> lengths;
    for (const Parameter& parameter : statement.parameters) {
        types.push_back(parameter.type);
        value_pointers.push_back(parameter.bytes.data());
        lengths.push_back(static_cast<int>(parameter.bytes.size()));
    }
    const int parameter_count = static_cast<int>(types.size());
    const std::vector<int> binary_formats(types.size(), 1);
    const auto add_request = [&](int is_sent, bool is_preparation) {
        if (is_sent != 1) throw_query_error(nullptr);
        requests.push_back({&statement, is_preparation});
    };
    // A short command executes most statements once, and the server would gain nothing from keeping their plans.
    const auto [item, is_first_use] = prepared_statement_names_.try_emplace(statement.sql);
    if (is_first_use) {
        return add_request(PQsendQueryParams(connection_.get(), statement.sql, parameter_count, types.data(),
                                             value_pointers.data(), lengths.data(), binary_formats.data(), 1),
                           false);
    }
    std::string& name = item->second;
    if (name.empty()) {
        name = std::to_string(++prepared_statement_count_);
        add_request(PQsendPrepare(connection_.get(), name.c_str(), statement.sql, parameter_count, types.data()), true);
    }
    add_request(PQsendQueryPrepared(connection_.get(), name.c_str(), parameter_count, value_pointers.data(),
                                    lengths.data(), binary_formats.data(), 1),
                false);
}

QueryResult Connection::read_results(const std::vector<Request>& requests) {
    QueryResult result(nullptr);
    std::optional<QueryResult> first_failure;
    for (const auto& [statement, is_preparation] : requests) {
        result = QueryResult(PQgetResult(connection_.get()));
        // A null result ends each request. A lost connection may add an error before it.
        while (PGresult* extra_result = PQgetResult(connection_.get())) PQclear(extra_result);
        if (!is_success(result.get())) {
            if (!first_failure && !statement->may_fail) first_failure = result;
            if (is_preparation) prepared_statement_names_[statement->sql].clear();
        }
        if (!is_preparation && !statement->prefetch_key.empty())
            store_prefetched_result(statement->prefetch_key, result);
    }
    // Outside a transaction, the server commits only now, and that may fail too.
    QueryResult sync_result(PQgetResult(connection_.get()));
    while (PQresultStatus(sync_result.get()) != PGRES_PIPELINE_SYNC) {
        if (!first_failure) first_failure = sync_result;
        // After a failed write, libpq has no more results but may still report the connection as usable.
        if (sync_result.get() == nullptr || PQstatus(connection_.get()) != CONNECTION_OK) break;
        sync_result = QueryResult(PQgetResult(connection_.get()));
    }
    PQexitPipelineMode(connection_.get());
    if (first_failure) throw_query_error(first_failure->get());
    return result;
}

ByteaArray Connection::read_notifications() {
    if (PQconsumeInput(connection_.get()) != 1) throw_query_error(nullptr);
    ByteaArray payloads;
    while (const std::unique_ptr<PGnotify, void (*)(void*)> notification{PQnotifies(connection_.get()), PQfreemem}) {
        payloads.emplace_back(notification->extra);
    }
    return payloads;
}

PrefetchScope::PrefetchScope(Connection& connection, PrefetchMode mode)
    : connection_(connection), is_outermost_(!connection.prefetch_mode_) {
    if (is_outermost_) connection.prefetch_mode_ = mode;
}

PrefetchScope::~PrefetchScope() {
    if (!is_outermost_) return;
    connection_.discard_prefetched_results();
    connection_.prefetch_mode_.reset();
}

Transaction::Transaction(Connection& connection, Kind kind)
    : connection_(connection), is_finished_(connection.is_in_transaction()) {
    if (is_finished_) return;
    // Statements that precede BEGIN in one pipeline would become part of the transaction.
    if (!connection.queued_statements_.empty()) connection.send_queued_statements();
    connection.is_in_transaction_ = true;
    connection.defer_statement(kind == snapshot ? sql::begin_snapshot : sql::begin);
    if (kind == locking || kind == non_blocking) connection.defer_statement(sql::set_idle_timeout);
    if (kind == non_blocking) connection.defer_statement(sql::set_lock_timeout, {100});
}

Transaction::~Transaction() {
    if (is_finished_) return;
    connection_.is_in_transaction_ = false;
    connection_.queued_statements_.clear();
    if (PQtransactionStatus(connection_.connection_.get()) != PQTRANS_IDLE)
        PQclear(PQexec(connection_.connection_.get(), "rollback"));
}

void Transaction::commit() {
    if (is_finished_) return;
    std::vector<Connection::Statement>& statements = connection_.queued_statements_;
    // Prefetched results may have served all reads of a snapshot, which then never reaches the server.
    if (statements.size() == 1 && statements.front().sql == sql::begin_snapshot) {
        statements.clear();
    } else {
        connection_.execute(sql::commit);
    }
    connection_.is_in_transaction_ = false;
    is_finished_ = true;
}

}  // namespace ctq::postgres
