#include "store/postgres/postgres_shared_state.hpp"

namespace ctq::postgres {
namespace {

class PostgresSharedState final : public SharedState {
public:
    explicit PostgresSharedState(Database& database) : database_(database) {}

    std::string read_value(KeySpace key_space, const std::string& key) override {
        if (!is_readable()) return "";
        const auto rows =
            database_.select_rows<std::string_view>(sql::select_value, {static_cast<int>(key_space), hash_key(key)});
        return rows.empty() ? "" : std::string(std::get<0>(rows.front()));
    }

    std::map<std::string, std::string> read_all_values(KeySpace key_space) override {
        std::map<std::string, std::string> values;
        if (!is_readable()) return values;
        for (const auto& [key, value] : database_.select_rows<std::string_view, std::string_view>(
                 sql::select_key_space, {static_cast<int>(key_space)}))
            values.emplace(key, value);
        return values;
    }

    bool compare_and_swap(KeySpace key_space, const std::string& key, std::string_view expected_value,
                          std::string_view new_value) override {
        database_.create_schema();
        const int key_space_id = static_cast<int>(key_space);
        if (expected_value.empty() && new_value.empty()) return read_value(key_space, key).empty();
        if (expected_value.empty())
            return database_.execute(sql::insert_value, {key_space_id, hash_key(key), key, new_value})
                       .affected_row_count() > 0;
        if (new_value.empty())
            return database_.execute(sql::delete_value, {key_space_id, hash_key(key), expected_value})
                       .affected_row_count() > 0;
        return database_.execute(sql::update_value, {key_space_id, hash_key(key), expected_value, new_value})
                   .affected_row_count() > 0;
    }

private:
    /// Unlogged tables cannot be read on a standby.
    bool is_readable() const { return !database_.is_standby() && database_.has_schema(); }

    Database& database_;
};

}  // namespace

std::unique_ptr<SharedState> open_shared_state(Database& database) {
    return std::make_unique<PostgresSharedState>(database);
}

}  // namespace ctq::postgres
