#include "store/postgres/schema.hpp"

#include "store/postgres/data_migration.hpp"
#include "store/postgres/history_tables.hpp"
#include "store/postgres/statements.hpp"
#include "util/text.hpp"

namespace ctq::postgres {
namespace {

constexpr int64_t current_version = 3;

constexpr const char* migration_1 =
#include "store/postgres/migrations/1.sql.inc"
    ;
constexpr const char* migration_2 =
#include "store/postgres/migrations/2.sql.inc"
    ;
constexpr const char* migration_3 =
#include "store/postgres/migrations/3.sql.inc"
    ;

struct SchemaInfo {
    /// True also for an empty schema that an administrator has created, whose `version` is 0.
    bool exists = false;
    int64_t version = 0;
};

/// Throws `ErrorKind::unavailable` if the schema is incomplete. A restore creates a table's primary key after its rows.
SchemaInfo read_schema_info(Connection& connection) {
    const auto [exists, has_version, table_count, keyless_table_count] =
        connection.select_rows<bool, bool, int64_t, int64_t>(sql::select_schema_info).at(0);
    const int64_t version = has_version ? connection.select_value(sql::select_schema_version, {current_version}) : 0;
    if (keyless_table_count > 0 || (table_count > 0 && version == 0)) {
        throw_error(ErrorKind::unavailable,
                    "cannot use the {}: its schema ctq lacks a primary key or its version; a restore is in progress, "
                    "or has failed and must be repeated",
                    connection.location());
    }
    return {exists, version};
}

void migrate_schema(Connection& connection, const SchemaInfo& schema) {
    if (schema.version > 0) {
        const std::string owner(std::get<0>(connection.select_rows<std::string_view>(sql::select_schema_owner).at(0)));
        if (!connection.select_value<bool>(sql::is_role_member, {owner})) {
            throw_error(ErrorKind::config,
                        "cannot use the {}: its schema has version {}, expected {}; to migrate it, run ctq list once "
                        "as the role {}",
                        connection.location(), schema.version, current_version, quote(owner));
        }
        connection.execute(sql::set_local_role, {owner});
    }
    if (!schema.exists) connection.execute_script("create schema ctq");
    if (schema.version < 1) connection.execute_script(migration_1);
    if (schema.version < 2) {
        connection.execute_script(migration_2);
        migrate_version_1_entries(connection);
    }
    connection.execute_script(migration_3);
    migrate_histories(connection);
    migrate_version_2_duplicates(connection);
    connection.execute_script("update ctq.version set version = 3");
}

}  // namespace

void prefetch_schema_info(Connection& connection) {
    connection.prefetch_result(sql::select_schema_info);
    connection.prefetch_result(sql::select_schema_version, {current_version}, true);
}

bool prepare_schema(Connection& connection, bool create_if_missing) {
    SchemaInfo schema = read_schema_info(connection);
    if (schema.version == 0 && !create_if_missing) return false;
    for (int attempt = 1; schema.version < current_version; ++attempt) {
        try {
            Transaction transaction(connection);
            connection.execute_script("select pg_advisory_xact_lock(hashtext('ctq schema'))");
            // Another process may have migrated the schema during the wait for the lock.
            if (const SchemaInfo locked_schema = read_schema_info(connection); locked_schema.version < current_version)
                migrate_schema(connection, locked_schema);
            transaction.commit();
        } catch (const Error& error) {
            // A worker of an older version takes its table locks in another order, so the server may abort this
            // transaction to resolve a deadlock.
            if (error.kind() != ErrorKind::contention || attempt == 10) throw;
        }
        schema = read_schema_info(connection);
    }
    if (schema.version > current_version) {
        throw_error(
            ErrorKind::config,
            "cannot use the {}: its schema has version {}, and this ctq supports only versions up to {}; upgrade ctq",
            connection.location(), schema.version, current_version);
    }
    return true;
}

}  // namespace ctq::postgres
