find_package(doctest REQUIRED)
find_package(rapidcheck REQUIRED)
find_program(PYTEST NAMES pytest-3 pytest REQUIRED)

# Most tests mainly wait. Under a sanitizer they compute, and too many at once would let their shortened leases expire.
function(add_pytest name path)
  add_test(NAME ${name} COMMAND ${PYTEST} -q -n $<IF:$<BOOL:${CTQ_SANITIZE}>,3,6> -p no:cacheprovider ${path} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 3000 ENVIRONMENT "CTQ_BUILD=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1")
endfunction()

# ThreadSanitizer needs only the programs, and the tests that start their threads.
if(CTQ_SANITIZE STREQUAL thread)
  add_pytest(threads e2e/test_threads.py)
  return()
endif()

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(unit-tests main.cpp ${unit_sources})
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(unit-tests PRIVATE ctq_cli ctq_worker_runners_dspace ctq_worker_runners_ssh doctest::doctest rapidcheck)
if(PostgreSQL_FOUND)
  target_link_libraries(unit-tests PRIVATE ctq_store_postgres)
  target_compile_definitions(unit-tests PRIVATE CTQ_HAS_POSTGRES)
endif()
target_include_directories(unit-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(unit-tests PRIVATE -O0)
add_test(NAME unit COMMAND unit-tests)
set_tests_properties(unit PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=300")

# The same objects as the programs, with their file-system calls routed through a test. These are never installed.
add_library(stepper OBJECT faults/stepper.cpp)
foreach(call openat pread pwrite fsync ftruncate fallocate linkat unlinkat renameat mkdirat fchmod fstatat getdents64)
  target_link_options(stepper INTERFACE LINKER:--wrap=${call})
endforeach()
add_executable(ctq-stepped)
target_link_libraries(ctq-stepped PRIVATE ctq_main ctq_without_libpq stepper)
add_executable(ctq-worker-stepped)
target_link_libraries(ctq-worker-stepped PRIVATE worker_main ctq_without_libpq stepper)

# Every build compiles the fuzz targets, so that they cannot go stale.
foreach(target entries state dspace manifest export)
  if(CTQ_FUZZ)
    add_executable(fuzz-${target} fuzz/${target}.cpp)
    target_link_options(fuzz-${target} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz-${target} OBJECT fuzz/${target}.cpp)
  endif()
  target_link_libraries(fuzz-${target} PRIVATE ctq_manifest ctq_store_files ctq_worker_runners_dspace ctq_worker_runners_ssh)
  target_include_directories(fuzz-${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

add_pytest(e2e e2e)
add_pytest(faults faults)
add_pytest(model model)
