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

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
add_library(pumice STATIC ${library_sources})
if(NOT MSVC)
  # The reference prepares weights at load, so its loops must vectorise; its results must not depend on the processor.
  file(GLOB reference_sources src/reference/*.cpp)
  set_source_files_properties(${reference_sources} PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
endif()
target_compile_features(pumice PUBLIC cxx_std_20)
target_include_directories(pumice PUBLIC include PRIVATE src)
target_link_libraries(pumice PRIVATE fmt::fmt nlohmann_json::nlohmann_json pumice_vulkan pumice_spirv Threads::Threads
                                     ${CMAKE_DL_LIBS})
set_source_files_properties(src/engine/model.cpp PROPERTIES COMPILE_DEFINITIONS PUMICE_VERSION="${PROJECT_VERSION}")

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
