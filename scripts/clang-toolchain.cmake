# For the sanitizers and the fuzzers. Clang and LLD build instrumented programs in half the time of GCC and its linker.
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_LINKER_TYPE LLD)

# Clang must use the C++ library of the GCC that builds ctq, and not Debian's older one.
execute_process(COMMAND c++ -print-libgcc-file-name OUTPUT_VARIABLE libgcc_path COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET libgcc_path PARENT_PATH gcc_directory)
# The GCC build and clang-tidy report the warnings.
set(CMAKE_CXX_FLAGS_INIT
    "--gcc-install-dir=${gcc_directory} -w -fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/sanitizer-ignorelist")
