cmake_minimum_required(VERSION 3.25)
project(pumice VERSION 0.1.0 LANGUAGES C CXX)

option(PUMICE_BUILD_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(PUMICE_BUILD_PYTHON "Build the Python package, which needs nanobind" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(NOT MSVC)
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
endif()

include(cmake/dependencies.cmake)
include(cmake/schemas.cmake)

include(cmake/library.cmake)

add_subdirectory(cli)
if(PUMICE_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(PUMICE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(run_model examples/run_model.cpp)
  target_link_libraries(run_model PRIVATE pumice)
endif()
