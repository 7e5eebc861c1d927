#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "worker/runner.hpp"

// The wire format of a persistent command. It reads one request line for each job, and writes one answer line:
//
//   request   OBJECT
//   answer    CODE<TAB>OBJECT[<TAB>MESSAGE]     a named answer; CODE is an exit code from 0 to 255
//             CODE[ MESSAGE]                    an unnamed answer, which is matched to its request by order alone

namespace ctq::worker {

struct PersistentAnswer {
    enum class Kind : uint8_t { unnamed, names_request, names_other_object };

    Kind kind = Kind::unnamed;
    uint8_t exit_code = 0;
    /// Truncated to 4 KiB. Empty if the answer has none.
    std::string message;
};

/// Returns the request line for `job`, without its newline. `job` must have passed `validate_persistent_job`.
std::string get_request_object(const Job& job);

/// Parses `line` as an answer for `object`, which may contain tabs. Neither includes a newline. Returns nothing if
/// `line` does not begin with an exit code.
std::optional<PersistentAnswer> parse_persistent_answer(std::string_view line, std::string_view object);

/// Returns the script that the command `arguments` runs: the first operand of a known interpreter, such as `python3`.
/// Other programs' operands may be files that they write, so nothing is returned for those.
std::optional<std::string> find_script_argument(const StringList& arguments);

/// Returns the `CTQ_*` variables of a process that is started for `run`. The process serves many entries, so the
/// variables that describe a single entry are removed.
StringList make_persistent_environment(const Run& run);

}  // namespace ctq::worker
