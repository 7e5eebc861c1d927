#pragma once

#include <expected>
#include <span>
#include <string>
#include <vector>

#include "ctq/job.hpp"
#include "util/text.hpp"

namespace ctq::worker {

/// The values of placeholders and environment variables that come from the run rather than from an entry.
struct RunParameters {
    std::string_view queue;
    /// The number of the worker's slot, starting at 1.
    size_t slot = 1;
};

/// A task's command template. Its validators ensure that an expanded value is never executed as code, parsed as an
/// option, or used to escape from a directory.
class CommandLine {
public:
    CommandLine() = default;
    explicit CommandLine(const StringList& argv);

    const std::string& program() const { return arguments_.front().source; }
    /// Returns true if the template has any placeholder other than `{slot}`.
    bool has_placeholder() const;
    bool has_slot() const;

    /// Fails if the template is malformed or unsafe, or if `is_batched` and it cannot take several objects. The error
    /// is a predicate for the subject "the command".
    std::expected<void, std::string> validate_syntax(bool is_batched) const;
    /// Like `validate_syntax`, and also fails for a placeholder whose value differs between entries.
    std::expected<void, std::string> validate_persistent() const;
    /// Fails if a value of `job` would be parsed as an option, or would escape from a directory through `..`.
    std::expected<void, std::string> validate_job(const Job& job) const;

    /// Returns how many of the first `jobs` fit in `max_bytes` of arguments, and at least 1.
    size_t count_fitting_jobs(std::span<const Job> jobs, size_t max_bytes) const;
    /// Returns the argv for `jobs`. An argument with the object, or a part of it, is repeated for each job.
    StringList expand_arguments(const RunParameters& parameters, std::span<const Job> jobs) const;

private:
    /// The fields from `object` to `dirname` derive from the object. `has_field_in_range` depends on the order.
    enum class Field { object, basename, stem, dirname, task, user, ticket, queue, slot };
    /// A placeholder, and the literal text that precedes it.
    struct Part {
        std::string prefix;
        Field field;
    };
    struct Argument {
        std::string source;
        std::vector<Part> parts;
        std::string suffix;
        bool is_script = false;
        /// Describes an unknown placeholder in `source`. Empty if there is none.
        std::string parse_error;

        bool has_field_in_range(Field first, Field last) const;
        bool has_object_field() const { return has_field_in_range(Field::object, Field::dirname); }
    };

    /// `{}` stands for the object only if `is_empty_placeholder_enabled`.
    static Argument parse_argument(const std::string& argument_text, bool is_script, bool is_empty_placeholder_enabled);
    static std::expected<void, std::string> validate_placeholder_use(const Argument& argument);
    static std::string get_field_value(Field field, const Job& job, const RunParameters& parameters);
    static std::string expand_argument(const Argument& argument, const Job& job, const RunParameters& parameters);

    std::vector<Argument> arguments_;
};

/// Fails if the object of `job` cannot be sent to a persistent command as one line.
std::expected<void, std::string> validate_persistent_job(const Job& job);

/// Returns the `CTQ_*` variables of a command, as `NAME=VALUE`. The per-entry values are empty for a batch.
StringList make_job_environment(const RunParameters& parameters, std::span<const Job> jobs);

}  // namespace ctq::worker
