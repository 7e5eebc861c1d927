#include "cli/command_list.hpp"
#include "cli/program.hpp"

int main(int argc, char** argv) {
    return ctq::cli::run_program("ctq", ctq::cli::get_command_specs(), argc, argv);
}
