#include <array>

#include "cli/program.hpp"

int main(int argc, char** argv) {
    return ctq::cli::run_program("ctq-worker", std::array{&ctq::cli::worker_spec}, argc, argv);
}
