#pragma once

#include <array>

#include "cli/command.hpp"

namespace ctq::cli {

/// Returns the commands of `ctq`, in the order in which its help lists them.
inline std::span<const CommandSpec* const> get_command_specs() {
    static constexpr std::array specs{&enqueue_spec, &dequeue_spec, &release_spec, &list_spec,   &peek_spec,
                                      &status_spec,  &tail_spec,    &wait_spec,    &cancel_spec, &kill_spec,
                                      &failed_spec,  &retry_spec,   &log_spec,     &show_spec,   &report_spec,
                                      &verify_spec,  &pause_spec,   &resume_spec,  &delete_spec, &check_spec,
                                      &barrier_spec, &servers_spec, &forward_spec, &export_spec, &import_spec};
    return specs;
}

}  // namespace ctq::cli
