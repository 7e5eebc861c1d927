cmake_minimum_required(VERSION 4.4)
project(ctq VERSION 3.0.0 DESCRIPTION "File-backed curation task queue" LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "ctq needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Name a newer one in CXX, and use a new build directory.")
endif()

include(CTest)
include(GNUInstallDirs)

option(CTQ_STATIC "Link ctq and ctq-worker statically, so that short commands start quickly" ON)
option(CTQ_POSTGRES "Build the PostgreSQL store if libpq 14 or later is found" ON)
option(CTQ_WERROR "Treat warnings as errors" OFF)
set(CTQ_SANITIZE "" CACHE STRING "Build with assertions and a sanitizer: address (with UBSan) or thread")
option(CTQ_FUZZ "Link the fuzz targets with libFuzzer, which needs Clang" OFF)
option(CMAKE_UNITY_BUILD "Compile each directory as one unit, which is several times as fast" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -ftree-vectorize -DNDEBUG")
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# There are no modules, and looking for them would turn off the unity build.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})

add_compile_options(-Wall -Wextra -Wpedantic -Wno-missing-field-initializers -ffunction-sections -fdata-sections
                    $<$<BOOL:${CTQ_WERROR}>:-Werror>)
add_link_options(LINKER:--gc-sections)
if(CTQ_SANITIZE)
  set(CTQ_STATIC OFF)
  set(sanitizer_flag -fsanitize=${CTQ_SANITIZE} $<$<STREQUAL:${CTQ_SANITIZE},address>:-fsanitize=undefined>)
  # Optimizing would take longer than it saves in the tests.
  add_compile_options(-O0 -UNDEBUG -D_GLIBCXX_ASSERTIONS ${sanitizer_flag} -fno-sanitize-recover=all)
  # The tests start thousands of programs, and these halve the time that each takes to load.
  add_link_options(${sanitizer_flag} -no-pie -static-libstdc++ -static-libgcc
                   "$<$<CXX_COMPILER_ID:GNU>:-static-libasan;-static-libubsan;-static-libtsan>")
endif()

set(Boost_USE_STATIC_LIBS ${CTQ_STATIC})
find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS filesystem)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(RapidJSON REQUIRED)
find_package(Threads REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(CRYPTO_LIBRARY NAMES libcrypto.a crypto REQUIRED)
find_library(CSV_LIBRARY NAMES libcsv.a csv REQUIRED)
find_library(ZSTD_LIBRARY NAMES libzstd.a zstd REQUIRED)
if(CTQ_POSTGRES)
  find_package(PostgreSQL 14)
endif()

add_subdirectory(src)
add_subdirectory(packaging)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
