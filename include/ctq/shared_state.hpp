#pragma once

#include <map>
#include <string>
#include <string_view>

namespace ctq {

enum class KeySpace {
    rate,     ///< the time of a task's last start
    errors,   ///< a task's circuit breaker
    running,  ///< a worker's commands, with their latest output
    kill,     ///< a kill request
};

/// A key-value store for small values that the processes of a store share. It is not durable, so no entry's safety may
/// depend on it. An empty value means that the key is absent. Reading needs only read permission.
class SharedState {
public:
    virtual ~SharedState() = default;

    virtual std::string read_value(KeySpace key_space, const std::string& key) = 0;
    /// Returns every value in `key_space`, by key.
    virtual std::map<std::string, std::string> read_all_values(KeySpace key_space) = 0;
    /// Returns false, with nothing changed, if the value is not `expected_value` or another process is changing it.
    virtual bool compare_and_swap(KeySpace key_space, const std::string& key, std::string_view expected_value,
                                  std::string_view new_value) = 0;
};

}  // namespace ctq
