#pragma once

#include <libpq-fe.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ctq/bytes.hpp"
#include "ctq/error.hpp"
#include "ctq/time.hpp"

namespace ctq::postgres {

using Int64Array = std::vector<int64_t>;
using ByteaArray = std::vector<std::string>;

/// A statement parameter in binary format: a bigint, a bytea, or an array of either. Strings are bound as bytea, so
/// they may contain any bytes. A `Time` is bound as milliseconds since 1970.
struct Parameter {
    template <std::integral Number>
    Parameter(Number number) : Parameter(from_bigint(static_cast<int64_t>(number))) {}
    Parameter(Time time) : Parameter(time.time_since_epoch().count()) {}
    Parameter(std::string_view text);
    Parameter(const std::string& text) : Parameter(std::string_view(text)) {}
    Parameter(const Int64Array& numbers);
    Parameter(const ByteaArray& strings);

    Oid type;
    std::string bytes;

private:
    Parameter(Oid type, std::string bytes) : type(type), bytes(std::move(bytes)) {}
    static Parameter from_bigint(int64_t number);
};

/// The result of a statement, in binary format. `read_cell` reads NULL as 0, false or an empty string.
class QueryResult {
public:
    explicit QueryResult(PGresult* result) : result_(result, PQclear) {}

    /// Returns the number of rows that an INSERT, UPDATE or DELETE affected.
    uint64_t affected_row_count() const;
    int row_count() const { return PQntuples(result_.get()); }
    const PGresult* get() const { return result_.get(); }

    void read_cell(int row, int column, std::string_view& text) const;
    /// Also reads non-negative integer columns that are narrower than bigint.
    void read_cell(int row, int column, int64_t& number) const;
    void read_cell(int row, int column, bool& flag) const;
    void read_cell(int row, int column, Time& time) const;

private:
    std::shared_ptr<PGresult> result_;
};

/// A `QueryResult` as a vector of tuples, for structured bindings. `std::string_view` cells are valid for the lifetime
/// of this object.
template <class... Columns>
class Rows : public std::vector<std::tuple<Columns...>> {
public:
    explicit Rows(QueryResult query_result)
        : std::vector<std::tuple<Columns...>>(static_cast<size_t>(query_result.row_count())),
          query_result_(std::move(query_result)) {
        int row = 0;
        for (auto& tuple : *this) {
            int column = 0;
            std::apply([&](auto&... cell_value) { (query_result_.read_cell(row, column++, cell_value), ...); }, tuple);
            ++row;
        }
    }

private:
    QueryResult query_result_;
};

enum class PrefetchMode {
    single_use,  ///< a result serves one `execute`, so a statement that is repeated sees later changes
    read_only,   ///< a result serves every `execute` in its `PrefetchScope`
};

/// One libpq connection. A lost or refused connection, or a schema that is being restored, throws
/// `ErrorKind::unavailable`, with the system error `EACCES` for a rejected login. A lock timeout or deadlock throws
/// `ErrorKind::contention`, and any other failure `ErrorKind::io`. No message contains a password.
///
/// Deferred and prefetched statements are queued, and are sent in order with the next statement whose result is needed.
/// That takes one round trip, in libpq's pipeline mode.
class Connection {
public:
    /// `warn` receives the server's warnings, such as that a commit was not replicated to a standby.
    explicit Connection(const std::string& url, WarningHandler warn = ignore);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;

    /// Returns "database NAME at HOST", for messages.
    const std::string& location() const { return location_; }
    bool is_standby() const;
    bool is_in_transaction() const { return is_in_transaction_; }
    int descriptor() const { return PQsocket(connection_.get()); }

    /// Executes one or more statements without parameters, in a round trip of their own.
    void execute_script(const char* sql);
    /// `sql` must have static storage duration: it is prepared on its second use, and cached by its address.
    QueryResult execute(const char* sql, std::initializer_list<Parameter> parameters = {});
    /// Like `execute`, for a statement whose result is not needed. In a transaction it is only queued, so a later call
    /// or the commit throws its error.
    void defer_statement(const char* sql, std::initializer_list<Parameter> parameters = {});
    /// Queues a statement whose result an `execute` with the same arguments will return. It needs a `PrefetchScope`. If
    /// `may_fail`, it must be the last queued statement, outside a transaction, and its failure is ignored.
    void prefetch_result(const char* sql, std::initializer_list<Parameter> parameters = {}, bool may_fail = false);
    /// Makes every later `execute` read the database again.
    void discard_prefetched_results();
    template <class... Columns>
    Rows<Columns...> select_rows(const char* sql, std::initializer_list<Parameter> parameters = {}) {
        return Rows<Columns...>(execute(sql, parameters));
    }
    /// Executes a statement that returns exactly one row with one column.
    template <class Number = int64_t>
    Number select_value(const char* sql, std::initializer_list<Parameter> parameters = {}) {
        return std::get<Number>(select_rows<Number>(sql, parameters).at(0));
    }
    /// Returns the payloads of the NOTIFY messages that have arrived since the last call. Never blocks.
    ByteaArray read_notifications();

private:
    friend class PrefetchScope;
    friend class Transaction;

    struct Statement {
        const char* sql;
        std::vector<Parameter> parameters;
        /// Set for a prefetched statement: its key in `prefetched_results_`.
        std::string prefetch_key;
        bool may_fail = false;
    };
    /// A message of a pipeline that gets a result.
    struct Request {
        const Statement* statement;
        bool is_preparation = false;
    };

    /// Sends the queued statements in one round trip, and returns the result of the last.
    QueryResult send_queued_statements();
    void send_statement(const Statement& statement, std::vector<Request>& requests);
    /// Returns the result of the last of `requests`. Throws the first error only after all results have been read.
    QueryResult read_results(const std::vector<Request>& requests);
    void store_prefetched_result(const std::string& key, const QueryResult& result);
    std::optional<QueryResult> take_prefetched_result(const std::string& key);

    void open_connection(const std::string& url, const char* target_session_attrs);
    [[noreturn]] void throw_query_error(const PGresult* result) const;

    std::unique_ptr<PGconn, void (*)(PGconn*)> connection_{nullptr, PQfinish};
    WarningHandler warn_;
    std::string location_;
    /// The name is empty for a statement that has been executed once, and so is not prepared yet.
    std::map<const char*, std::string> prepared_statement_names_;
    int prepared_statement_count_ = 0;

    /// True from the construction of the outermost `Transaction`, although its BEGIN may still be queued.
    bool is_in_transaction_ = false;
    std::vector<Statement> queued_statements_;
    size_t deferred_bytes_ = 0;
    /// Has no value for a statement that is still queued.
    std::map<std::string, std::optional<QueryResult>> prefetched_results_;
    size_t prefetched_bytes_ = 0;
    /// Set while there is a `PrefetchScope`.
    std::optional<PrefetchMode> prefetch_mode_;
};

/// The lifetime of prefetched results. A scope that is constructed inside another one joins it.
class PrefetchScope {
public:
    explicit PrefetchScope(Connection& connection, PrefetchMode mode = PrefetchMode::single_use);
    PrefetchScope(const PrefetchScope&) = delete;
    PrefetchScope& operator=(const PrefetchScope&) = delete;
    ~PrefetchScope();

private:
    Connection& connection_;
    bool is_outermost_;
};

/// The destructor rolls back unless `commit` has succeeded. A `Transaction` that is constructed inside another one
/// joins it, and neither commits nor rolls back.
class Transaction {
public:
    enum Kind {
        locking,       ///< takes locks that block others, so the server disconnects it after 10 s of idle time
        non_blocking,  ///< the same, and throws `ErrorKind::contention` after waiting 100 ms for a lock
        insert_only,   ///< takes no lock that blocks others, and has no timeout
        snapshot,      ///< read-only, at the isolation level REPEATABLE READ
    };

    explicit Transaction(Connection& connection, Kind kind = locking);
    Transaction(const Transaction&) = delete;
    Transaction& operator=(const Transaction&) = delete;
    ~Transaction();

    /// The deferred statements are sent together with COMMIT, so the locks that they take are released even if this
    /// process is suspended.
    void commit();

private:
    Connection& connection_;
    bool is_finished_;
};

}  // namespace ctq::postgres
